"""The official SDK's client and ADK's RemoteA2aAgent, against real servers."""

import json
from itertools import cycle

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.compat.v0_3 import types as legacy
from a2a.server.agent_execution import RequestContext
from a2a.server.context import ServerCallContext
from a2a.types import (
    AgentCard,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    Message,
    Part,
    Role,
    SendMessageRequest,
)
from a2a.utils.errors import (
    A2A_REASON_TO_ERROR,
    JSON_RPC_ERROR_CODE_MAP,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from google.adk import Agent, Workflow
from google.adk.a2a.converters.request_converter import convert_a2a_request_to_agent_run_request
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.tools import AgentTool
from google.protobuf.json_format import ParseDict
from pydantic import BaseModel, Field

from adk_function.errors import ProblemError
from adk_function.models.reply import Failure, Reply, Usage
from adk_function.protocols.a2a import messages
from adk_function.protocols.a2a.errors import to_rpc_error
from adk_function.testing import ScriptedModel, tool_call
from tests.adk_function.agents.worker import save_file
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_error_response,
    build_grounded_turn,
    build_tool_call,
    build_tool_prompt,
)
from tests.adk_function.support.replies import get_model_turns
from tests.adk_function.support.stock import run_stock_turns

CARD = "/.well-known/agent-card.json"
TURNS = [build_tool_prompt("book_flight"), "Thanks.", "Which code?"]


@pytest.fixture
async def round_robin_client(replicas):
    """A client that distributes POST requests over the replicas."""
    ports = cycle(server.port for server in replicas)

    async def select_next_port(request):
        if request.method == "POST":
            request.url = request.url.copy_with(port=next(ports))

    async with httpx.AsyncClient(event_hooks={"request": [select_next_port]}, timeout=60) as client:
        yield client


async def send_text(client, text, context_id=""):
    message = Message(
        message_id="1", role=Role.ROLE_USER, parts=[Part(text=text)], context_id=context_id
    )
    [response] = [r async for r in client.send_message(SendMessageRequest(message=message))]
    return response.message


def build_rpc_request(*parts, method="SendMessage", metadata=None, **message):
    message = {
        "messageId": "1",
        "role": "ROLE_USER",
        "parts": list(parts) or [{"text": "hi"}],
        **message,
    }
    return {
        "jsonrpc": "2.0",
        "id": 7,
        "method": method,
        "params": {"message": message, "metadata": metadata},
    }


@pytest.mark.parametrize("streaming", [False, True])
async def test_sdk_continues_a_conversation_across_instances(
    worker, round_robin_client, gemini, streaming
):
    config = ClientConfig(httpx_client=round_robin_client, streaming=streaming)
    client, context_id = await create_client(f"{worker.url}/a2a/conversation", config), ""
    for text in TURNS:
        answer = await send_text(client, text, context_id)
        context_id = answer.context_id
    assert (answer.parts[0].text, "K7Q" in str(gemini.bodies[-1])) == (
        "You said: Which code?",
        True,
    )
    with pytest.raises(TaskNotFoundError):
        await client.get_task(GetTaskRequest(id="1"))


@pytest.mark.parametrize("streaming", [False, True])
async def test_single_turn_route_rejects_a_second_turn(worker, round_robin_client, streaming):
    client = await create_client(
        worker.url, ClientConfig(httpx_client=round_robin_client, streaming=streaming)
    )
    first = await send_text(client, "hi")
    with pytest.raises(UnsupportedOperationError, match="/a2a/conversation"):
        await send_text(client, "hi", first.context_id)


def build_remote_agent(worker, client, path="/a2a/conversation"):
    return RemoteA2aAgent("remote", agent_card=worker.url + path + CARD, httpx_client=client)


def build_help_desk(sub_agent):
    transfer = tool_call("transfer_to_agent", agent_name="remote")
    return Agent(name="desk", model=ScriptedModel(*[transfer] * 3), sub_agents=[sub_agent])


