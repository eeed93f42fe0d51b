import asyncio
import copy
import gc
import pickle
import weakref
from functools import cached_property

import pytest
from google.adk.agents import LlmAgent
from google.adk.agents.context_cache_config import ContextCacheConfig
from google.adk.apps import App
from google.adk.models import FallbackModel, Gemini, LLMRegistry, LlmRequest
from google.genai import Client, types

from adk_function.testing import ScriptedModel
from tests.adk_function.agents.conversations import CASES
from tests.adk_function.agents.deadlines import expire_deadlines
from tests.adk_function.support.gemini import Disconnect, HttpResponse, ModelTurn, build_tool_call
from tests.adk_function.support.replies import (
    get_outcome,
    get_status_and_code,
    get_text_deltas,
    parse_sse_events,
)
from tests.adk_function.support.stock import run_stock_turns

HI = {"new_message": "hi"}
MODEL = "gemini-3.5-flash"
TWO_ATTEMPTS = types.HttpRetryOptions(attempts=2, initial_delay=0.01, jitter=0)


class OwnClient(Gemini):
    @cached_property
    def api_client(self):
        return Client()


@pytest.mark.parametrize("model", ["", MODEL, Gemini(model=MODEL), OwnClient(model=MODEL)])
async def test_model_call_is_attempted_four_times(serve, gemini, model):
    client = await serve(LlmAgent(name="root", model=model))
    gemini.enqueue_responses(
        HttpResponse(429),
        Disconnect(),
        HttpResponse(500),
        "done",
        *[HttpResponse(429)] * 4,
        "too late",
    )
    assert (await client.post("/", json=HI)).json()["text"] == "done"
    limited = await client.post("/", json=HI)
    assert (get_status_and_code(limited), limited.headers["retry-after"]) == (
        (429, "model_rate_limited"),
        "5",
    )
    assert len(gemini.bodies) == 8


@pytest.mark.parametrize(
    "options",
    [
        {"model": Gemini(model=MODEL, retry_options=TWO_ATTEMPTS)},
        {
            "model": Gemini(
                model=MODEL, client_kwargs={"http_options": {"retry_options": TWO_ATTEMPTS}}
            )
        },
        {"generate_content_config": {"http_options": {"retry_options": TWO_ATTEMPTS}}},
    ],
)
async def test_explicit_retry_options_take_precedence(serve, gemini, options):
    gemini.respond = lambda body: HttpResponse(503)
    response = await (await serve(LlmAgent(name="root", **options))).post("/", json=HI)
    assert (get_status_and_code(response), len(gemini.bodies)) == ((502, "model_failed"), 2)


async def test_stream_without_finish_reason_fails_and_is_not_retried(serve, gemini):
    gemini.enqueue_responses(ModelTurn(["half ", "of it"], finish=None), "again")
    response = await (await serve()).post("/", json={**HI, "streaming": True})
    assert parse_sse_events(response.text)[-1][1]["code"] == "model_failed"
    assert len(gemini.bodies) == 1


async def test_response_without_candidates_fails(serve, gemini):
    gemini.respond = lambda body: HttpResponse(200, {})
    client = await serve()
    for streaming in (False, True):
        response = await client.post("/", json={**HI, "streaming": streaming})
        assert get_status_and_code(response) == (502, "model_failed")


@pytest.mark.parametrize("streaming", [False, True])
async def test_slow_model_call_is_not_retried(serve, gemini, streaming):
    gemini.respond = lambda body: ModelTurn(["late"], delay=60, on_request=expire_deadlines)
    client = await serve()
    problem = (await client.post("/", json={**HI, "streaming": streaming})).json()
    assert (problem["code"], len(gemini.bodies)) == ("deadline_exceeded", 1)


@pytest.mark.parametrize("streaming", [False, True])
async def test_explicit_timeout_retries_a_stalled_call(serve, gemini, streaming):
    gemini.enqueue_responses(ModelTurn(["never"], delay=60), *["done"] * 3)
    root = LlmAgent(name="root", generate_content_config={"http_options": {"timeout": 1000}})
    assert (await (await serve(root)).say("hi", streaming=streaming))["text"] == "done"


async def test_fallback_model_falls_back_without_retries(serve, gemini):
    shared = Gemini(model=MODEL)
    others = [LlmAgent(name="named", model=MODEL), LlmAgent(name="sharing", model=shared)]
    model = FallbackModel(models=[shared, MODEL])
    gemini.respond = lambda body: HttpResponse(503)
    await (await serve(LlmAgent(name="root", model=model, sub_agents=others))).say("hi")
    assert (len(gemini.bodies), LLMRegistry.resolve(MODEL)) == (2, Gemini)


