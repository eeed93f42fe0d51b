"""The `on_reply` hook, which behaves the same for background and foreground deliveries."""

import asyncio
import json
import sys
import threading
import time

import pytest
from obstore.store import LocalStore

from adk_function import Failure, Reply
from tests.adk_function.agents.deadlines import expire_deadlines
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_tool_call,
    respond_to_prompt,
)
from tests.adk_function.support.processes import wait_until
from tests.adk_function.support.replies import get_status_and_code


def post_event(client):
    return client.post("/events", json={"background": False, "context": {"thread": 7}})


def read_record_stages(shop):
    """Return the stages of each idempotency key's records, in order."""
    keys = [sorted(directory.glob("[0-9]")) for directory in shop.store.iterdir()]
    return sorted([json.loads(file.read_text())["stage"] for file in files] for files in keys)


async def test_on_reply_runs_in_a_thread_after_the_outcome_is_stored(shop):
    def on_reply(delivery, outcome):
        shop.replies.append(
            (delivery.context, outcome, threading.current_thread(), read_record_stages(shop))
        )

    client = await shop.start_instance(on_reply=on_reply)
    first, again = await post_event(client), await post_event(client)
    [(context, reply, thread, stored)] = shop.replies
    assert (context, reply) == ({"thread": 7}, Reply(**first.json()))
    assert (again.json(), thread is threading.main_thread()) == (first.json(), False)
    assert stored == [["claimed"], ["claimed", "acting", "done"]]


@pytest.mark.parametrize("raise_error", [lambda: int("secret"), sys.exit, lambda: next(iter(()))])
@pytest.mark.parametrize("is_async", [False, True])
async def test_only_on_reply_is_retried_after_it_raises(shop, gemini, raise_error, is_async):
    def on_reply(delivery, outcome):
        shop.replies.append(outcome)
        if len(shop.replies) == 1:
            raise_error()

    async def async_on_reply(delivery, outcome):
        on_reply(delivery, outcome)

    client = await shop.start_instance(on_reply=async_on_reply if is_async else on_reply)
    failed = await post_event(client)
    assert (get_status_and_code(failed), failed.json()["retryable"]) == (
        (500, "agent_failed"),
        True,
    )
    assert failed.json()["detail"].startswith("The agent's on_reply raised")
    assert [(await post_event(client)).status_code for _ in range(2)] == [200, 200]
    first, second = shop.replies
    assert (first, len(shop.refunds), len(gemini.bodies)) == (second, 1, 2)


async def test_permanent_failure_is_stored_even_before_a_side_effect(shop, gemini):
    client = await shop.start_instance()
    gemini.enqueue_responses(ModelTurn(finish="SAFETY"))
    assert [get_status_and_code(await post_event(client)) for _ in range(2)] == [
        (422, "content_blocked")
    ] * 2
    [(_, failure)] = shop.replies
    assert (type(failure), failure.code, len(gemini.bodies)) == (Failure, "content_blocked", 1)


async def test_duplicate_returns_409_while_on_reply_runs(shop):
    entered, release = asyncio.Event(), asyncio.Event()

    async def on_reply(delivery, outcome):
        shop.replies.append(outcome)
        entered.set()
        await release.wait()

    client = await shop.start_instance(on_reply=on_reply)
    first = asyncio.create_task(post_event(client))
    await entered.wait()
    again = await post_event(client)
    release.set()
    assert (get_status_and_code(again), again.json()["retryable"]) == (
        (409, "request_in_progress"),
        True,
    )
    assert ((await first).status_code, len(shop.replies)) == (200, 1)


async def test_on_reply_still_runs_after_the_deadline(shop, gemini):
    async def on_reply(delivery, outcome):
        await asyncio.sleep(0.01)
        shop.replies.append(outcome.code)

    gemini.enqueue_responses(
        build_tool_call("refund"), ModelTurn(["late"], delay=60, on_request=expire_deadlines)
    )
    response = await post_event(await shop.start_instance(on_reply=on_reply))
    assert (get_status_and_code(response), shop.replies) == (
        (504, "deadline_exceeded"),
        ["deadline_exceeded"],
    )


async def test_hung_on_reply_is_cancelled_and_retried(shop, monkeypatch):
    working = await shop.start_instance()
    await post_event(await shop.start_instance(on_reply=None))
    hung = await post_event(
        await shop.start_instance(on_reply=lambda *_: expire_deadlines() or asyncio.sleep(60))
    )
    assert (get_status_and_code(hung), "on_reply" in hung.json()["detail"]) == (
        (504, "deadline_exceeded"),
        True,
    )
    after_lease_expiry = time.time() + 1000
    monkeypatch.setattr(time, "time", lambda: after_lease_expiry)
    assert ((await post_event(working)).status_code, len(shop.replies), len(shop.refunds)) == (
        200,
        1,
        1,
    )


async def test_on_reply_thread_that_returns_late_is_not_retried(shop):
    gate = threading.Event()
    await post_event(await shop.start_instance(on_reply=None))
    slow = await shop.start_instance(on_reply=lambda *_: expire_deadlines() or gate.wait(60))
    assert get_status_and_code(await post_event(slow)) == (504, "deadline_exceeded")
    gate.set()
    await asyncio.to_thread(wait_until, lambda: ["claimed", "done"] in read_record_stages(shop))
    assert ((await post_event(await shop.start_instance())).status_code, shop.replies) == (200, [])


async def test_on_reply_is_not_called_until_an_outcome_is_stored(shop, monkeypatch):
    put, client = LocalStore.put_async, await shop.start_instance()

    async def fail_outcome_writes(self, path, data, **options):
        if b'"outcome"' in data:
            raise OSError
        await put(self, path, data, **options)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "put_async", fail_outcome_writes)
        assert (get_status_and_code(await post_event(client)), shop.replies) == (
            (503, "store_unavailable"),
            [],
        )
    later = time.time() + 1000
    monkeypatch.setattr(time, "time", lambda: later)
    assert [get_status_and_code(await post_event(client)) for _ in range(2)] == [
        (500, "outcome_unknown")
    ] * 2
    assert ([failure.code for _, failure in shop.replies], shop.refunds) == (
        ["outcome_unknown"],
        [None],
    )


@pytest.mark.parametrize(
    ("steps", "status", "outcome_type"),
    [([], 200, Reply), ([build_tool_call("refund")], 500, Failure)],
)
async def test_disconnect_is_final_only_after_a_side_effect(
    shop, gemini, steps, status, outcome_type
):
    client = await shop.start_instance()
    gemini.enqueue_responses(*steps, ModelTurn(["late"], delay=30))
    messages = [{"type": "http.request", "body": b'{"background": false}'}]

    async def receive():
        if messages:
            return messages.pop()
        await asyncio.to_thread(wait_until, lambda: len(gemini.bodies) > len(steps))
        return {"type": "http.disconnect"}

    scope = {"type": "http", "method": "POST", "path": "/events", "headers": []}
    await client.server(scope, receive, lambda _: asyncio.sleep(0))
    assert len(shop.replies) == len(steps)
    gemini.respond = respond_to_prompt
    assert (await post_event(client)).status_code == status
    assert ([type(outcome) for _, outcome in shop.replies], len(shop.refunds)) == (
        [outcome_type],
        1,
    )


async def test_on_reply_is_not_called_for_a_retryable_failure(shop, gemini):
    gemini.respond = lambda _: HttpResponse(503)
    response = await post_event(await shop.start_instance())
    assert (response.json()["retryable"], shop.replies) == (True, [])
    assert read_record_stages(shop) == [["claimed", "free"]]
