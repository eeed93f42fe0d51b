import asyncio
import base64
import json
import threading
from pathlib import Path

import httpx
import pytest
from google.adk import Agent, Runner
from google.genai import types
from starlette.applications import Starlette
from starlette.routing import Mount

from adk_function import AgentFolder, Delivery, NullSessionService, Server, Settings, admission
from adk_function.encryption import TokenCipher
from adk_function.models.json_values import MAX_VALUE_DEPTH
from adk_function.testing import CONVERSATION_KEY, ScriptedModel, function_client
from tests.adk_function.support.gemini import (
    HttpResponse,
    build_tool_call,
    build_tool_prompt,
    respond_to_prompt,
)
from tests.adk_function.support.processes import SAMPLES
from tests.adk_function.support.pubsub import (
    TOPIC,
    build_eventarc_push,
    build_unwrapped_push,
    build_wrapped_push,
    decode_message_data,
)
from tests.adk_function.support.replies import get_model_turns, get_status_and_code

OLD_KEY, NEW_KEY = "an old secret that sealed the sample", "a new secret that has replaced it"


def replace_message_data(message, data):
    return {**message, "data": base64.b64encode(data.encode()).decode()}


@pytest.mark.parametrize("push", [build_wrapped_push, build_unwrapped_push, build_eventarc_push])
async def test_job_is_acknowledged_before_it_runs_and_runs_once(shop, pubsub, gemini, push):
    one, other = await shop.start_instance(), await shop.start_instance()
    fields = {
        "history": [{"role": "user", "content": "hush é"}],
        "state": {"temp:token": "hush"},
        "context": {"channel": ["private", 1, None]},
        "user_id": "ann",
    }
    for receiver in (one, other):
        assert (await receiver.post("/events", json=fields)).status_code == 202
    assert (len(pubsub.messages), gemini.bodies) == (2, [])

    for message in reversed(pubsub.messages):
        for instance in (other, one):
            response = await instance.post("/events", **push(message))
            assert (response.status_code, response.content) == (204, b"")
    [(delivery, reply)] = shop.replies
    assert delivery == Delivery(
        message=build_tool_prompt("refund"), key="k", background=True, **fields
    )
    assert (reply.text, shop.refunds, len(shop.mapped)) == ('{"refunded": true}', ["hush"], 2)
    assert get_model_turns(gemini.bodies[0]) == [
        ("user", "hush é"),
        ("user", build_tool_prompt("refund")),
    ]
    assert "private" not in str(gemini.bodies)
    stored = [
        *map(decode_message_data, pubsub.messages),
        *map(Path.read_bytes, shop.store.glob("*/*")),
    ]
    assert not [data for data in stored if b"hush" in data or b"private" in data]


async def test_queued_conversation_is_evicted_to_fit_the_body_limit(shop, pubsub, gemini):
    client, conversation = await shop.start_instance(max_body_bytes=400_000), "new"
    for n in range(8):
        gemini.enqueue_responses(f"answer {n} " + "a" * 40_000)
        event = {"message": f"question {n}", "key": f"k{n}", "conversation": conversation}
        assert (await client.post("/events", json=event)).status_code == 202
        assert (
            await client.post("/events", **build_wrapped_push(pubsub.messages[n]))
        ).status_code == 204
        conversation = shop.replies[n][1].conversation
    assert ("user", "question 6") in get_model_turns(gemini.bodies[-1])
    assert shop.replies[-1][1].conversation_dropped


async def test_retryable_failure_is_redelivered_without_calling_on_reply(shop, pubsub, gemini):
    client = await shop.start_instance()
    await client.post("/events", json={})
    gemini.respond = lambda _: HttpResponse(429)
    push = build_wrapped_push(pubsub.messages[0])
    assert get_status_and_code(await client.post("/events", **push)) == (429, "model_rate_limited")
    assert shop.replies == []
    gemini.respond = respond_to_prompt
    assert (await client.post("/events", **push)).status_code == 204
    assert (len(shop.refunds), len(shop.replies)) == (1, 1)


async def test_failure_after_side_effect_calls_on_reply_once_and_is_not_acknowledged(
    shop, pubsub, gemini
):
    client = await shop.start_instance()
    await client.post("/events", json={"conversation": "new"})
    gemini.enqueue_responses(build_tool_call("refund"), *[HttpResponse(429)] * 4)
    for _ in range(3):
        response = await client.post("/events", **build_wrapped_push(pubsub.messages[0]))
        assert get_status_and_code(response) == (429, "model_rate_limited")
        assert "conversation" not in response.json()
    [(_, failure)] = shop.replies
    assert (failure.retryable, failure.conversation[:3], len(shop.refunds)) == (False, "v1.", 1)