async def test_remote_sub_agent_continues_a_conversation_across_instances(
    worker, round_robin_client, gemini
):
    gemini.enqueue_responses(build_tool_call("book_flight"), "Booked.", "Welcome.", "It is K7Q.")
    assert await run_stock_turns(
        build_help_desk(build_remote_agent(worker, round_robin_client)), TURNS
    ) == [
        "Booked.",
        "Welcome.",
        "It is K7Q.",
    ]
    assert {"code": "K7Q"} in [
        p.get("functionResponse", {}).get("response")
        for c in gemini.bodies[-1]["contents"]
        for p in c["parts"]
    ]


@pytest.mark.parametrize("path", ["", "/a2a/conversation"])
async def test_remote_agent_tool_receives_an_answer_on_every_turn(worker, round_robin_client, path):
    model = ScriptedModel(*[tool_call("remote", request="hi"), "Done."] * 3)
    await run_stock_turns(
        Agent(
            name="a",
            model=model,
            tools=[AgentTool(build_remote_agent(worker, round_robin_client, path))],
        ),
        TURNS,
    )
    results = [
        part.function_response.response
        for c in model.requests[-1].contents
        for part in c.parts
        if part.function_response
    ]
    assert results == [{"result": "You said: hi"}] * 3


@pytest.mark.parametrize("path", ["", "/a2a/conversation"])
async def test_remote_agent_does_not_resend_a_failed_refund(
    worker, round_robin_client, gemini, tmp_path, path
):
    gemini.enqueue_responses(
        build_tool_call("refund", path=str(tmp_path / "log")), HttpResponse(400), "It went through."
    )
    first, second = await run_stock_turns(
        build_remote_agent(worker, round_robin_client, path), ["Refund it.", "Well?"]
    )
    assert "model_failed" in first
    assert "refund may have taken effect" in first
    if path:
        assert (second, get_model_turns(gemini.bodies[-1])[-1]) == (
            "It went through.",
            ("user", "Well?"),
        )
        assert "refunded" in str(gemini.bodies[-1])
    else:
        assert len(gemini.bodies) == 2


async def test_context_id_is_only_a_label_for_an_agent_without_history(serve):
    client = await serve(Workflow(name="flow", edges=[("START", Agent(name="a"))]))
    answer = (await client.post("/a2a", json=build_rpc_request(contextId="label"))).json()
    assert answer["result"]["message"]["contextId"] == "label"


async def test_agent_card_uses_the_request_url_and_fits_both_versions(serve):
    root = Agent(name="desk", description="Helps.", sub_agents=[Agent(name="billing")])
    headers = {"host": "shop-1.run.app", "x-forwarded-proto": "https"}
    card = (await (await serve(root)).get(f"/a2a/conversation{CARD}", headers=headers)).json()
    assert legacy.AgentCard.model_validate(card).url == "https://shop-1.run.app/a2a/conversation"
    assert {interface["url"] for interface in card["supportedInterfaces"]} == {card["url"]}
    assert (card["description"], [skill["id"] for skill in card["skills"]]) == (
        "Helps.",
        ["desk", "billing"],
    )


@pytest.mark.parametrize("is_legacy", [False, True])
async def test_text_data_files_and_sources_round_trip_and_replay(
    serve, gemini, tmp_path, is_legacy
):
    class State(BaseModel):
        tier: str = ""

    root = Agent(name="a", instruction="<{tier}>", tools=[save_file], output_schema=list[int])
    client = await serve(root, state=State, idempotency_uri=tmp_path.as_uri())
    gemini.enqueue_responses(
        build_tool_call("save_file", name="a.txt", text="hi"),
        build_grounded_turn("[1]", "1", "atlas"),
    )
    file = {"raw": "AAAA", "mediaType": "image/png"}
    if is_legacy:
        file = {"kind": "file", "file": {"bytes": "AAAA", "mimeType": "image/png"}}
    metadata = {"user_id": "ann", "state_delta": {"tier": "gold"}}
    body = build_rpc_request(
        {"text": "hi"},
        {"data": {"a": 1}},
        file,
        method="message/send" if is_legacy else "SendMessage",
        metadata=metadata,
    )
    for _ in range(2):
        result = (await client.post("/a2a", json=body, headers={"idempotency-key": "k"})).json()[
            "result"
        ]
        if is_legacy:
            text, data, file = (part.root for part in legacy.Message.model_validate(result).parts)
            assert (text.text, data.data, file.file.name, file.file.bytes) == (
                "[1]",
                {"value": [1]},
                "a.txt",
                "aGk=",
            )
        else:
            result, file = (
                result["message"],
                {"filename": "a.txt", "mediaType": "text/plain", "raw": "aGk="},
            )
            assert result["parts"] == [{"text": "[1]"}, {"data": [1]}, file]
        assert result["metadata"]["grounding_metadata"]["web_search_queries"] == ["atlas"]
    sent = [
        {"text": "hi"},
        {"text": '{"a": 1}'},
        {"inlineData": {"data": "AAAA", "mime_type": "image/png"}},
    ]
    assert (gemini.bodies[0]["contents"][0]["parts"], "<gold>" in str(gemini.bodies[0])) == (
        sent,
        True,
    )


