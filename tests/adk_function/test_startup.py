import os

import pytest
from google.adk.agents import BaseAgent, LlmAgent, SequentialAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.tools import AgentTool, load_memory
from google.adk.workflow import Workflow

from adk_function import SetupError
from adk_function.settings import load_settings
from tests.adk_function.support.processes import (
    ROOT,
    build_model_env,
    create_project,
    start_function_server,
)


class AgentEngineSandboxCodeExecutor(BuiltInCodeExecutor):
    """A fake of ADK's class, whose constructor calls Vertex AI."""

    sandbox_resource_name: str | None = None


def nest_agent(agent):
    steps = SequentialAgent(name="steps", sub_agents=[agent])
    return Workflow(name="flow", edges=[("START", LlmAgent(name="top", tools=[AgentTool(steps)]))])


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (
            nest_agent(
                LlmAgent(name="a", tools=[AgentTool(LlmAgent(name="b"), include_plugins=False)])
            ),
            "'a' calls 'b' with include_plugins=False",
        ),
        (
            Workflow(
                name="flow",
                edges=[("START", LlmAgent(name="each", parallel_worker=True, tools=[load_memory]))],
            ),
            "'each'.*Set AGENT_MEMORY_URI",
        ),
        (nest_agent(LlmAgent(name="a", tools=[load_memory])), "'a'.*Set AGENT_MEMORY_URI"),
        (
            nest_agent(LlmAgent(name="a", code_executor=AgentEngineSandboxCodeExecutor())),
            "'a'.*Set sandbox_resource_name",
        ),
    ],
)
async def test_unsupported_agent_configuration_fails_startup(serve, root, message):
    with pytest.raises(SetupError, match=message):
        await serve(root)


async def test_missing_credentials_warn_locally_and_fail_startup_when_deployed(
    serve, monkeypatch, caplog
):
    monkeypatch.delenv("GOOGLE_API_KEY")
    await serve()
    assert "no credentials" in caplog.text
    monkeypatch.setenv("K_SERVICE", "orders")
    with pytest.raises(SetupError, match="no credentials"):
        await serve()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AGENT_DEADLINE_SECONDS", "nan"),
        ("AGENT_MAX_MODEL_CALLS", "0"),
        ("AGENT_MAX_BODY_BYTES", "20MB"),
        ("AGENT_CONVERSATION_KEYS", "x" * 32 + ",short"),
        ("AGENT_FILE_URI_PREFIXES", "gs://"),
    ],
)
def test_invalid_setting_is_named_in_the_error(tmp_path, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=name):
        load_settings(tmp_path / "main.py")


def test_dotenv_accepts_bom_and_crlf_and_is_read_only_locally(tmp_path, monkeypatch):
    lines = (
        '\ufeffAGENT_MAX_MODEL_CALLS = "7"\r\nagent_deadline_seconds=9 # s\r\nAGENT_MEMORY_URI=\r\n'
    )
    (tmp_path / ".env").write_bytes(lines.encode())
    monkeypatch.setattr(os, "environ", {"K_SERVICE": "orders"})
    assert load_settings(tmp_path / "main.py").max_model_calls is None
    monkeypatch.setattr(os, "environ", {"AGENT_DEADLINE_SECONDS": "10"})
    assert load_settings(tmp_path / "main.py").deadline_seconds == 10
    monkeypatch.setattr(os, "environ", {})
    settings = load_settings(tmp_path / "main.py")
    assert (settings.max_model_calls, settings.deadline_seconds, settings.memory_uri) == (
        7,
        9,
        None,
    )


@pytest.mark.subprocess
def test_agent_directory_with_an_app_and_dotenv_is_served(tmp_path, gemini):
    source = """
from google.adk.agents import LlmAgent
from google.adk.apps import App
app = App(name="shop", root_agent=LlmAgent(name="root"))
"""
    directory = create_project(tmp_path, source)
    variables = (f"{name}={value}\n" for name, value in build_model_env(gemini.url).items())
    (directory / "agent" / ".env").write_text("".join(variables))
    with start_function_server(directory) as server:
        assert server.post("hi").json()["text"] == "You said: hi"


@pytest.mark.parametrize("has_init", [False, True])
@pytest.mark.subprocess
def test_agent_directory_shadows_an_installed_package_of_the_same_name(tmp_path, gemini, has_init):
    directory = create_project(
        tmp_path / "ours", "from google.adk import Agent\nroot_agent = Agent(name='a')"
    )
    if not has_init:
        (directory / "agent" / "__init__.py").unlink()
    other = create_project(tmp_path / "other", "raise ImportError")
    with start_function_server(
        directory,
        PYTHONPATH=os.pathsep.join([str(other), str(ROOT)]),
        **build_model_env(gemini.url),
    ) as server:
        assert server.post("hi").json()["text"] == "You said: hi"


async def test_agent_created_during_the_run_is_validated_when_it_starts(serve, gemini):
    class AgentFactory(BaseAgent):
        async def _run_async_impl(self, ctx):
            hidden = AgentTool(LlmAgent(name="b"), include_plugins=False)
            async for event in LlmAgent(name="made", tools=[hidden]).run_async(ctx):
                yield event

    response = await (await serve(AgentFactory(name="maker"))).post("/", json={"new_message": "hi"})
    assert ("include_plugins=False" in response.json()["detail"], gemini.bodies) == (True, [])


@pytest.mark.subprocess
def test_misspelled_setting_is_logged(tmp_path, gemini):
    directory = create_project(
        tmp_path, "from google.adk import Agent\nroot_agent = Agent(name='a')"
    )
    (directory / "settings.env").write_text("AGENT_MAX_MODEL_CALL=5\nAGENT_MODEL=a\nAGENT_NAME=b")
    with start_function_server(directory, **build_model_env(gemini.url)) as server:
        assert server.output.count("is not a setting") == 1
        assert "Did you mean AGENT_MAX_MODEL_CALLS?" in server.output
