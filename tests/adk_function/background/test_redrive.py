"""Sends dead letters to an in-process server. `.ci/checks/test_redrive.py` runs the command."""

import base64
import json
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

from adk_function import Delivery
from adk_function.cli import redrive
from adk_function.cli.dead_letters import DeadLetter
from adk_function.cli.deployed_function import DeployedFunction
from tests.adk_function.support.gemini import ModelTurn, build_tool_call
from tests.adk_function.support.pubsub import (
    SUBSCRIPTION,
    TOPIC,
    build_eventarc_push,
    build_storage_push,
    build_unwrapped_push,
    build_wrapped_push,
)

URL = "http://localhost/events"
TRUNCATED, BLOCKED = ModelTurn(["Half"], finish="MAX_TOKENS"), ModelTurn(finish="SAFETY")
FILE = {"id": "in/é.pdf/1", "metageneration": "1", "bucket": "in", "name": "é.pdf"}
MESSAGE = {
    "messageId": "1",
    "data": base64.b64encode(json.dumps(FILE).encode()).decode(),
    "attributes": {"bucketId": "in", "objectId": "a.pdf", "eventType": "OBJECT_FINALIZE"},
}
WRAPPED_CONFIG = {"pushEndpoint": URL}


PUSH_CONFIGS = {
    build_wrapped_push: WRAPPED_CONFIG,
    build_unwrapped_push: {"pushEndpoint": URL, "noWrapper": {"writeMetadata": True}},
    build_eventarc_push: {"pushEndpoint": f"{URL}?__GCP_CloudEventsMode=CUSTOM_PUBSUB_topic"},
    build_storage_push: {"pushEndpoint": f"{URL}?__GCP_CloudEventsMode=GCS_NOTIFICATION"},
}


@pytest.fixture
def redrive_message(shop, monkeypatch, capsys):
    """Sends `message` as a dead letter to `client`, and returns the line that is printed."""
    monkeypatch.setattr(redrive, "run_gcloud", lambda *_: "token")

    async def send_dead_letter(client, message, config=WRAPPED_CONFIG, *, force=False):
        create_client = partial(httpx.AsyncClient, transport=client._transport)
        monkeypatch.setattr(
            redrive, "httpx", SimpleNamespace(**vars(httpx) | {"AsyncClient": create_client})
        )
        source = {
            "CloudPubSubDeadLetterSourceSubscription": "jobs",
            "CloudPubSubDeadLetterSourceSubscriptionProject": "shop",
            "CloudPubSubDeadLetterSourceTopicPublishTime": "2027-01-01T00:00:00.000+00:00",
        }
        fields = {"messageId": "999", "publishTime": "2027-01-02T00:00:00Z"}
        dead = message | fields | {"attributes": message["attributes"] | source}
        subscription = {"name": SUBSCRIPTION, "topic": TOPIC, "pushConfig": config}
        function = DeployedFunction(urls=("http://localhost",), timeout_seconds=150)
        gcloud = SimpleNamespace(list_resources=lambda *_: [subscription])
        sender = redrive.Sender(gcloud, function, shop.store.as_uri(), force=force)
        letter = DeadLetter.from_received_message({"ackId": "a", "message": dead})
        handled = await sender.send_letters([letter])
        line = capsys.readouterr().out.splitlines()[-1]
        assert bool(handled) == line.endswith(": handled")
        return line

    return send_dead_letter


@pytest.mark.parametrize("push", PUSH_CONFIGS)
async def test_failure_without_side_effects_runs_again_under_its_key(
    shop, gemini, redrive_message, push
):
    client = await shop.start_instance(map_event=None)
    gemini.enqueue_responses(TRUNCATED, "Whole.")
    for _ in range(2):
        assert (await client.post("/events", **push(MESSAGE))).status_code == 502
    for force in (False, True):
        assert "handled" in await redrive_message(client, MESSAGE, PUSH_CONFIGS[push], force=force)
    [(first, failure), (second, reply)] = shop.replies
    assert (first.key, failure.code, reply.text) == (second.key, "model_failed", "Whole.")
    assert len(gemini.bodies) == 2


async def test_failure_after_a_side_effect_needs_force_every_time(
    shop, pubsub, gemini, redrive_message
):
    client = await shop.start_instance()
    await client.post("/events", json={})
    [job] = pubsub.messages
    gemini.enqueue_responses(build_tool_call("refund"), BLOCKED, BLOCKED, "Done.")
    assert (await client.post("/events", **build_wrapped_push(job))).status_code == 422
    assert "ARGS=--force" in await redrive_message(client, job)
    # This run fails before a side effect of its own.
    assert "content_blocked" in await redrive_message(client, job, force=True)
    assert "ARGS=--force" in await redrive_message(client, job)
    assert len(gemini.bodies) == 3
    assert "handled" in await redrive_message(client, job, force=True)
    assert [outcome.text for _, outcome in shop.replies] == [None, None, "Done."]


async def test_record_that_does_not_mention_side_effects_needs_force(shop, gemini, redrive_message):
    client = await shop.start_instance(map_event=lambda *_: Delivery(message="hi", key="k"))
    gemini.enqueue_responses(TRUNCATED, "Whole.")
    await client.post("/events")
    for path in shop.store.glob("*/[0-9]"):
        record = json.loads(path.read_text())
        new_fields = {"attempt", "side_effects", "outcome_id"}
        path.write_text(json.dumps({k: v for k, v in record.items() if k not in new_fields}))
    assert "ARGS=--force" in await redrive_message(client, MESSAGE)
    assert "handled" in await redrive_message(client, MESSAGE, force=True)
    assert [outcome.text for _, outcome in shop.replies] == ["Half", "Whole."]


async def test_event_whose_original_id_is_unknown_needs_force(shop, gemini, redrive_message):
    client = await shop.start_instance(map_event=None)
    assert ("ARGS=--force" in await redrive_message(client, MESSAGE), gemini.bodies) == (True, [])
    assert "handled" in await redrive_message(client, MESSAGE, force=True)


async def test_redrive_header_needs_a_grant_and_runs_a_key_once(shop, gemini, redrive_message):
    requests = []

    def map_event(headers, body):
        requests.append({"headers": dict(headers), "content": body})
        return Delivery(message="hi", key="k")

    client = await shop.start_instance(map_event=map_event)
    gemini.respond = lambda _: TRUNCATED
    await client.post("/events")
    await redrive_message(client, MESSAGE, force=True)
    granted = requests[-1]
    assert (await client.post("/events", **granted)).headers["idempotent-replayed"] == "true"
    for token in (granted["headers"]["adk-function-redrive"], "force"):
        response = await client.post("/events", headers={"adk-function-redrive": token})
        assert "unknown or has expired" in response.json()["detail"]
    assert len(gemini.bodies) == 2


async def test_expired_grant_is_rejected(shop, redrive_message, monkeypatch):
    monkeypatch.setattr(redrive, "GRANT_SECONDS", -1)
    assert "has expired" in await redrive_message(
        await shop.start_instance(map_event=None), MESSAGE
    )


async def test_dead_letter_of_another_endpoint_is_not_sent(shop, redrive_message):
    config = {"pushEndpoint": "http://localhost:1/events"}
    assert "not sent" in await redrive_message(await shop.start_instance(), MESSAGE, config)
    assert shop.mapped == []