@pytest.mark.parametrize(
    ("event", "options", "problem"),
    [
        ({"message": " "}, {}, "invalid_request"),
        ({"key": ""}, {}, "invalid_request"),
        ({"history": [{"role": "system", "content": "a"}]}, {}, "invalid_request"),
        ({"state": {"count": "many"}}, {}, "invalid_request"),
        ({"state": {"undeclared": 1}}, {}, "invalid_request"),
        ({"conversation": "v1.damaged"}, {}, "invalid_conversation"),
        ({}, {"idempotency_uri": None}, "idempotency_not_configured"),
        ({}, {"conversation_keys": []}, "conversation_not_configured"),
    ],
)
async def test_invalid_job_is_rejected_before_it_is_published(
    shop, pubsub, event, options, problem
):
    response = await (await shop.start_instance(**options)).post("/events", json=event)
    assert (get_status_and_code(response), pubsub.messages, shop.replies) == (
        (422, problem),
        [],
        [],
    )


async def test_non_json_delivery_context_is_named_in_the_error(shop, pubsub):
    delivery = Delivery(message="hi", key="k", background=True, context=threading.Lock())
    response = await (await shop.start_instance(map_event=lambda *_: delivery)).post("/events")
    assert (get_status_and_code(response), pubsub.messages) == ((500, "agent_failed"), [])
    assert "The Delivery's context" in response.json()["detail"]


@pytest.mark.parametrize(
    ("body_bytes", "max_context_length"), [(20 * 2**20, 5_623_000), (100_000, 54_800)]
)
async def test_largest_accepted_job_fits_the_publish_and_push_limits(
    shop, pubsub, body_bytes, max_context_length
):
    client = await shop.start_instance(max_body_bytes=body_bytes)
    rejected = await client.post("/events", json={"context": "a" * (max_context_length + 1000)})
    assert (get_status_and_code(rejected), "queue" in rejected.json()["detail"]) == (
        (413, "request_too_large"),
        True,
    )
    assert (
        await client.post("/events", json={"context": "a" * max_context_length})
    ).status_code == 202
    [message] = pubsub.messages
    assert (await client.post("/events", **build_wrapped_push(message))).status_code == 204


async def test_forged_or_corrupted_job_is_rejected_before_map_event(shop, pubsub, gemini):
    client = await shop.start_instance()
    await client.post("/events", json={})
    [message] = pubsub.messages
    encrypted_job = decode_message_data(message).decode()
    job = TokenCipher([CONVERSATION_KEY], "job", ("agent", "")).decrypt_token(encrypted_job).payload
    newer = job.replace(b'"version":1', b'"version":3')
    forgeries = [
        *(
            encrypted_job[:-1],
            encrypted_job[1:],
            encrypted_job[:50] + encrypted_job[50:].swapcase(),
            "",
            "é",
            job.decode(),
        ),
        TokenCipher([NEW_KEY], "job", ("agent", "")).encrypt_payload(job),
        TokenCipher([CONVERSATION_KEY], "job", ("other", "")).encrypt_payload(job),
        TokenCipher([CONVERSATION_KEY], "job", ("agent", "")).encrypt_payload(newer),
        TokenCipher([CONVERSATION_KEY], "conversation", ("agent", "")).encrypt_payload(job),
    ]
    pushes = [
        push(replace_message_data(message, f))
        for f in forgeries
        for push in (build_wrapped_push, build_unwrapped_push)
    ]
    for push in [
        *pushes,
        build_wrapped_push({**message, "data": "!"}),
        build_wrapped_push({**message, "data": None}),
    ]:
        assert get_status_and_code(await client.post("/events", **push)) == (422, "invalid_request")
    assert (gemini.bodies, len(shop.mapped)) == ([], 1)
    as_conversation = await client.post(
        "/", json={"new_message": "hi", "conversation": encrypted_job}
    )
    assert get_status_and_code(as_conversation) == (422, "invalid_conversation")


@pytest.mark.parametrize("body", ["text=adk-function-job", '{"message": "adk-function-job"}'])
async def test_event_that_only_mentions_the_job_attribute_reaches_map_event(shop, body):
    client = await shop.start_instance(map_event=lambda _, body: shop.mapped.append(body))
    assert (await client.post("/events", content=body)).status_code == 204
    assert shop.mapped == [body.encode()]


async def test_version_1_job_runs_while_its_key_is_configured(shop):
    push = build_wrapped_push(json.loads((SAMPLES / "job-1.json").read_text()))
    dropped = await shop.start_instance(conversation_keys=[NEW_KEY])
    assert "AGENT_CONVERSATION_KEYS" in (await dropped.post("/events", **push)).json()["detail"]
    rotated = await shop.start_instance(conversation_keys=[NEW_KEY, OLD_KEY])
    assert (await rotated.post("/events", **push)).status_code == 204
    [(delivery, reply)] = shop.replies
    assert (delivery.context, delivery.user_id, shop.refunds) == ({"channel": "C1"}, "ann", ["t"])
    assert reply.conversation


