"""Runs the examples in docs/events.md and docs/documents.md unmodified."""

import base64
import hmac
import json
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
from pydantic import BaseModel
from test_docs import find_code_blocks, run_example, start_local_run

from adk_function import Delivery
from tests.adk_function.support.processes import BIN, build_environment
from tests.adk_function.support.pubsub import (
    build_eventarc_push,
    build_storage_push,
    build_unwrapped_push,
    build_wrapped_push,
)
from tests.adk_function.support.replies import get_status_and_code


async def test_webhook_example_verifies_signatures_and_deduplicates(deliver, gemini, monkeypatch):
    class State(BaseModel):
        last_order_id: str = ""

    def sign_event(secret, **event):
        body = json.dumps({"id": "e1", "order": "7", "customer": "c1", **event}).encode()
        return {"X-Signature": hmac.new(secret, body, "sha256").hexdigest()}, body

    monkeypatch.setenv("WEBHOOK_SECRET", "right")
    options = {"map_event": run_example("events.md")["map_event"], "state": State}

    forged = await deliver(sign_event(b"wrong", type="order.delayed"), **options)
    assert get_status_and_code(forged) == (422, "invalid_request")
    assert (await deliver(sign_event(b"right", type="ping"), **options)).status_code == 204
    for attempt in (1, 2):
        response = await deliver(
            sign_event(b"right", type="order.delayed", attempt=attempt), **options
        )
        assert "Order 7 is delayed" in response.json()["text"]
    assert len(gemini.bodies) == 1


@pytest.mark.subprocess
def test_local_event_example_returns_a_reply(sample_directory):
    with start_local_run(sample_directory) as server:
        command = find_code_blocks("docs/events.md", "sh")[0].replace("localhost:8080", server.url)
        assert "Thursday" in subprocess.getoutput(command)


def build_upload_event(push, event_type="OBJECT_FINALIZE", content_type="application/pdf"):
    file = {"bucket": "in", "name": "a b.pdf", "contentType": content_type, "generation": "1"}
    data = base64.b64encode(json.dumps(file).encode()).decode()
    message = {"messageId": "1", "data": data, "attributes": {"eventType": event_type}}
    request = httpx.Request("POST", "/", **push(message))
    return request.headers, request.content


@pytest.mark.parametrize(
    "push", [build_storage_push, build_wrapped_push, build_unwrapped_push, build_eventarc_push]
)
async def test_document_guide_stores_each_invoice_once(
    deliver, gemini, push, tmp_path_factory, monkeypatch
):
    results_directory = tmp_path_factory.mktemp("results")
    recipe = run_example("documents.md")
    hooks = {name: recipe[name] for name in ("map_event", "on_reply")}
    gemini.enqueue_responses('{"supplier": "Acme", "total": 12.5}')

    async def send_event(**fields):
        event = build_upload_event(push, **fields)
        return (await deliver(event, root=recipe["root_agent"], **hooks)).status_code

    assert await send_event(content_type="text/plain") == 204
    assert await send_event(event_type="OBJECT_DELETE") == 204
    assert await send_event() == 500  # RESULTS_URI is not set yet.
    monkeypatch.setenv("RESULTS_URI", results_directory.as_uri())
    assert [await send_event() for _ in range(2)] == [200, 200]
    results = {file.name: json.loads(file.read_text()) for file in results_directory.iterdir()}
    assert results == {"a b.pdf.1.json": {"supplier": "Acme", "total": 12.5}}
    [body] = gemini.bodies
    assert body["contents"][-1]["parts"][0]["fileData"]["file_uri"] == "gs://in/a b.pdf"


@pytest.mark.subprocess
def test_document_guide_test_passes(sample_directory):
    agent_source, test_source = find_code_blocks("docs/documents.md", "python")
    (sample_directory / "agent" / "agent.py").write_text(agent_source)
    (sample_directory / "test_pipeline.py").write_text(test_source)
    command = [BIN / "python", "-m", "pytest", "--asyncio-mode=auto"]
    subprocess.run(command, cwd=sample_directory, env=build_environment(), check=True)


async def test_prepare_example_sends_the_ticket_to_the_model(deliver, gemini):
    async def read_ticket(ticket):
        return f"Ticket {ticket}"

    names = {"helpdesk": SimpleNamespace(read_ticket=read_ticket), "json": json}
    map_event = run_example("events.md", 1, Delivery=Delivery, **names)["map_event"]
    # The example's function is not in a module, so it cannot be queued.
    response = await deliver(
        ({}, '{"id": "1", "ticket": 7}'),
        map_event=lambda *request: replace(map_event(*request), background=False),
    )
    assert response.json()["text"] == "You said: Ticket 7"
