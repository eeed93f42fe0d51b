import json
from urllib.parse import urlsplit

import boto3
import pytest
from google.adk.agents import LlmAgent
from google.adk.cli.service_registry import get_service_registry
from google.adk.memory import InMemoryMemoryService
from google.adk.tools import preload_memory

from adk_function import Settings, SetupError, open_services
from tests.adk_function.agents.worker import save_turn
from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.processes import build_model_env, start_adk_server

YAML = (
    "services:\n- {scheme: %s, type: memory, class: tests.adk_function.services.test_registry.%s}\n"
)


class FromYaml(InMemoryMemoryService):
    def __init__(self, uri, agents_dir):
        self.uri = uri


def raise_with_password(uri, agents_dir):
    raise ValueError(f"Cannot log in to {uri} with {urlsplit(uri).password}")


@pytest.mark.parametrize("name", ["services.yaml", "services.yml", "agent/services.yaml"])
def test_yaml_registers_schemes_and_python_takes_precedence(tmp_path, name):
    (tmp_path / "agent").mkdir()
    (tmp_path / name).write_text("\ufeff" + YAML % ("own", "FromYaml"))
    settings = Settings(root=tmp_path, memory_uri="own://a")
    assert open_services(settings).memory.uri == "own://a"
    (tmp_path / "services.py").write_text(
        "from google.adk.cli.service_registry import get_service_registry\n"
        "get_service_registry().register_memory_service('own', lambda uri, **_: 'from python')"
    )
    assert open_services(settings).memory == "from python"


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("services.py", "import no_such_driver", "services.py is broken.*no_such_driver"),
        ("services.yaml", "services: [", "services.yaml is broken"),
        ("services.yaml", "services: [{scheme: a}]", "services.0.type"),
        ("services.yaml", YAML % ("secretive", "Nothing"), "services.0.class"),
        ("services.yaml", "", "AGENT_MEMORY_URI.*the scheme secretive://"),
        (
            "services.yaml",
            YAML % ("secretive", "raise_with_password"),
            "AGENT_MEMORY_URI.*Cannot log in",
        ),
    ],
)
def test_invalid_configuration_error_names_the_cause_and_omits_the_password(
    tmp_path, name, source, message
):
    (tmp_path / name).write_text(source)
    with pytest.raises(SetupError, match=message) as raised:
        open_services(Settings(root=tmp_path, memory_uri="secretive://user:hunter2@host/db"))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("setting", "uri"),
    [
        ("memory_uri", "memory://"),
        ("memory_uri", "sqlite:///memory.db"),
        ("memory_uri", "own://a"),
        ("artifact_uri", "FILE:///tmp/files"),
        ("idempotency_uri", "file:///tmp/keys"),
    ],
)
async def test_local_store_is_rejected_when_deployed(serve, monkeypatch, setting, uri):
    get_service_registry().register_memory_service("own", FromYaml)
    monkeypatch.setenv("K_SERVICE", "orders")
    with pytest.raises(SetupError, match=f"AGENT_{setting.upper()} names a store inside"):
        await serve(**{setting: uri})


def test_adk_api_server_accepts_the_null_scheme(worker_directory, gemini, http):
    options = ["--session_service_uri", "null://"]
    with start_adk_server(
        "api_server", worker_directory, *options, **build_model_env(gemini.url)
    ) as server:
        for text in ("one", "two"):
            message = {"role": "user", "parts": [{"text": text}]}
            body = {"appName": "agent", "userId": "u", "sessionId": "s", "newMessage": message}
            assert f"You said: {text}" in http.post(f"{server.url}/run", json=body).text
    assert len(gemini.bodies[1]["contents"]) == 1


async def save_session(callback_context):
    await callback_context.add_session_to_memory()


@pytest.fixture
def memory():
    """The service behind `given://`."""
    service = InMemoryMemoryService()
    get_service_registry().register_memory_service("given", lambda uri, **_: service)
    return service


async def get_saved_texts(memory, user_id="ann"):
    found = await memory.search_memory(app_name="agent", user_id=user_id, query="dog")
    return sorted(entry.content.parts[0].text for entry in found.memories)


async def test_memory_is_not_saved_unless_the_agent_saves_it(serve, memory):
    client = await serve(LlmAgent(name="root", tools=[preload_memory]), memory_uri="given://")
    assert (await client.say("dog", user_id="ann"))["memory_saved"] is False
    assert await get_saved_texts(memory) == []


@pytest.mark.parametrize("callback", [save_session, save_turn])
@pytest.mark.parametrize("carrier", ["history", "conversation"])
async def test_each_turn_is_saved_to_memory_once(serve, gemini, memory, callback, carrier):
    root = LlmAgent(name="root", tools=[preload_memory], after_agent_callback=callback)
    client = await serve(root, memory_uri="given://")
    gemini.enqueue_responses("dog 2", "dog 4", "dog 6", "Fine.", "Fine.")
    context = {"history": [], "conversation": "new"}
    for message in ("dog 1", "dog 3", "dog 5"):
        body = {"new_message": message, "user_id": "ann", carrier: context[carrier]}
        reply = (await client.post("/", json=body)).json()
        context["history"] += [{"role": "user", "content": message}, reply["content"]]
        context["conversation"] = reply.get("conversation")
        assert reply["memory_saved"] is True
    assert await get_saved_texts(memory) == [f"dog {n}" for n in range(1, 7)]
    for user, recalled in (("ann", 1), ("bob", 0)):
        await client.post("/", json={"new_message": "dog?", "user_id": user})
        assert str(gemini.bodies[-1]).count("dog 1") == recalled


async def test_saving_memory_without_a_store_names_the_setting(serve):
    client = await serve(LlmAgent(name="root", after_agent_callback=save_session))
    problem = await client.say("hi")
    assert ("AGENT_MEMORY_URI" in problem["detail"], problem["retryable"]) == (True, False)


def test_s3_artifacts_are_downloadable_and_isolated_by_user(start_worker, s3):
    bucket = boto3.client(
        "s3",
        endpoint_url=s3["AWS_ENDPOINT_URL"],
        aws_access_key_id="test",
        aws_secret_access_key="test",
    )
    users = ["ann", "Ann", "ann/user", "..", "../ann", "ann/../ann", "a*", "a=2A", "é ?", None]
    names = ["user:a.txt", "user:../../ann/user/user:a.txt"]
    with start_worker(AGENT_ARTIFACT_URI="s3://bucket/files", **s3) as server:
        for user, name in ((user, name) for user in users for name in names):
            reply = server.post(
                build_tool_prompt("save_file", name=name, text=f"{user}{name}"), user_id=user
            ).json()
            [saved] = reply["artifacts"]
            assert (saved["name"], saved["version"]) == (name, 0)
            stored = bucket.get_object(Bucket="bucket", Key=urlsplit(saved["uri"]).path[1:])
            assert stored["Body"].read().decode() == f"{user}{name}"
        for user in users:
            loaded = json.loads(
                server.post(build_tool_prompt("load_file", name=names[0]), user_id=user).json()[
                    "text"
                ]
            )
            assert loaded["text"] == (user and f"{user}{names[0]}")
            assert sorted(loaded["names"]) == (sorted(names) if user else [])
