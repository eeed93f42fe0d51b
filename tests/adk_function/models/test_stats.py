"""The `usage` field matches the token counts that providers report."""

import pytest
from google.adk import Agent
from google.adk.models import LlmResponse
from google.adk.models.lite_llm import LiteLlm
from google.genai import types

from adk_function.testing import ScriptedModel
from tests.adk_function.support.gemini import HttpResponse, ModelTurn, build_tool_call

EXPECTED = {
    "model_calls": 1,
    "input_tokens": 50,
    "cached_tokens": 40,
    "output_tokens": 1000,
    "thinking_tokens": 900,
    "total_tokens": 1050,
}
FROM_GEMINI = {
    "promptTokenCount": 50,
    "cachedContentTokenCount": 40,
    "candidatesTokenCount": 100,
    "thoughtsTokenCount": 900,
    "totalTokenCount": 1050,
}
FROM_OPENAI = {
    "prompt_tokens": 50,
    "prompt_tokens_details": {"cached_tokens": 40},
    "completion_tokens": 1000,
    "completion_tokens_details": {"reasoning_tokens": 900},
    "total_tokens": 1050,
}


@pytest.mark.parametrize("streaming", [False, True])
async def test_gemini_usage_adds_thinking_tokens_to_output_tokens(serve, gemini, caplog, streaming):
    caplog.set_level("INFO", "adk_function")
    gemini.enqueue_responses(ModelTurn(["one ", "two"], usage=FROM_GEMINI))
    client = await serve(Agent(name="a", model="gemini-3.5-flash"))
    assert (await client.say("hi", streaming=streaming))["usage"] == EXPECTED
    logged = caplog.records[-1].json_fields
    assert logged == {**logged, **EXPECTED, "models": ["gemini-3.5-flash"]}


async def test_litellm_usage_already_includes_thinking_tokens(serve, gemini):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "ok"},
        "finish_reason": "stop",
    }
    completion = {"id": "1", "object": "chat.completion", "created": 0, "model": "any"}
    gemini.enqueue_responses(
        HttpResponse(200, {**completion, "choices": [choice], "usage": FROM_OPENAI})
    )
    client = await serve(
        Agent(name="a", model=LiteLlm("openai/any", api_base=gemini.url, api_key="k"))
    )
    assert (await client.say("hi"))["usage"] == EXPECTED


async def test_stream_with_several_complete_responses_is_counted_once(serve):
    class RepeatingModel(ScriptedModel):
        async def generate_content_async(self, llm_request, stream=False):
            for tokens in (None, FROM_GEMINI, FROM_GEMINI):
                yield LlmResponse(content=types.ModelContent("ok"), usage_metadata=tokens)

    client = await serve(Agent(name="a", model=RepeatingModel()))
    assert (await client.say("hi", streaming=True))["usage"] == EXPECTED


async def test_failure_reports_usage_and_rejected_request_does_not(serve, gemini):
    gemini.enqueue_responses(
        ModelTurn([build_tool_call("look")], usage=FROM_GEMINI), HttpResponse(400)
    )
    client = await serve()
    assert (await client.say("hi"))["usage"] == {**EXPECTED, "model_calls": 2}
    assert "usage" not in await client.say("")


async def test_model_call_limit_defaults_to_adk_max_llm_calls(serve, gemini, monkeypatch):
    monkeypatch.setenv("ADK_MAX_LLM_CALLS", "2")
    gemini.respond = lambda body: build_tool_call("look")
    problem = await (await serve()).say("hi")
    assert (problem["code"], problem["usage"]["model_calls"]) == ("model_call_limit", 2)
