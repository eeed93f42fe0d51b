import logging

import pytest

from adk_function import Delivery
from tests.adk_function.support.gemini import HttpResponse, ModelTurn
from tests.adk_function.support.pubsub import (
    build_eventarc_push,
    build_unwrapped_push,
    build_wrapped_push,
)
from tests.adk_function.support.replies import get_status_and_code


def raise_connection_error(delivery):
    raise ConnectionError


@pytest.mark.parametrize("push", [build_wrapped_push, build_unwrapped_push, build_eventarc_push])
async def test_last_attempt_reaches_on_reply_and_is_acknowledged(shop, pubsub, gemini, push):
    client = await shop.start_instance()
    await client.post("/events", json={})
    gemini.respond = lambda _: HttpResponse(429)
    responses = [await client.post("/events", **push(pubsub.messages[0], n)) for n in (9, 10, 11)]
    assert [response.status_code for response in responses] == [429, 204, 204]
    [(_, failure)] = shop.replies
    assert (failure.code, failure.retryable) == ("model_rate_limited", False)
    assert failure.detail.endswith("This was the last attempt.")


async def test_store_counts_attempts_that_the_sender_does_not_report(shop, gemini):
    client = await shop.start_instance()
    gemini.respond = lambda _: ModelTurn()
    reply_counts = []
    for _ in range(4):
        response = await client.post("/events", json={"background": False, "max_attempts": 3})
        assert get_status_and_code(response) == (502, "model_failed")
        reply_counts.append(len(shop.replies))
    assert reply_counts == [0, 0, 1, 1]


async def test_last_attempt_is_not_final_without_on_reply(shop, pubsub, gemini):
    client = await shop.start_instance(on_reply=None)
    await client.post("/events", json={})
    gemini.enqueue_responses(HttpResponse(429), *[HttpResponse(429)] * 9)
    push = build_wrapped_push(pubsub.messages[0], 10)
    assert (await client.post("/events", **push)).status_code == 429
    gemini.enqueue_responses("Done.")
    assert (await client.post("/events", **push)).status_code == 204


async def test_only_attempt_of_an_in_process_job_is_its_last(shop):
    delivery = Delivery(message="", key="k", background=True, prepare=raise_connection_error)
    client = await shop.start_instance(queue_topic=None, map_event=lambda *_: delivery)
    await client.post("/events")
    await client.wait_for_jobs()
    [(_, failure)] = shop.replies
    assert (failure.code, "prepare" in failure.detail) == ("agent_failed", True)


async def test_blocked_job_is_acknowledged_only_after_on_reply_returns(shop, pubsub, gemini):
    broken = await shop.start_instance(on_reply=lambda *_: 1 / 0)
    without_hook = await shop.start_instance(on_reply=None)
    without_store = await shop.start_instance(idempotency_uri=None)
    client = await shop.start_instance()
    await client.post("/events", json={})
    gemini.enqueue_responses(ModelTurn(finish="SAFETY"))
    push = build_wrapped_push(pubsub.messages[0], 1)
    instances = (broken, without_hook, without_store, client, client)
    statuses = [(await instance.post("/events", **push)).status_code for instance in instances]
    assert statuses == [500, 422, 422, 204, 204]
    assert [failure.code for _, failure in shop.replies] == ["content_blocked"]


@pytest.mark.parametrize("max_attempts", [0, "5", None])
async def test_invalid_max_attempts_is_rejected(shop, max_attempts):
    client = await shop.start_instance()
    response = await client.post("/events", json={"max_attempts": max_attempts})
    assert "max_attempts" in response.json()["detail"]


async def test_log_line_of_a_failed_event_has_its_key(shop, gemini, caplog):
    caplog.set_level(logging.INFO, "adk_function")
    client = await shop.start_instance()
    gemini.enqueue_responses(ModelTurn(finish="SAFETY"))
    await client.post("/events", json={"background": False, "key": "gs://in/{a}\n.pdf#1"})
    record = caplog.records[-1]
    assert record.json_fields["event_key"] == "gs://in/{a}\n.pdf#1"
    assert r"event 'gs://in/{a}\n.pdf#1'" in record.getMessage()
