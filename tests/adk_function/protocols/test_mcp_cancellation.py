"""`notifications/cancelled`, on the instance that runs the call and on another one."""

import asyncio
from contextlib import suppress

import pytest
from google.adk.agents import LlmAgent
from mcp import Client

from adk_function import Principal, safe_to_repeat
from tests.adk_function.protocols.test_mcp import CALL
from tests.adk_function.support.gemini import build_tool_call, build_tool_prompt
from tests.adk_function.support.processes import wait_until
from tests.adk_function.support.replies import parse_sse_events

SESSION = {"mcp-session-id": "first"}


class Checkout:
    """An agent that waits in one tool until `resume` is set, and then pays in another."""

    def __init__(self, gemini):
        self.waiting, self.resume, self.payment_count = asyncio.Event(), asyncio.Event(), 0
        gemini.enqueue_responses(build_tool_call("check_stock"), build_tool_call("pay"), "Paid.")

    def build_agent(self):
        @safe_to_repeat
        async def check_stock() -> dict:
            self.waiting.set()
            await self.resume.wait()
            return {}

        async def pay() -> dict:
            self.payment_count += 1
            return {}

        return LlmAgent(name="root", tools=[check_stock, pay])

    async def start_call(self, client, headers, body=CALL):
        task = asyncio.create_task(client.post("/mcp", json=body, headers=headers))
        await self.waiting.wait()
        return task


@pytest.fixture
def checkout(gemini):
    return Checkout(gemini)


async def cancel_call(client, headers, request_id=7):
    body = {"jsonrpc": "2.0", "method": "notifications/cancelled"}
    body["params"] = {"requestId": request_id}
    return (await client.post("/mcp", json=body, headers=headers)).status_code


async def test_cancellation_stops_the_run_on_the_same_instance(serve, checkout):
    client = await serve(checkout.build_agent())
    call = await checkout.start_call(client, SESSION)
    assert await cancel_call(client, SESSION) == 202
    assert ((await call).status_code, checkout.payment_count) == (202, 0)


async def test_cancellation_ends_a_progress_stream_without_a_result(serve, checkout):
    client = await serve(checkout.build_agent())
    body = {**CALL, "params": {**CALL["params"], "_meta": {"progressToken": 1}}}
    call = await checkout.start_call(client, SESSION | {"accept": "text/event-stream"}, body)
    await cancel_call(client, SESSION)
    methods = {data.get("method") for _, data in parse_sse_events((await call).text)}
    assert (methods, checkout.payment_count) == ({"notifications/progress"}, 0)


@pytest.mark.parametrize("headers", [{}, {"idempotency-key": "k"}])
async def test_cancellation_on_another_instance_prevents_the_next_side_effect(
    serve, checkout, tmp_path, headers
):
    first = await serve(checkout.build_agent(), idempotency_uri=tmp_path.as_uri())
    second = await serve(checkout.build_agent(), idempotency_uri=tmp_path.as_uri())
    call = await checkout.start_call(first, SESSION | headers)
    assert await cancel_call(second, SESSION) == 202
    checkout.resume.set()
    assert ((await call).status_code, checkout.payment_count) == (202, 0)


@pytest.mark.parametrize(
    ("call_headers", "cancel_headers", "request_id"),
    [
        (SESSION, {"mcp-session-id": "second"}, 7),
        (SESSION, {}, 7),
        (SESSION, SESSION, "7"),
        (SESSION, SESSION, None),
        ({}, {}, 7),
    ],
)
async def test_cancellation_of_another_call_has_no_effect(
    serve, checkout, tmp_path, call_headers, cancel_headers, request_id
):
    client = await serve(checkout.build_agent(), idempotency_uri=tmp_path.as_uri())
    call = await checkout.start_call(client, call_headers)
    assert await cancel_call(client, cancel_headers, request_id) == 202
    checkout.resume.set()
    result = (await call).json()["result"]
    assert (result["content"][0]["text"], checkout.payment_count) == ("Paid.", 1)


@pytest.mark.parametrize(("user_id", "expected_payment_count"), [("ann", 0), ("bob", 1)])
async def test_only_the_same_user_can_cancel_a_call(
    serve, checkout, tmp_path, user_id, expected_payment_count
):
    uri = tmp_path.as_uri()
    first = await serve(checkout.build_agent(), idempotency_uri=uri, principal=Principal("ann"))
    second = await serve(checkout.build_agent(), idempotency_uri=uri, principal=Principal(user_id))
    call = await checkout.start_call(first, SESSION)
    assert await cancel_call(second, SESSION) == 202
    checkout.resume.set()
    await call
    assert checkout.payment_count == expected_payment_count


async def test_store_failure_is_reported_and_prevents_the_side_effect(serve, checkout, tmp_path):
    (tmp_path / "file").touch()
    client = await serve(checkout.build_agent(), idempotency_uri=(tmp_path / "file/a").as_uri())
    call = await checkout.start_call(client, SESSION)
    assert await cancel_call(client, SESSION, request_id=8) == 503
    checkout.resume.set()
    result = (await call).json()["result"]
    assert (result["_meta"]["code"], checkout.payment_count) == ("store_unavailable", 0)


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
async def test_python_client_cancels_a_running_tool(worker, tmp_path, mode):
    log = tmp_path / "log"
    log.touch()
    message = build_tool_prompt("wait_for_file", path=str(log), gate=str(tmp_path / "never"))
    async with Client(f"{worker.url}/mcp", mode=mode) as client:
        call = asyncio.create_task(client.call_tool("worker", {"message": message}))
        await asyncio.to_thread(wait_until, log.read_text)
        call.cancel()
        with suppress(asyncio.CancelledError):
            await call
        await asyncio.to_thread(wait_until, lambda: "cancelled" in log.read_text(), 10)
    assert log.read_text().split() == ["started", "cancelled"]
