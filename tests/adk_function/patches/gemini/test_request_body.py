"""The prebuilt request body must equal the body that the stock genai client sends."""

import asyncio
import copy
from datetime import UTC, datetime
from functools import wraps

import pytest
from google.adk.agents import LlmAgent
from google.adk.models import Gemini, LlmRequest
from google.genai import types
from google.genai.models import AsyncModels, Models
from hypothesis import given, settings
from hypothesis import strategies as st

from adk_function import Settings
from adk_function.context import RequestContext
from adk_function.models.stats import ModelCall
from adk_function.patches.gemini import request_body
from adk_function.patches.gemini.model import patch_gemini_model
from tests.adk_function.support.gemini import HttpResponse, ModelTurn
from tests.adk_function.support.replies import get_outcome

MODEL = "gemini-3.5-flash"

texts, data = st.text(max_size=8), st.binary(max_size=8)
names = st.sampled_from(["a", "snake_case", "camelCase", "_private"])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts
non_json_values = data | st.just(datetime(2030, 1, 2, tzinfo=UTC)) | st.just((1, 2))
values = st.recursive(
    scalars | non_json_values,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner),
)
objects = st.dictionaries(names, values, max_size=2)
mime_types = st.sampled_from(["image/png", "Audio/WAV", "text/csv", "application/zip"])


def make_optional(strategy):
    return st.none() | strategy


def build_part_strategy(**fields):
    return st.builds(types.Part, thought_signature=make_optional(data), **fields)


blobs = st.builds(types.Blob, mime_type=mime_types, data=data, display_name=make_optional(names))
media = st.builds(types.FunctionResponsePart.from_bytes, data=data, mime_type=mime_types)
parts = st.one_of(
    build_part_strategy(text=texts, thought=make_optional(st.booleans())),
    st.builds(types.Part, text=make_optional(texts)),
    build_part_strategy(inline_data=blobs),
    build_part_strategy(
        file_data=st.builds(types.FileData, file_uri=texts, display_name=make_optional(names))
    ),
    build_part_strategy(
        function_call=st.builds(
            types.FunctionCall, id=make_optional(names), name=names, args=make_optional(objects)
        )
    ),
    build_part_strategy(
        function_response=st.builds(
            types.FunctionResponse,
            name=names,
            response=objects,
            parts=make_optional(st.lists(media, max_size=1)),
        )
    ),
    build_part_strategy(executable_code=st.just(types.ExecutableCode(code="1", language="PYTHON"))),
    build_part_strategy(
        code_execution_result=st.just(types.CodeExecutionResult(outcome="OUTCOME_OK"))
    ),
    st.sampled_from(
        [
            types.Part(text="a", video_metadata=types.VideoMetadata(fps=1)),
            types.Part(text="a", part_metadata={"a_b": 1}),
            types.Part(tool_call=types.ToolCall(id="1", args={"a_b": 1})),
            types.Part(function_call=types.FunctionCall(name="a", will_continue=True)),
        ]
    ),
)
contents = st.builds(
    types.Content, role=st.sampled_from(["user", "model"]), parts=st.lists(parts, max_size=2)
)
declarations = st.builds(
    types.FunctionDeclaration,
    name=names,
    description=make_optional(texts),
    parameters_json_schema=make_optional(objects),
    response=make_optional(
        st.just(types.Schema(type="ARRAY", min_items=1, any_of=[{"type": "NULL"}]))
    ),
)
tools = st.builds(types.Tool, function_declarations=st.lists(declarations, max_size=2))
built_in = st.sampled_from(
    [types.Tool(google_search={}), types.Tool(url_context={}), types.Tool(code_execution={})]
)
configs = st.builds(
    types.GenerateContentConfig,
    system_instruction=make_optional(texts),
    temperature=make_optional(st.just(0.5)),
    tools=make_optional(st.lists(tools | built_in, max_size=2)),
    http_options=st.sampled_from([None, None, types.HttpOptions(extra_body={"own": 1})]),
)


@pytest.mark.parametrize("vertex", [False, True])
def test_prebuilt_body_equals_the_stock_client_body(gemini, monkeypatch, vertex):
    monkeypatch.setenv("GOOGLE_GENAI_USE_ENTERPRISE", str(vertex))
    gemini.respond = lambda body: "ok"
    stock, ours, prebuilt_bodies = Gemini(model=MODEL), Gemini(model=MODEL), []
    patch_gemini_model(ours)
    build_config_with_body = request_body.build_config_with_body
    monkeypatch.setattr(
        request_body,
        "build_config_with_body",
        lambda *a: prebuilt_bodies.append(build_config_with_body(*a)) or prebuilt_bodies[-1],
    )

    async def get_sent_body(model, request, stream):
        assert bool(model.api_client.vertexai) is vertex
        request, context = request.model_copy(deep=True), RequestContext(Settings())
        context.stats.model_calls.append(ModelCall(MODEL, config=request.config))
        try:
            with context.set_as_current():
                async for _ in model.generate_content_async(request, stream):
                    pass
        except (TypeError, ValueError) as error:
            return type(error)
        return gemini.bodies.pop()

    @settings(max_examples=300)
    @given(st.lists(contents, max_size=3), configs, st.booleans())
    def check_request(contents, config, stream):
        request = LlmRequest(model=MODEL, contents=contents, config=config)
        assert loop.run(get_sent_body(ours, request, stream)) == loop.run(
            get_sent_body(stock, request, stream)
        )

    with asyncio.Runner() as loop:
        check_request()
    assert len(prebuilt_bodies) > 50


