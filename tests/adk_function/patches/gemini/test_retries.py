"""Requested retry delays, reasoning from retried attempts, and a missing context cache."""

import asyncio

import pytest
from google.adk.agents import LlmAgent
from google.adk.models import FallbackModel, Gemini

from adk_function.patches.gemini import retries
from adk_function.runtime.invocation import Invocation
from tests.adk_function.agents.conversations import CASES
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_error_response,
    respond_to_prompt,
)
from tests.adk_function.support.replies import get_status_and_code

MODEL = "gemini-3.5-flash"


def build_header_delay(seconds):
    return HttpResponse(429, headers={"Retry-After": str(seconds)})


def build_retry_info(seconds):
    detail = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{seconds}s"}
    return HttpResponse(429, {"error": {"code": 429, "message": "Quota", "details": [detail]}})


def build_thought(text):
    return {"text": text, "thought": True}


@pytest.fixture
def delays(monkeypatch):
    """The delays between attempts, which are recorded and skipped."""
    delays = []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr(retries.HTTP_RETRIES, "sleep", record_delay)
    return delays


@pytest.fixture
def thoughts(monkeypatch):
    """The arguments of `ModelCall.on_reasoning`."""
    thoughts, start_model_call = asyncio.Queue(), Invocation.start_model_call

    async def set_callback(self, *args, **kwargs):
        await start_model_call(self, *args, **kwargs)
        self.context.stats.model_calls[-1].on_reasoning = thoughts.put

    monkeypatch.setattr(Invocation, "start_model_call", set_callback)
    return thoughts


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("build_response", [build_header_delay, build_retry_info])
async def test_requested_delay_precedes_the_retry(serve, gemini, delays, build_response, streaming):
    gemini.enqueue_responses(build_response(6), "done")
    assert (await (await serve()).say("hi", streaming=streaming))["text"] == "done"
    assert delays == [pytest.approx(6, abs=0.01)]


@pytest.mark.parametrize("build_response", [build_header_delay, build_retry_info])
async def test_delay_past_the_deadline_is_passed_on(serve, gemini, delays, build_response):
    gemini.enqueue_responses(build_response(40), "too late")
    response = await (await serve(deadline_seconds=30)).post("/", json={"new_message": "hi"})
    assert get_status_and_code(response) == (429, "model_rate_limited")
    assert (response.headers["retry-after"], len(gemini.bodies), delays) == ("40", 1, [])


async def test_backoff_doubles(serve, gemini, delays, monkeypatch):
    monkeypatch.setattr(retries.HTTP_RETRIES, "initial_delay", 0.5)
    gemini.enqueue_responses(*[HttpResponse(503)] * 3, "done")
    await (await serve()).say("hi")
    assert delays == pytest.approx([0.5, 1, 2], abs=0.01)


@pytest.mark.parametrize("ending", [{"finish": "MALFORMED_FUNCTION_CALL"}, {"drop_after": 1}])
async def test_call_is_retried_after_its_reasoning_was_sent(serve, gemini, thoughts, ending):
    sessions = []
    root = LlmAgent(
        name="root",
        after_agent_callback=lambda callback_context: sessions.append(
            callback_context.session.model_dump_json()
        ),
    )
    gemini.enqueue_responses(
        ModelTurn([build_thought("discarded"), build_thought("")], **ending),
        ModelTurn([build_thought("kept "), build_thought("twice"), "done"]),
    )
    assert (await (await serve(root)).say("hi", streaming=True))["text"] == "done"
    received = [thoughts.get_nowait() for _ in range(thoughts.qsize())]
    assert "".join(received) == "discardedkept twice"
    assert ("kept twice" in sessions[0], "discarded" in sessions[0]) == (True, False)


async def test_reasoning_is_sent_before_the_next_chunk_arrives(serve, gemini, thoughts):
    gemini.enqueue_responses(ModelTurn([build_thought("first"), "late"], chunk_interval=60))
    request = asyncio.create_task((await serve()).say("hi", streaming=True))
    async with asyncio.timeout(30):
        assert await thoughts.get() == "first"
    request.cancel()


async def test_reasoning_passes_through_a_gemini_subclass(serve, gemini, thoughts):
    class Masking(Gemini):
        async def generate_content_async(self, llm_request, stream=False):
            async for response in super().generate_content_async(llm_request, stream):
                for part in response.content.parts:
                    part.text = part.text.replace("secret", "***")
                yield response

    gemini.enqueue_responses(ModelTurn([build_thought("a secret"), "done"]))
    await (await serve(LlmAgent(name="root", model=Masking()))).say("hi", streaming=True)
    assert (thoughts.get_nowait(), thoughts.empty()) == ("a ***", True)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("build_entry", [str, lambda name: Gemini(model=name)])
async def test_fallback_model_is_retried_without_a_missing_cache(
    serve, gemini, build_entry, streaming
):
    app = CASES["caching"].build()
    app.root_agent.model = FallbackModel(models=[build_entry(MODEL), MODEL])
    client = await serve(app)
    gemini.enqueue_responses(*CASES["caching"].script)
    for _ in range(2):
        await client.say("hi")
    missing = build_error_response("CachedContent not found (or permission denied)", 403)
    gemini.respond = lambda body: missing if "cachedContent" in body else respond_to_prompt(body)
    assert (await client.say("again", streaming=streaming))["text"] == "You said: again"
    assert "cachedContent" in gemini.bodies[-2]
    assert "The handbook." in str(gemini.bodies[-1]["systemInstruction"])