async def test_conversation_is_bound_to_the_metadata_user_id(serve):
    client = await serve()
    first = (
        await client.post("/a2a/conversation", json=build_rpc_request(metadata={"user_id": "ann"}))
    ).json()
    body = build_rpc_request(
        metadata={"user_id": "bob"}, contextId=first["result"]["message"]["contextId"]
    )
    assert (
        "invalid_conversation"
        in (await client.post("/a2a/conversation", json=body)).json()["error"]["message"]
    )


async def test_truncated_answer_keeps_its_text_and_reports_the_failure(serve, gemini):
    gemini.enqueue_responses(ModelTurn(["Half"], "MAX_TOKENS"))
    message = (await (await serve()).post("/a2a", json=build_rpc_request())).json()["result"][
        "message"
    ]
    assert message["parts"][0]["text"].startswith("Half\n\nThe request failed (model_failed)")
    assert message["metadata"]["usage"]["total_tokens"] == 12


@pytest.mark.parametrize(
    ("body", "error_code"),
    [
        ("{", -32700),
        ([build_rpc_request()], -32600),
        (build_rpc_request(method="Nothing"), -32601),
        (build_rpc_request({"text": " "}), -32602),
        (build_rpc_request({"url": "gs://bucket/a.pdf"}), -32602),
        (build_rpc_request(contextId="not one of ours"), -32602),
        (build_rpc_request(role="ROLE_AGENT"), -32602),
        (build_rpc_request(taskId="1"), -32001),
        (build_rpc_request(method="tasks/cancel"), -32001),
        (build_rpc_request(method="CreateTaskPushNotificationConfig"), -32003),
        (build_rpc_request(method="tasks/pushNotificationConfig/set"), -32003),
        (build_rpc_request(method="GetExtendedAgentCard"), -32004),
        (build_rpc_request(role=2), -32602),
        ({**build_rpc_request(method="ListTasks"), "params": {"pageSize": 101}}, -32602),
        (
            build_rpc_request(
                {"data": {"name": "f"}, "metadata": {"adk_type": "function_response"}}
            ),
            -32004,
        ),
    ],
)
async def test_unsupported_request_returns_the_specified_error_code(
    serve, gemini, body, error_code
):
    content = body if isinstance(body, str) else json.dumps(body)
    response = await (await serve()).post(
        "/a2a/conversation", content=content, headers={"content-type": "application/json"}
    )
    assert (response.status_code, response.json()["error"]["code"], gemini.bodies) == (
        200,
        error_code,
        [],
    )
    [info] = response.json()["error"]["data"]
    assert info["@type"] == "type.googleapis.com/google.rpc.ErrorInfo"
    if error_code > -32100:
        named = JSON_RPC_ERROR_CODE_MAP[A2A_REASON_TO_ERROR[info["reason"]]]
        assert (info["domain"], named) == ("a2a-protocol.org", error_code)


async def test_unsupported_mime_type_returns_the_content_type_error(serve, gemini):
    gemini.enqueue_responses(build_error_response("Unsupported MIME type: application/x-odd"))
    body = build_rpc_request({"raw": "AAAA", "mediaType": "application/x-odd"})
    error = (await (await serve()).post("/a2a", json=body)).json()["error"]
    assert (error["code"], error["data"][0]["metadata"]["code"]) == (-32005, "invalid_request")