async def test_agent_with_a_model_name_uses_the_prebuilt_body(serve, monkeypatch):
    assert request_body.is_genai_compatible(False)
    seen, serialize_content = [], request_body.serialize_content
    monkeypatch.setattr(
        request_body, "serialize_content", lambda *a: seen.append(a) or serialize_content(*a)
    )
    client = await serve(LlmAgent(name="root", model=MODEL))
    assert (await client.post("/", json={"new_message": "hi"})).json()["text"] == "You said: hi"
    assert len(seen) == 1


async def test_genai_still_continues_a_truncated_response(serve, gemini):
    gemini.enqueue_responses(
        ModelTurn(["one "], "CONTINUATION", extra={"continuationToken": "AAAA"}), "two"
    )
    response = await (await serve()).post("/", json={"new_message": "hi"})
    assert response.json()["text"] == "one two"
    assert gemini.bodies[1] == {**gemini.bodies[0], "continuationToken": "AAAA"}


async def test_client_extra_body_is_kept(serve, gemini):
    model = Gemini(model=MODEL, client_kwargs={"http_options": {"extra_body": {"own": 1}}})
    await (await serve(LlmAgent(name="root", model=model))).post("/", json={"new_message": "hi"})
    assert gemini.bodies[0]["own"] == 1


async def test_interactions_api_does_not_use_the_prebuilt_body(serve, gemini):
    gemini.respond = lambda body: HttpResponse(400)
    model = Gemini(model=MODEL, use_interactions_api=True)
    body = {"new_message": "hi", "history": [{"role": "user", "content": "earlier"}]}
    await (await serve(LlmAgent(name="root", model=model))).post("/", json=body)
    [sent] = gemini.bodies
    assert ("contents" in sent, "earlier" in str(sent["input"])) == (False, True)


@pytest.mark.parametrize("vertex", [False, True])
def test_self_check_sample_uses_the_prebuilt_body_and_passes(vertex):
    sample = request_body.build_sample_request()
    assert request_body.build_config_with_body(sample["contents"], sample["config"])
    assert request_body.is_genai_compatible.__wrapped__(vertex)


async def test_prebuilt_body_is_disabled_when_the_self_check_fails(serve, gemini, monkeypatch):
    monkeypatch.setitem(request_body.PART_FIELDS, "text", "renamed")
    monkeypatch.setattr(
        request_body, "is_genai_compatible", request_body.is_genai_compatible.__wrapped__
    )
    await (await serve()).post("/", json={"new_message": "hi"})
    assert gemini.bodies[0]["contents"][0]["parts"] == [{"text": "hi"}]


@pytest.mark.parametrize("streaming", [False, True])
async def test_genai_does_not_mutate_the_output_schema(serve, gemini, streaming):
    age = {"anyOf": [{"type": "integer"}, {"type": "null"}]}
    schema = {"type": "object", "properties": {"age": age, "name": {"type": "string"}}}
    agent = LlmAgent(name="root", model=MODEL, output_schema=copy.deepcopy(schema))
    gemini.enqueue_responses('{"age": null}')
    body = {"new_message": "hi", "streaming": streaming}
    assert get_outcome(await (await serve(agent)).post("/", json=body))["output"] == {"age": None}
    assert agent.output_schema == schema


def instrument_method(monkeypatch, owner_class, name, keeps_name=True):
    """Wrap a genai method as a tracing library does, and return the list of recorded calls."""
    calls, method = [], getattr(owner_class, name)

    def trace_call(self, **call):
        calls.append(call)
        return method(self, **call)

    monkeypatch.setattr(owner_class, name, wraps(method)(trace_call) if keeps_name else trace_call)
    return calls


@pytest.mark.parametrize("keeps_name", [False, True])
@pytest.mark.parametrize("name", ["generate_content", "generate_content_stream"])
async def test_genai_instrumentation_receives_the_prompt(serve, monkeypatch, name, keeps_name):
    client = await serve(LlmAgent(name="root", model=MODEL, instruction="Be brief."))
    body = {"new_message": "hi", "streaming": name.endswith("stream")}
    await client.post("/", json=body)
    calls = instrument_method(monkeypatch, AsyncModels, name, keeps_name)
    await client.post("/", json=body)
    [call] = calls
    assert call["contents"] == [types.Content(role="user", parts=[types.Part(text="hi")])]
    assert call["config"].system_instruction.startswith("Be brief.")


async def test_genai_instrumentation_does_not_receive_the_self_check(serve, monkeypatch):
    calls = instrument_method(monkeypatch, Models, "generate_content")
    request_body.is_genai_compatible.cache_clear()
    response = await (await serve()).post("/", json={"new_message": "hi"})
    assert (response.status_code, calls) == (200, [])