@pytest.mark.parametrize("keys", [[], [NEW_KEY]])
async def test_job_runs_in_process_without_a_topic(shop, pubsub, keys):
    client = await shop.start_instance(queue_topic=None, conversation_keys=keys)
    assert ((await client.post("/events", json={})).status_code, shop.refunds) == (202, [])
    await client.wait_for_jobs()
    await client.post("/events", json={})
    await client.wait_for_jobs()
    assert (len(shop.refunds), len(shop.replies), pubsub.messages) == (1, 1, [])


async def test_job_is_rejected_when_deployed_without_a_topic(shop, monkeypatch):
    client = await shop.start_instance(queue_topic=None)
    monkeypatch.setenv("K_SERVICE", "orders")
    assert get_status_and_code(await client.post("/events", json={})) == (
        422,
        "queue_not_configured",
    )
    assert (await client.post("/events", json={"background": False})).status_code == 200


@pytest.mark.parametrize("topic", [TOPIC, None])
async def test_mounted_servers_run_only_their_own_jobs(shop, pubsub, topic):
    def build_server(name):
        answer = types.ModelContent(name)
        root = Agent(name="root", before_agent_callback=lambda **_: answer)
        agent = AgentFolder(root, map_event=shop.map_event, on_reply=shop.on_reply)
        settings = Settings(
            conversation_keys=[NEW_KEY], idempotency_uri=shop.store.as_uri(), queue_topic=topic
        )
        return Server(Runner(app=agent.app, session_service=NullSessionService()), agent, settings)

    servers = {name: build_server(name) for name in ("a", "b")}
    app = Starlette(routes=[Mount(f"/{name}", server) for name, server in servers.items()])
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://h") as client:
        for own, other in ("ab", "ba"):
            await client.post(f"/{own}/events", json={})
            for task in list(servers[own].queue.local_jobs):
                await task
            for message in pubsub.messages[-1:]:
                assert message["attributes"] == {"adk-function-job": f"/{own}/events"}
                responses = [
                    await client.post(f"/{n}/events", **build_wrapped_push(message))
                    for n in (other, own)
                ]
                assert [response.status_code for response in responses] == [422, 204]
    assert [reply.text for _, reply in shop.replies] == ["a", "b"]


async def test_context_at_max_depth_survives_the_queue(shop, pubsub):
    context = json.loads("[" * MAX_VALUE_DEPTH + "1" + "]" * MAX_VALUE_DEPTH)
    delivery = Delivery(message="hi", key="k", background=True, context=context)
    client = await shop.start_instance(map_event=lambda *_: delivery)
    await client.post("/events")
    await client.post("/events", **build_wrapped_push(pubsub.messages[0]))
    assert shop.replies[0][0].context == context


async def test_function_client_waits_for_jobs_before_closing(shop):
    agent = AgentFolder(Agent(name="root"), map_event=shop.map_event, on_reply=shop.on_reply)
    options = {"model": ScriptedModel("Later."), "idempotency_uri": shop.store.as_uri()}
    async with function_client(agent, **options) as client:
        await client.post("/events", json={})
    assert [reply.text for _, reply in shop.replies] == ["Later."]


async def test_job_is_rejected_by_an_agent_with_another_name(shop, pubsub):
    await (await shop.start_instance()).post("/events", json={})
    push = build_wrapped_push(pubsub.messages[0])
    for name, status in [("other", 422), ("agent", 204)]:
        agent = AgentFolder(Agent(name="root"), name=name, on_reply=shop.on_reply)
        async with function_client(agent, idempotency_uri=shop.store.as_uri()) as client:
            assert (await client.post("/events", **push)).status_code == status
    assert len(shop.replies) == 1


async def test_jobs_that_are_large_once_decoded_run_sequentially(shop, pubsub, monkeypatch):
    steps = []

    async def on_reply(delivery, outcome):
        steps.append("start")
        await asyncio.sleep(0.2)
        steps.append("end")

    client = await shop.start_instance(on_reply=on_reply)
    for key in "ab":  # The push body is below the admission threshold, and its JSON is above it.
        await client.post("/events", json={"key": key, "context": [{}] * 20_000})
    monkeypatch.setattr(admission, "MAX_RUNNING_BYTES", 1)
    await asyncio.gather(
        *(client.post("/events", **build_wrapped_push(message)) for message in pubsub.messages)
    )
    assert steps == ["start", "end"] * 2