async def test_list_tasks_returns_an_empty_page(worker, round_robin_client):
    client = await create_client(worker.url, ClientConfig(httpx_client=round_robin_client))
    page = await client.list_tasks(ListTasksRequest(page_size=2))
    assert page == ListTasksResponse(page_size=2)


async def test_numeric_role_is_accepted(serve):
    answer = (await (await serve()).post("/a2a", json=build_rpc_request(role=1))).json()
    assert answer["result"]["message"]["parts"] == [{"text": "You said: hi"}]


async def test_deployed_agent_card_requires_a_bearer_token_in_both_versions(
    worker, round_robin_client, serve
):
    card = (await round_robin_client.get(worker.url + CARD)).json()
    old = legacy.AgentCard.model_validate(card)
    assert (old.security_schemes["google"].root.scheme, old.security) == (
        "Bearer",
        [{"google": []}],
    )
    new = ParseDict(card, AgentCard(), ignore_unknown_fields=True)
    assert new.security_schemes["google"].http_auth_security_scheme.scheme == "Bearer"
    assert list(new.security_requirements[0].schemes) == ["google"]
    assert (await (await serve()).get(CARD)).json()["securityRequirements"] == []


@pytest.mark.parametrize("metadata", [{}, {"user_id": "ann", "tenant": {"id": 7, "plan": None}}])
async def test_request_metadata_reaches_run_config_as_in_to_a2a(serve, metadata):
    class State(BaseModel):
        token: str = Field("", alias="temp:token")

    seen = []
    root = Agent(
        name="a",
        before_agent_callback=lambda callback_context: seen.append(
            callback_context.run_config.custom_metadata or {}
        ),
    )
    sent = {**metadata, "stateDelta": {"temp:token": "secret"}}
    await (await serve(root, state=State)).post("/a2a", json=build_rpc_request(metadata=sent))
    request = ParseDict(build_rpc_request(metadata=metadata)["params"], SendMessageRequest())
    stock = convert_a2a_request_to_agent_run_request(RequestContext(ServerCallContext(), request))
    assert seen == [stock.run_config.custom_metadata]


def test_reply_has_all_messages_as_text_and_other_fields_as_metadata():
    class Later(Reply):
        a_new_field: int = 1

    transcript = [{"author": "writer", "text": "A story."}, {"author": "critic", "text": "Fine."}]
    reply = Later(
        request_id="1",
        text="Fine.",
        output=None,
        content={"role": "model", "parts": [{"text": "Fine."}]},
        state_delta={},
        tools_started=[],
        usage=Usage(),
        messages=transcript,
        conversation="v1.token",
    )
    message = messages.build_result_message(reply, "context", is_legacy=False)["message"]
    assert message["parts"] == [{"text": "A story.\n\nFine."}]
    others = {"request_id", "state_delta", "tools_started", "usage", "messages", "a_new_field"}
    assert (message["metadata"].keys(), message["metadata"]["messages"]) == (others, transcript)


def test_error_metadata_has_usage_as_a_json_string():
    usage = Usage(model_calls=1, total_tokens=12)
    failure = Failure.from_problem(
        ProblemError("model_failed", "No."), "1", tools_started=[], usage=usage
    )
    [info] = to_rpc_error(failure)["data"]
    assert (info["reason"], info["metadata"]["retryable"]) == ("MODEL_FAILED", "true")
    assert Usage.model_validate_json(info["metadata"]["usage"]) == usage


@pytest.mark.parametrize("method", ["SendStreamingMessage", "message/stream"])
async def test_stream_line_over_the_javascript_client_limit_returns_reply_too_large(serve, method):
    client = await serve(model=ScriptedModel(*["x" * 4 * 2**20] * 2))
    streamed = await client.post("/a2a", json=build_rpc_request(method=method))
    assert len(streamed.content) < 4 * 2**20
    assert json.loads(streamed.text[6:])["error"]["message"].startswith("reply_too_large")
    assert "result" in (await client.post("/a2a", json=build_rpc_request())).json()