async def test_interactions_api_attempt_count_matches_adk(serve, gemini):
    def build_root():
        return LlmAgent(name="root", model=Gemini(model=MODEL, use_interactions_api=True))

    gemini.respond = lambda body: HttpResponse(429, headers={"retry-after-ms": "1"})
    with pytest.raises(Exception, match="429"):
        await run_stock_turns(build_root(), ["hi"])
    stock_attempt_count = len(gemini.bodies)
    await (await serve(build_root())).say("hi")
    assert len(gemini.bodies) == 2 * stock_attempt_count


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    "failed_response", [HttpResponse(503), ModelTurn(finish="MALFORMED_FUNCTION_CALL")]
)
async def test_retries_create_no_second_context_cache(serve, gemini, failed_response, streaming):
    case = CASES["caching"]
    gemini.enqueue_responses(
        case.script[0], failed_response, failed_response, failed_response, case.script[1]
    )
    client = await serve(case.build())
    for answer in case.answers[:2]:
        assert (await client.say("hi", streaming=streaming))["text"] == answer
    assert sum("ttl" in body for body in gemini.bodies) == 1
    assert all("cachedContent" in body for body in gemini.bodies[-4:])


async def test_cache_config_reaches_other_models_without_a_conversation(serve):
    model = ScriptedModel("done")
    app = App(name="a", root_agent=LlmAgent(name="a"), context_cache_config=ContextCacheConfig())
    await (await serve(app, model=model)).post("/", json=HI)
    assert model.requests[0].cache_config == app.context_cache_config


async def test_callbacks_receive_only_the_last_attempt(serve, gemini):
    seen = []
    root = LlmAgent(
        name="root", after_model_callback=lambda _, reply: seen.append(reply.finish_reason)
    )
    gemini.enqueue_responses(ModelTurn(finish="MALFORMED_FUNCTION_CALL"), "done")
    await (await serve(root)).post("/", json=HI)
    assert seen == ["STOP"]


async def test_malformed_call_is_not_retried_after_text_was_streamed(serve, gemini):
    gemini.enqueue_responses(ModelTurn(["Let me ", "see"], "MALFORMED_FUNCTION_CALL"), "again")
    response = await (await serve()).post("/", json={**HI, "streaming": True})
    assert (get_outcome(response)["code"], len(gemini.bodies)) == ("model_failed", 1)


async def test_registered_gemini_subclass_is_kept_and_retried(serve, gemini):
    class Shouting(Gemini):
        async def generate_content_async(self, llm_request, stream=False):
            async for response in super().generate_content_async(llm_request, stream):
                response.content.parts[0].text = response.content.parts[0].text.upper()
                yield response

    LLMRegistry.register(Shouting)
    root = LlmAgent(name="root", model=MODEL)
    gemini.enqueue_responses(HttpResponse(503), "the answer")
    response = await (await serve(root)).post("/", json={**HI, "streaming": True})
    assert (get_text_deltas(response.text), root.model) == (["THE ", "ANSWER"], MODEL)


async def test_model_call_inside_a_tool_is_not_streamed(serve, gemini):
    async def consult_model() -> dict:
        request = LlmRequest(model=MODEL, contents=[types.UserContent("secret")])
        async for _ in LLMRegistry.new_llm(MODEL).generate_content_async(request, stream=True):
            pass
        return {}

    gemini.enqueue_responses(build_tool_call("consult_model"), "a secret", "done")
    client = await serve(LlmAgent(name="root", tools=[consult_model]))
    assert get_text_deltas((await client.post("/", json={**HI, "streaming": True})).text) == [
        "done"
    ]


@pytest.mark.parametrize("streaming", [False, True])
async def test_pooled_connection_retains_no_session_or_model_request(serve, streaming):
    references = []

    def record_references(callback_context, llm_request):
        references.extend(map(weakref.ref, (callback_context.session, llm_request)))

    client = await serve(LlmAgent(name="root", before_model_callback=record_references))
    await client.post("/", json={**HI, "streaming": streaming})
    await asyncio.sleep(0.05)  # The loop drops its cancelled timers.
    gc.collect()
    assert [reference() for reference in references] == [None, None]


async def test_patched_model_can_be_pickled_and_copied(serve):
    model = Gemini(model=MODEL)
    await (await serve(LlmAgent(name="root", model=model))).say("hi")
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert (isinstance(other, Gemini), other.model) == (True, MODEL)
