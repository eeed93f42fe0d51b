import asyncio
import json
from dataclasses import replace
from functools import partial

import pytest

from adk_function import Delivery, admission
from adk_function.encryption import TokenCipher
from adk_function.testing import CONVERSATION_KEY
from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.processes import SAMPLES
from tests.adk_function.support.pubsub import build_wrapped_push, decode_message_data
from tests.adk_function.support.replies import get_model_turns, get_status_and_code

calls = []


@pytest.fixture(autouse=True)
def clear_calls():
    calls.clear()


def add_thread(delivery):
    calls.append(delivery.key)
    delivery.message = build_tool_prompt("refund")
    delivery.history.append({"role": "user", "content": delivery.context["thread"]})
    delivery.state["temp:token"] = "prepared"
    return delivery


async def add_thread_async(delivery):
    return add_thread(delivery)


def raise_once(delivery):
    if not calls:
        calls.append("raised")
        raise ConnectionError
    return add_thread(delivery)


async def add_large_message(delivery):
    calls.append("prepare")
    await asyncio.sleep(0)
    return replace(delivery, message="a" * 1_000_000)


def build_delivery(prepare, **fields):
    defaults = {"message": "", "key": "k", "context": {"thread": "earlier"}, "background": True}
    return Delivery(**defaults | fields, prepare=prepare)


@pytest.mark.parametrize("prepare", [add_thread, add_thread_async])
async def test_prepare_runs_once_in_the_job(shop, pubsub, gemini, prepare):
    client = await shop.start_instance(map_event=lambda *_: build_delivery(prepare))
    assert ((await client.post("/events")).status_code, calls) == (202, [])
    for _ in range(2):
        response = await client.post("/events", **build_wrapped_push(pubsub.messages[0]))
        assert response.status_code == 204
    assert (calls, shop.refunds) == (["k"], ["prepared"])
    assert get_model_turns(gemini.bodies[0])[0] == ("user", "earlier")
    assert [delivery for delivery, _ in shop.replies] == [build_delivery(prepare)]


async def test_exception_in_prepare_is_retryable(shop, pubsub):
    client = await shop.start_instance(map_event=lambda *_: build_delivery(raise_once))
    await client.post("/events")
    push = build_wrapped_push(pubsub.messages[0])
    failure = (await client.post("/events", **push)).json()
    assert (failure["code"], failure["retryable"], shop.replies) == ("agent_failed", True, [])
    assert (await client.post("/events", **push)).status_code == 204
    assert shop.refunds == ["prepared"]


@pytest.mark.parametrize("prepare", [lambda delivery: delivery, partial(add_thread), "name"])
async def test_prepare_without_an_import_path_is_rejected_when_queued(shop, pubsub, prepare):
    client = await shop.start_instance(map_event=lambda *_: build_delivery(prepare))
    response = await client.post("/events")
    assert (get_status_and_code(response), pubsub.messages) == ((500, "agent_failed"), [])
    assert "module-level function" in response.json()["detail"]


@pytest.mark.parametrize(
    ("prepare", "expected_code"),
    [
        (lambda delivery: delivery, "invalid_request"),
        (lambda _: None, "agent_failed"),
        (lambda delivery: replace(delivery, message="hi", user_id="other"), "agent_failed"),
    ],
)
async def test_invalid_result_of_prepare_reaches_on_reply(shop, gemini, prepare, expected_code):
    delivery = build_delivery(prepare, background=False)
    await (await shop.start_instance(map_event=lambda *_: delivery)).post("/events")
    assert ([failure.code for _, failure in shop.replies], gemini.bodies) == ([expected_code], [])


async def test_job_has_version_2_only_if_it_needs_it(shop, pubsub):
    deliveries = [
        build_delivery(None, message="hi"),
        build_delivery(None, message="hi", max_attempts=5),
        build_delivery(add_thread),
    ]
    client = await shop.start_instance(map_event=lambda *_: deliveries.pop(0))
    cipher, jobs = TokenCipher([CONVERSATION_KEY], "job", ("agent", "")), []
    for index in range(3):
        await client.post("/events")
        token = decode_message_data(pubsub.messages[index]).decode()
        jobs.append(json.loads(cipher.decrypt_token(token).payload))
    assert [job["version"] for job in jobs] == [1, 2, 2]
    assert not {"prepare", "max_attempts"} & jobs[0]["delivery"].keys()


async def test_version_2_sample_runs(shop):
    push = build_wrapped_push(json.loads((SAMPLES / "job-2.json").read_text()))
    client = await shop.start_instance(
        conversation_keys=["the secret that encrypted the job sample"]
    )
    assert (await client.post("/events", **push)).status_code == 204
    assert shop.replies[0][0] == build_delivery(add_thread, max_attempts=5)
    assert shop.refunds == ["prepared"]


async def test_prepared_jobs_wait_for_memory(shop, monkeypatch):
    def map_event(_, body):
        return build_delivery(add_large_message, key=body.decode(), background=False)

    monkeypatch.setattr(admission, "MAX_RUNNING_BYTES", 1)
    client = await shop.start_instance(map_event=map_event, on_reply=lambda *_: calls.append("end"))
    await asyncio.gather(*(client.post("/events", content=key) for key in "ab"))
    assert calls == ["prepare", "end"] * 2
