import asyncio
import json

import pytest
from google.adk import Agent
from google.adk.models import LlmResponse
from google.genai import types

from adk_function import admission
from adk_function.testing import ScriptedModel
from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.replies import get_status_and_code

JSON = {"content-type": "application/json"}


async def iter_chunks(data):
    for start in range(0, len(data), 2**16):
        yield data[start : start + 2**16]


@pytest.mark.parametrize(
    ("text", "send"),
    [(json.dumps([{"a": 1}] * 70_000), bytes), ("a" * 1_200_000, iter_chunks)],
    ids=["JSON as text", "chunked"],
)
async def test_eighty_one_megabyte_bodies_run_concurrently(serve, text, send):
    barrier = asyncio.Barrier(80)

    async def wait_at_barrier(callback_context):
        await barrier.wait()

    client = await serve(
        Agent(name="a", before_agent_callback=wait_at_barrier),
        model=ScriptedModel(*["ok"] * 80),
        deadline_seconds=60,
    )
    body = json.dumps({"new_message": text}).encode()
    responses = await asyncio.gather(
        *(client.post("/", content=send(body), headers=JSON) for _ in range(80))
    )
    assert {response.status_code for response in responses} == {200}


@pytest.mark.parametrize("large", ["body", "conversation"])
async def test_large_requests_run_sequentially(serve, monkeypatch, large):
    running_count, max_running_count, text = 0, 0, "a" * 10**6

    async def respond_slowly(callback_context, llm_request):
        nonlocal running_count, max_running_count
        running_count += 1
        max_running_count = max(max_running_count, running_count)
        await asyncio.sleep(0.2)
        running_count -= 1
        return LlmResponse(content=types.ModelContent("ok"))

    client = await serve(Agent(name="a", before_model_callback=respond_slowly))
    body = {"new_message": text if large == "body" else "hi"}
    if large == "conversation":
        body["conversation"] = (await client.say(text))["conversation"]
    monkeypatch.setattr(admission, "MAX_RUNNING_BYTES", 1)
    responses = await asyncio.gather(*(client.post("/", json=body) for _ in range(3)))
    assert ({response.status_code for response in responses}, max_running_count) == ({200}, 1)


async def test_run_with_a_large_tool_result_never_waits_for_memory(serve, monkeypatch):
    barrier = asyncio.Barrier(3)

    def fetch_rows() -> dict:
        return {"rows": [{"a": 1}] * 20_000}

    async def wait_at_barrier(callback_context, llm_request):
        await barrier.wait()

    monkeypatch.setattr(admission, "MAX_RUNNING_BYTES", 1)
    client = await serve(Agent(name="a", tools=[fetch_rows], before_model_callback=wait_at_barrier))
    body = {"new_message": build_tool_prompt("fetch_rows")}
    responses = await asyncio.gather(*(client.post("/", json=body) for _ in range(3)))
    assert {response.status_code for response in responses} == {200}


async def test_stalled_uploads_reserve_only_the_received_bytes(serve, monkeypatch):
    arrived = asyncio.Barrier(7)

    async def iter_stalled_body():
        yield b" " * 1_200_000
        await arrived.wait()
        await asyncio.Future()

    monkeypatch.setattr(admission, "MAX_RUNNING_BYTES", 1)
    monkeypatch.setattr(admission, "MAX_WAITING_BYTES", 12_000_000)
    client = await serve()
    uploads = [
        asyncio.create_task(client.post("/", content=iter_stalled_body(), headers=JSON))
        for _ in range(6)
    ]
    await arrived.wait()
    assert (await client.post("/", json={"new_message": "a" * 3_000_000})).status_code == 200
    rejected = await client.post("/", json={"new_message": "a" * 5_000_000})
    assert (get_status_and_code(rejected), rejected.json()["retryable"]) == (
        (503, "overloaded"),
        True,
    )
    for upload in uploads:
        upload.cancel()
    await asyncio.wait(uploads)
    assert (await client.post("/", json={"new_message": "a" * 5_000_000})).status_code == 200


async def test_stalled_upload_returns_504_at_the_deadline(serve):
    async def iter_stalled_body():
        yield b" "
        await asyncio.Future()

    response = await (await serve(deadline_seconds=0.1)).post(
        "/", content=iter_stalled_body(), headers=JSON
    )
    assert get_status_and_code(response) == (504, "deadline_exceeded")
