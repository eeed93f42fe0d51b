import asyncio
import base64
import json
import sys
import threading

import pytest
from cloudevents.conversion import to_binary, to_structured
from cloudevents.http import CloudEvent
from google.adk import Agent, Workflow
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

from adk_function import Delivery
from tests.adk_function.support.gemini import HttpResponse
from tests.adk_function.support.replies import get_model_turns, get_status_and_code

DATA = base64.b64encode("\ufeffOrder 7 é".encode()).decode()
PUBLISHED = "google.cloud.pubsub.topic.v1.messagePublished"


def build_push(attempt=1, id="1", subscription="orders", **message):
    message = {"messageId": id, **(message or {"data": DATA})}
    body = {"message": message, "subscription": subscription, "deliveryAttempt": attempt}
    return {"content-type": "application/json"}, json.dumps(body)


def build_cloud_event(encode, data, kind="order.created", **attributes):
    return encode(CloudEvent({"type": kind, "source": "//shop", "id": "1", **attributes}, data))


ATTRIBUTES_PREFIX = 'The event\'s attributes: {"source": "//shop", "type": "order.created"}\n'
UNWRAPPED = {"x-goog-pubsub-message-id": "1", "x-goog-pubsub-subscription-name": "orders"}
DELETED = {"eventType": "OBJECT_DELETE", "objectId": "é.pdf".encode(), "authorization": "secret"}
DELETED_ATTRIBUTES = '{"eventType": "OBJECT_DELETE", "objectId": "é.pdf"}'


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (build_push(), "Order 7 é"),
        (build_push(attributes={"order": "7"}), '{"order": "7"}'),
        ((UNWRAPPED, b"Order 7"), "Order 7"),
        ((UNWRAPPED | DELETED, b"{}"), f"The event's attributes: {DELETED_ATTRIBUTES}\n{{}}"),
        ((UNWRAPPED | DELETED, b""), DELETED_ATTRIBUTES),
        (
            build_push(data=DATA, attributes={"a": "b"}),
            'The event\'s attributes: {"a": "b"}\nOrder 7 é',
        ),
        (build_cloud_event(to_binary, {"order": 7}), ATTRIBUTES_PREFIX + '{"order": 7}'),
        (build_cloud_event(to_structured, {"order": 7}), ATTRIBUTES_PREFIX + '{"order": 7}'),
        (build_cloud_event(to_structured, "Order 7"), ATTRIBUTES_PREFIX + "Order 7"),
        (build_cloud_event(to_structured, b"Order 7"), ATTRIBUTES_PREFIX + "Order 7"),
        (build_cloud_event(to_binary, {"message": {"data": DATA}}, PUBLISHED), "Order 7 é"),
        (
            build_cloud_event(to_binary, None, subject="a"),
            '{"source": "//shop", "subject": "a", "type": "order.created"}',
        ),
    ],
)
async def test_event_payload_becomes_the_message_and_runs_once(deliver, gemini, request_, message):
    assert [(await deliver(request_)).status_code for _ in range(2)] == [200, 200]
    assert [get_model_turns(body) for body in gemini.bodies] == [[("user", message)]]


async def test_delivery_is_identified_by_id_and_source(deliver, gemini):
    requests = [
        build_push(),
        build_push(attempt=2),
        build_push(id="2"),
        build_push(subscription="other"),
    ]
    responses = [await deliver(request) for request in requests]
    assert ["idempotent-replayed" in r.headers for r in responses] == [False, True, False, False]


async def test_failed_event_is_not_acknowledged(deliver, gemini):
    gemini.enqueue_responses(HttpResponse(400), "done")
    assert [(await deliver(build_push(attempt))).status_code for attempt in (1, 2)] == [502, 200]


@pytest.mark.parametrize(
    "request_",
    [
        build_push(id=""),
        build_push(data="!"),
        build_push(data="/w=="),
        ({}, "[]"),
        ({}, '{"specversion": "1.0", "type": "a", "source": "b", "data": "no id"}'),
        ({"ce-specversion": "1.0", "ce-type": "a", "ce-source": "b"}, "no id"),
    ],
)
async def test_malformed_event_is_rejected(deliver, gemini, request_):
    assert (get_status_and_code(await deliver(request_)), gemini.bodies) == (
        (422, "invalid_request"),
        [],
    )


async def test_event_is_rejected_without_a_store(serve):
    response = await (await serve()).post("/events", content=build_push()[1])
    assert get_status_and_code(response) == (422, "idempotency_not_configured")


def raise_cancelled():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    "mapping",
    [lambda: {}[1], sys.exit, lambda: next(iter(())), raise_cancelled, lambda: {"key": "k"}],
)
async def test_event_is_not_acknowledged_when_map_event_fails(deliver, mapping):
    response = await deliver(build_push(), map_event=lambda *_: mapping(), deadline_seconds=20)
    assert get_status_and_code(response) == (500, "agent_failed")
    assert response.json()["detail"].startswith("The agent's map_event ")


async def test_blocked_map_event_calls_do_not_block_other_events(serve):
    gate = threading.Event()

    def map_event(headers, body):
        if body == b"block":
            gate.wait(30)

    client = await serve(map_event=map_event, deadline_seconds=1)
    try:
        blocked = await asyncio.gather(
            *(client.post("/events", content="block") for _ in range(40))
        )
        assert {get_status_and_code(response) for response in blocked} == {
            (504, "deadline_exceeded")
        }
        assert (await client.post("/events", content="pass")).status_code == 204
    finally:
        gate.set()


async def test_map_event_can_return_a_response(serve, gemini):
    client = await serve(map_event=lambda _, body: PlainTextResponse(json.loads(body)["challenge"]))
    response = await client.post("/events", json={"challenge": "abc"})
    assert (response.status_code, response.text, gemini.bodies) == (200, "abc", [])


async def test_map_event_can_reference_any_file_uri(deliver, gemini):
    message = {"parts": [{"file_data": {"file_uri": "gs://any/a.pdf"}}]}
    await deliver(build_push(), map_event=lambda *_: Delivery(message=message, key="k"))
    assert gemini.bodies[0]["contents"][0]["parts"][0]["fileData"]["file_uri"] == "gs://any/a.pdf"


async def test_workflow_receives_the_payload_without_attributes(deliver):
    def parse_payload(node_input: str):
        return json.loads(node_input)

    root = Workflow(name="flow", edges=[("START", parse_payload)])
    assert (await deliver(build_cloud_event(to_binary, {"order": 7}), root=root)).json()[
        "output"
    ] == {"order": 7}


@pytest.mark.parametrize("parses", [False, True])
async def test_delivery_accepts_history_and_then_a_conversation_token(deliver, gemini, parses):
    class Question(BaseModel):
        n: int

    async def send_delivery(n, **fields):
        delivery = Delivery(message=f'{{"n": {n}}}', key=str(n), attributes={"a": n}, **fields)
        root = Agent(name="root", input_schema=Question if parses else None)
        return (await deliver(build_push(), root=root, map_event=lambda *_: delivery)).json()

    gemini.enqueue_responses("two", "three")
    history = [{"role": "user", "content": "zero"}, {"role": "model", "content": "one"}]
    first = await send_delivery(1, history=history, conversation="new")
    await send_delivery(2, conversation=first["conversation"])
    template = 'The event\'s attributes: {"a": %d}\n{"n": %d}'
    prompt = "".join(text for _, text in get_model_turns(gemini.bodies[1]))
    assert prompt == f"zeroone{template % (1, 1)}two{template % (2, 2)}"
