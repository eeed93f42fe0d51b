"""The official MCP client, ADK's McpToolset, and the protocol's own models."""

import json
from datetime import datetime

import pytest
from google.adk.agents import Context, LlmAgent, LoopAgent
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams
from google.genai import types
from jsonschema import validate
from mcp import Client
from mcp.types import CallToolResult
from pydantic import BaseModel, Field

from adk_function.testing import ScriptedModel, tool_call
from tests.adk_function.agents.worker import RequestState, save_file
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_grounded_turn,
    build_tool_call,
    build_tool_prompt,
)
from tests.adk_function.support.stock import run_stock_turns


class Line(BaseModel):
    name: str


class Basket(BaseModel):
    lines: list[Line]


def build_rpc_request(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


async def call_tool(client, message="hi", headers=None, **params):
    body = build_rpc_request(
        "tools/call", **{"name": "root", "arguments": {"message": message}, **params}
    )
    result = (await client.post("/mcp", json=body, headers=headers)).json()["result"]
    CallToolResult.model_validate(result)
    return result


async def get_tool(client):
    [tool] = (await client.post("/mcp", json=build_rpc_request("tools/list"))).json()["result"][
        "tools"
    ]
    return tool


async def test_official_client_lists_and_calls_a_stateless_tool(worker, gemini):
    async with Client(f"{worker.url}/mcp") as client:
        [tool] = (await client.list_tools()).tools
        await client.call_tool("worker", {"message": "one"})
        result = await client.call_tool("worker", {"message": "two"})
    assert (tool.name, list(tool.input_schema["properties"])) == ("worker", ["message"])
    assert (result.is_error, result.content[0].text) == (False, "You said: two")
    assert (result.meta["usage"]["total_tokens"], len(gemini.bodies[-1]["contents"])) == (12, 1)


async def test_adk_toolset_calls_the_tool(worker):
    toolset = McpToolset(connection_params=StreamableHTTPConnectionParams(url=f"{worker.url}/mcp"))
    model = ScriptedModel(tool_call("worker", message=build_tool_prompt("book_flight")), "Booked.")
    try:
        await run_stock_turns(LlmAgent(name="caller", model=model, tools=[toolset]), ["Book."])
    finally:
        await toolset.close()
    result = model.requests[-1].contents[-1].parts[0].function_response.response
    assert result["content"] == [{"type": "text", "text": '{"code": "K7Q"}'}]


@pytest.mark.parametrize(
    ("refunds", "expected_text"),
    [(0, "This request changed nothing."), (1, "refund may have taken effect already.")],
)
async def test_failure_reports_whether_side_effects_occurred(
    worker, gemini, tmp_path, refunds, expected_text
):
    gemini.enqueue_responses(
        *[build_tool_call("refund", path=str(tmp_path / "a"))] * refunds, *[HttpResponse(503)] * 4
    )
    async with Client(f"{worker.url}/mcp") as client:
        result = await client.call_tool("worker", {"message": "Refund."})
    assert (result.is_error, expected_text in result.content[0].text) == (True, True)
    assert (result.meta["code"], result.meta["retryable"]) == ("model_failed", not refunds)
    assert len(gemini.bodies) == refunds + 4


@pytest.mark.parametrize(
    ("schema", "output", "structured"),
    [
        (Basket, {"lines": [{"name": "pen"}]}, {"lines": [{"name": "pen"}]}),
        (list[Line], [{"name": "pen"}], {"result": [{"name": "pen"}]}),
    ],
)
async def test_tool_has_the_agent_description_and_output_schema(
    serve, gemini, schema, output, structured
):
    gemini.enqueue_responses(json.dumps(output))
    client = await serve(LlmAgent(name="root", description="Packs.", output_schema=schema))
    tool, result = await get_tool(client), await call_tool(client)
    assert tool["description"] == "Packs.\n\nIt remembers nothing of earlier calls."
    assert (tool["outputSchema"]["type"], result["structuredContent"]) == ("object", structured)
    validate(structured, tool["outputSchema"])


async def test_plain_text_instead_of_structured_output_is_returned_as_an_error(serve):
    rejection = types.ModelContent("We are closed.")
    root = LlmAgent(name="root", output_schema=Basket, before_agent_callback=lambda **_: rejection)
    result = await call_tool(await serve(root))
    assert (result["isError"], result["content"][0]["text"]) == (True, "We are closed.")


async def test_result_includes_all_messages_files_and_sources(serve, gemini):
    answer = build_grounded_turn("the answer", "answer", "atlas")
    media = [{"inlineData": {"mimeType": k, "data": "AAAA"}} for k in ("image/png", "audio/wav")]
    gemini.enqueue_responses(
        build_tool_call("save_file", name="a b.txt", text="hi"),
        "A draft.",
        ModelTurn([*answer.items, *media], extra=answer.extra),
    )
    steps = [LlmAgent(name="a", tools=[save_file]), LlmAgent(name="b")]
    result = await call_tool(
        await serve(LoopAgent(name="root", max_iterations=1, sub_agents=steps))
    )
    text, image, audio, source, saved = result["content"]
    assert text["text"] == "A draft.\n\nthe answer"
    assert (image["type"], audio["type"], audio["data"]) == ("image", "audio", "AAAA")
    assert (source["type"], source["uri"]) == ("resource_link", "https://atlas.example")
    file = {"uri": "artifact:///a%20b.txt", "mimeType": "text/plain", "blob": "aGk="}
    assert saved == {"type": "resource", "resource": file}


async def test_stored_artifact_is_returned_as_a_resource_link(serve, tmp_path):
    client = await serve(LlmAgent(name="root", tools=[save_file]), artifact_uri=tmp_path.as_uri())
    _, link = (await call_tool(client, build_tool_prompt("save_file", name="a.txt", text="hi")))[
        "content"
    ]
    assert (link["type"], link["name"]) == ("resource_link", "a.txt")
    assert link["uri"].startswith(tmp_path.as_uri())


@pytest.mark.parametrize(
    "arguments",
    [
        {"message": "hi", "user_id": "ann"},
        {"message": "hi", "state_delta": {"note": "a"}},
        {"message": "hi", "_meta": {"user_id": "ann"}},
        {"message": {"parts": [{"text": "hi"}]}},
        {"message": " "},
        None,
    ],
)
async def test_arguments_other_than_a_text_message_are_rejected(serve, gemini, arguments):
    result = await call_tool(await serve(state=RequestState), arguments=arguments)
    assert (result["isError"], result["_meta"]["code"]) == (True, "invalid_request")
    assert gemini.bodies == []


async def test_meta_and_headers_set_user_state_and_idempotency_key(serve, gemini, tmp_path):
    def record_user(tool_context: Context) -> dict:
        return {"seen": tool_context.state["note"] + tool_context.user_id}

    root = LlmAgent(name="root", tools=[record_user])
    client = await serve(root, state=RequestState, idempotency_uri=tmp_path.as_uri())
    meta = {"user_id": "u-17", "state_delta": {"note": "by "}, "progressToken": 1}
    for _ in range(2):
        result = await call_tool(
            client, build_tool_prompt("record_user"), {"idempotency-key": "k"}, _meta=meta
        )
        assert (result["content"][0]["text"], len(gemini.bodies)) == ('{"seen": "by u-17"}', 2)


@pytest.mark.parametrize(
    ("requested_version", "negotiated_version"),
    [("2025-03-26", "2025-03-26"), ("2025-06-18", "2025-06-18"), ("2099-01-01", "2025-11-25")],
)
async def test_initialize_negotiates_a_version_and_returns_a_session_id(
    serve, requested_version, negotiated_version
):
    response = await (await serve()).post(
        "/mcp", json=build_rpc_request("initialize", protocolVersion=requested_version)
    )
    assert response.json()["result"]["protocolVersion"] == negotiated_version
    assert len(response.headers["mcp-session-id"]) == 32


CALL = build_rpc_request("tools/call", name="root", arguments={"message": "hi"})


@pytest.mark.parametrize(
    ("body", "headers", "status", "error_code"),
    [
        (build_rpc_request("server/discover"), {"mcp-protocol-version": "2026-07-28"}, 400, -32602),
        (build_rpc_request("prompts/list"), {}, 200, -32601),
        (build_rpc_request("tools/call", name="other"), {}, 200, -32602),
        (CALL, {"mcp-protocol-version": "1999-01-01"}, 400, -32022),
        (CALL, {"origin": "http://localhost.example"}, 403, -32600),
        (CALL, {"origin": "null"}, 403, -32600),
        (CALL, {"content-type": "text/plain"}, 415, -32600),
        ([CALL], {"mcp-protocol-version": "2025-06-18"}, 400, -32600),
        ([], {}, 400, -32600),
        ([CALL] * 21, {}, 400, -32600),
        ("{", {}, 400, -32700),
    ],
)
async def test_invalid_call_returns_a_json_rpc_error(
    serve, gemini, body, headers, status, error_code
):
    content = body if isinstance(body, str) else json.dumps(body)
    headers = {"content-type": "application/json", **headers}
    response = await (await serve()).post("/mcp", content=content, headers=headers)
    assert (response.status_code, response.json()["error"]["code"]) == (status, error_code)
    assert gemini.bodies == []


async def test_only_requests_with_an_id_receive_a_response(serve, gemini):
    client = await serve()
    local = {"origin": "http://localhost:6274"}
    ping = await client.post("/mcp", json={**build_rpc_request("ping"), "id": 0}, headers=local)
    assert ping.json() == {"jsonrpc": "2.0", "id": 0, "result": {}}
    notified = await client.post("/mcp", json={k: v for k, v in CALL.items() if k != "id"})
    assert (notified.status_code, notified.content, gemini.bodies) == (202, b"", [])
    assert (await client.get("/mcp")).status_code == 405


async def test_output_is_structured_when_python_cannot_compile_its_schema_pattern(serve, gemini):
    class Person(BaseModel):
        name: str = Field(pattern=r"^\p{L}+$")

    gemini.enqueue_responses('{"name": "Zoë"}')
    result = await call_tool(await serve(LlmAgent(name="root", output_schema=Person)))
    assert (result["isError"], result["structuredContent"]) == (False, {"name": "Zoë"})


@pytest.mark.parametrize(
    ("mode", "expected_version"),
    [("auto", "2026-07-28"), ("2026-07-28", "2026-07-28"), ("legacy", "2025-11-25")],
)
async def test_python_client_receives_progress_in_each_mode(worker, mode, expected_version):
    notifications = []

    async def record_progress(progress, total, message):
        notifications.append((progress, message))

    async with Client(f"{worker.url}/mcp", mode=mode) as client:
        arguments = {"message": build_tool_prompt("book_flight")}
        result = await client.call_tool("worker", arguments, progress_callback=record_progress)
        assert client.protocol_version == expected_version
    assert (result.is_error, result.content[0].text) == (False, '{"code": "K7Q"}')
    assert notifications[:2] == [(1, "Running book_flight."), (2, "book_flight has ended.")]


async def test_failure_after_progress_ends_the_stream_with_an_error_result(serve, gemini):
    gemini.enqueue_responses(build_tool_call("save_file", name="a", text="b"), HttpResponse(400))
    client = await serve(LlmAgent(name="root", tools=[save_file]))
    body = {**CALL, "params": {**CALL["params"], "_meta": {"progressToken": 0}}}
    response = await client.post("/mcp", json=body, headers={"accept": "text/event-stream"})
    lines = response.text.splitlines()
    first, *_, last = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    assert first["params"] == {"progressToken": 0, "progress": 1, "message": "Running save_file."}
    assert (last["id"], last["result"]["isError"]) == (7, True)


async def test_batch_answers_each_request_and_runs_the_agent_once(serve, gemini):
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    invalid_call = {**build_rpc_request("tools/call", name="root", arguments={}), "id": 6}
    ping = {**build_rpc_request("ping"), "id": 9}
    client = await serve()
    batch = [notification, invalid_call, CALL, {**CALL, "id": 8}, ping, 5]
    responses = {item["id"]: item for item in (await client.post("/mcp", json=batch)).json()}
    assert responses.keys() == {6, 7, 8, 9, None}
    assert responses[6]["result"]["_meta"]["code"] == "invalid_request"
    assert responses[7]["result"]["content"] == [{"type": "text", "text": "You said: hi"}]
    assert (responses[8]["error"]["code"], responses[None]["error"]["code"]) == (-32600, -32600)
    assert (responses[9]["result"], len(gemini.bodies)) == ({}, 1)
    assert (await client.post("/mcp", json=[notification])).status_code == 202


async def test_client_without_a_version_header_receives_links_as_text(serve, gemini):
    gemini.enqueue_responses(build_grounded_turn("the answer", "answer", "atlas"))
    result = await call_tool(await serve(), headers={"mcp-session-id": "s"})
    assert result["content"][1] == {"type": "text", "text": "atlas: https://atlas.example"}


async def test_configured_origin_is_accepted(serve):
    client = await serve(cors_origins=["https://app.example"])
    assert not (await call_tool(client, headers={"origin": "https://app.example"}))["isError"]


async def test_fields_named_like_schema_keywords_stay_in_the_output_schema(serve):
    class Export(BaseModel):
        format: str = Field(pattern="^a")
        pattern: datetime

    tool = await get_tool(await serve(LlmAgent(name="root", output_schema=Export)))
    assert tool["outputSchema"]["properties"] == {
        "format": {"title": "Format", "type": "string"},
        "pattern": {"title": "Pattern", "type": "string", "description": "Format: date-time."},
    }
