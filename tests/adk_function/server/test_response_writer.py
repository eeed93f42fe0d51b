import asyncio
import base64
import json

import pytest
from google.adk import Agent, Runner

from adk_function import AgentFolder, NullSessionService, Server, Settings
from adk_function.server import response_writer
from tests.adk_function.agents.scenarios import send_payment
from tests.adk_function.support.gemini import ModelTurn, build_tool_call
from tests.adk_function.support.replies import get_outcome, get_status_and_code

STREAMED = {"new_message": "hi", "streaming": True}
CHAT = {"messages": [{"role": "user", "content": "hi"}], "stream": True}


async def test_million_cjk_characters_fit_a_stream(serve, gemini):
    gemini.enqueue_responses(ModelTurn(["語" * 1000] * 1000))
    response = await (await serve()).post("/", json=STREAMED)
    assert (len(get_outcome(response)["text"]), len(response.content) < 10_000_000) == (10**6, True)


async def test_line_separators_in_text_do_not_split_stream_lines(serve, gemini):
    text = "a\n\nevent: error\r\x85\u2028\u2029\x1c"
    gemini.enqueue_responses(ModelTurn([text]))
    response = await (await serve()).post("/", json=STREAMED)
    assert (len(response.text.splitlines()), get_outcome(response)["text"]) == (6, text)


async def test_reply_declares_utf_8(serve):
    response = await (await serve()).post("/", json={"new_message": "é"})
    assert (response.headers["content-type"], "é".encode() in response.content) == (
        "application/json; charset=utf-8",
        True,
    )


async def test_images_too_large_to_stream_fail_and_replay_unstreamed(serve, gemini, tmp_path):
    data = base64.b64encode(bytes(2_600_000)).decode()
    gemini.enqueue_responses(
        build_tool_call("send_payment"),
        ModelTurn([{"inlineData": {"mimeType": "image/png", "data": data}}] * 3),
    )
    client = await serve(Agent(name="a", tools=[send_payment]), idempotency_uri=tmp_path.as_uri())
    client.headers["idempotency-key"] = "k"
    problem = get_outcome(await client.post("/", json=STREAMED))
    assert (problem["code"], problem["tools_started"]) == ("reply_too_large", ["send_payment"])
    reply = (await client.post("/", json={"new_message": "hi"})).json()
    assert [part["inline_data"]["data"] for part in reply["content"]["parts"]] == [data] * 3


@pytest.fixture
def small_size_limits(monkeypatch):
    for name, size in {
        "MAX_REPLY_BYTES": 9000,
        "MAX_STREAM_BYTES": 9000,
        "ERROR_RESERVE_BYTES": 1000,
    }.items():
        monkeypatch.setattr(response_writer, name, size)


@pytest.mark.usefixtures("small_size_limits")
@pytest.mark.parametrize("chunks", [["a" * 1000] * 20, ["a" * 20_000]])
async def test_reply_over_the_size_limit_fails_instead_of_being_truncated(serve, gemini, chunks):
    gemini.respond = lambda body: ModelTurn(chunks)
    client = await serve()
    assert get_status_and_code(await client.post("/", json={"new_message": "hi"})) == (
        500,
        "reply_too_large",
    )
    for path, body in (("/", STREAMED), ("/v1/chat/completions", CHAT)):
        response = await client.post(path, json=body)
        assert ("reply_too_large" in response.text, len(response.content) <= 9000) == (True, True)


@pytest.mark.usefixtures("small_size_limits")
async def test_oversized_reply_after_side_effect_keeps_the_conversation(serve, gemini):
    gemini.enqueue_responses(build_tool_call("send_payment"), "a" * 3000)
    problem = await (await serve(Agent(name="a", tools=[send_payment]))).say("hi")
    assert (problem["code"], "conversation" in problem) == ("reply_too_large", True)


async def test_stalled_reader_releases_its_memory_after_the_deadline(monkeypatch):
    monkeypatch.setattr(response_writer, "SLOW_READER_SECONDS", 0.01)
    agent = AgentFolder(Agent(name="a"))
    server = Server(
        Runner(app=agent.app, session_service=NullSessionService()),
        agent,
        Settings(deadline_seconds=1),
    )
    received = asyncio.Queue()
    received.put_nowait(
        {
            "type": "http.request",
            "body": json.dumps({**STREAMED, "new_message": "a" * 10**6}).encode(),
        }
    )
    scope = {
        "type": "http",
        "method": "POST",
        "path": "/",
        "headers": [(b"content-type", b"application/json")],
    }
    async with asyncio.timeout(30):
        await server(scope, received.get, lambda message: asyncio.Future())
    assert (server.memory_budget.running, server.memory_budget.waiting) == (0, 0)


async def test_large_reply_is_written_in_chunks(serve, monkeypatch):
    """The ASGI server accepts the next chunk only after the client has read the previous one."""
    sizes, call_server = [], Server.__call__

    async def measure_writes(server, scope, receive, send):
        await call_server(
            server, scope, receive, lambda m: sizes.append(len(m.get("body", ""))) or send(m)
        )

    monkeypatch.setattr(Server, "__call__", measure_writes)
    reply = await (await serve()).say("a" * 10**6)
    assert (len(reply["text"]) > 10**6, max(sizes)) == (True, response_writer.CHUNK_BYTES)
