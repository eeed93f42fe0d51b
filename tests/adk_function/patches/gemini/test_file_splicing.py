"""Spliced files must reach the model exactly as genai would send them."""

import base64
import random

import pytest
from google.adk.agents import LlmAgent
from google.adk.models import Gemini

from adk_function.patches.gemini import clients
from adk_function.patches.gemini.file_splicing import BLOCK_BYTES, SplicedBody
from tests.adk_function.support.gemini import HttpResponse, ModelTurn

FILES = [random.Random(size).randbytes(size) for size in (9, BLOCK_BYTES, 2 * BLOCK_BYTES + 1)]
LOOKALIKE = f"<file {'0' * 32}>"


@pytest.fixture
def spliced_bodies(monkeypatch):
    bodies, write = [], SplicedBody.write
    monkeypatch.setattr(
        SplicedBody, "write", lambda self, writer: bodies.append(self) or write(self, writer)
    )
    return bodies


async def send_files(client, gemini, *, streaming=False):
    """Send `FILES` after a first request, and check every request that the model receives."""
    await client.say("hi")
    gemini.bodies.clear()
    blobs = [{"mime_type": "image/png", "data": base64.b64encode(file).decode()} for file in FILES]
    gemini.enqueue_responses(
        HttpResponse(503),
        ModelTurn(["a"], "CONTINUATION", extra={"continuationToken": "AAAA"}),
        "b",
    )
    message = {"parts": [{"text": LOOKALIKE}, *({"inline_data": blob} for blob in blobs)]}
    await client.post("/", json={"new_message": message, "streaming": streaming})
    assert len(gemini.bodies) == 3
    for body in gemini.bodies:
        text, *parts = body["contents"][0]["parts"]
        assert text == {"text": LOOKALIKE}
        assert [base64.urlsafe_b64decode(part["inlineData"]["data"]) for part in parts] == FILES


@pytest.mark.parametrize("streaming", [False, True])
async def test_files_are_spliced_into_every_attempt(serve, gemini, spliced_bodies, streaming):
    await send_files(await serve(), gemini, streaming=streaming)
    assert len(spliced_bodies) == 3


async def test_files_stay_in_the_json_if_genai_skips_the_middleware(
    serve, gemini, spliced_bodies, monkeypatch
):
    monkeypatch.setattr(clients.FileSplicer, "__call__", lambda self, request, send: send(request))
    await send_files(await serve(), gemini)
    assert not spliced_bodies


async def test_files_stay_in_the_json_with_a_configured_client(serve, gemini, spliced_bodies):
    model = Gemini(client_kwargs={"http_options": {"headers": {"a": "b"}}})
    await send_files(await serve(LlmAgent(name="root", model=model)), gemini)
    assert not spliced_bodies
