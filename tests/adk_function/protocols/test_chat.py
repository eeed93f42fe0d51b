"""The real OpenAI SDK, at its default retry settings."""

import openai
import pytest
from google.adk.agents import Context, LlmAgent, LoopAgent
from pydantic import BaseModel

from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_grounded_turn,
    build_tool_call,
    build_tool_prompt,
)
from tests.adk_function.support.replies import get_model_turns

HI = [{"role": "user", "content": "hi"}]
TOOLS = [{"type": "function", "function": {"name": "f"}}]
TOOL_CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}


def build_user_messages(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.fixture(scope="module")
def sdk(worker):
    with openai.OpenAI(base_url=f"{worker.url}/v1", api_key="identity-token") as client:
        yield client


@pytest.fixture
def create_completion(sdk):
    return lambda messages=HI, **fields: sdk.chat.completions.create(
        model="any", messages=messages, **fields
    )


def test_history_and_system_message_reach_the_model(create_completion, sdk, gemini):
    messages = [{"role": "system", "content": "Talk like a pirate."}]
    for text in ("one", "two", "three"):
        messages.append({"role": "user", "content": text})
        completion = create_completion(
            messages, temperature=2, max_tokens=1, tools=TOOLS, n=1, stop=None
        )
        messages.append(completion.choices[0].message)
    assert (messages[-1].content, completion.usage.total_tokens) == ("You said: three", 12)
    (role, context), *rest = get_model_turns(gemini.bodies[-1])
    assert (role, context.endswith("Talk like a pirate.")) == ("user", True)
    assert [text for _, text in rest] == ["one", "You said: one", "two", "You said: two", "three"]
    assert "pirate" not in str(gemini.bodies[-1]["systemInstruction"])
    assert gemini.bodies[-1]["generationConfig"] == {}
    assert [model.id for model in sdk.models.list()] == ["worker"]


def test_media_parts_become_inline_data(create_completion, gemini):
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"},
    }
    audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    file = {"type": "file", "file": {"file_data": "AAAA", "filename": "a.PDF"}}
    create_completion(build_user_messages(image, audio, file, {"type": "text", "text": "hi"}))
    *media, text = gemini.bodies[0]["contents"][0]["parts"]
    kinds = ["image/png", "audio/wav", "application/pdf"]
    assert [part["inlineData"] for part in media] == [
        {"data": "AAAA", "mime_type": k} for k in kinds
    ]
    assert text == {"text": "hi"}


def test_images_and_other_media_are_returned_separately(create_completion, gemini):
    kinds = ("image/png", "audio/wav")
    gemini.enqueue_responses(
        ModelTurn([{"inlineData": {"mimeType": kind, "data": "AAAA"}} for kind in kinds])
    )
    message = create_completion().choices[0].message
    assert [i["image_url"]["url"] for i in message.images] == ["data:image/png;base64,AAAA"]
    assert [f["file"]["file_data"] for f in message.files] == ["data:audio/wav;base64,AAAA"]


def test_usage_has_token_details_in_completions_and_errors(create_completion, gemini):
    tokens = {"promptTokenCount": 10, "cachedContentTokenCount": 4, "thoughtsTokenCount": 3}
    token_counts = {**tokens, "totalTokenCount": 15}
    gemini.enqueue_responses(
        ModelTurn(["hi"], usage=token_counts), ModelTurn([], "SAFETY", usage=token_counts)
    )
    usage = create_completion().usage
    assert usage.prompt_tokens_details.cached_tokens == 4
    assert (usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens) == (5, 3)
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        create_completion()
    assert raised.value.body["usage"] == usage.model_dump(exclude_unset=True)


def test_stream_has_chunks_finish_reason_and_usage(create_completion, gemini):
    gemini.enqueue_responses(
        ModelTurn(["Wait.", build_tool_call("write_log", text="a")]), "the answer"
    )
    *chunks, last = create_completion(stream=True, stream_options={"include_usage": True})
    choices = [chunk.choices[0] for chunk in chunks]
    assert [c.delta.content for c in choices] == ["Wait.", "\n\nthe ", "answer", None]
    assert [c.finish_reason for c in choices] == [None, None, None, "stop"]
    assert (choices[0].delta.role, last.choices, last.usage.total_tokens) == ("assistant", [], 24)


async def test_async_stream_helper_returns_the_final_completion(worker):
    async with (
        openai.AsyncOpenAI(base_url=f"{worker.url}/v1", api_key="token") as client,
        client.chat.completions.stream(model="any", messages=HI) as stream,
    ):
        assert (await stream.get_final_completion()).choices[0].message.content == "You said: hi"


def test_failure_mid_stream_raises_in_the_sdk(create_completion, gemini):
    gemini.enqueue_responses(ModelTurn(["the ", "answer"], drop_after=1))
    stream = create_completion(stream=True)
    with pytest.raises(openai.APIError) as raised:
        list(stream)
    assert raised.value.code == "model_failed"


def test_sdk_retries_a_failure_before_any_side_effect(create_completion, gemini):
    gemini.enqueue_responses(*[HttpResponse(503)] * 4, "done")
    assert create_completion().choices[0].message.content == "done"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": TOOLS, "tool_choice": TOOLS[0]}, "tool_choice"),
        ({"extra_body": {"conversation": "new"}}, "conversation"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"n": 2}, "n"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"messages": [*HI, {"role": "assistant", "content": "Sure,"}]}, "messages"),
        ({"messages": build_user_messages({"type": "text", "text": " "})}, "messages.0"),
        (
            {
                "messages": build_user_messages(
                    {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a"}}
                )
            },
            "messages.0.content.0",
        ),
        ({"extra_body": {"state_delta": {"undeclared": 1}}}, "state_delta.undeclared"),
    ],
)
def test_unsupported_parameter_is_rejected_with_its_name(create_completion, gemini, fields, param):
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        create_completion(**fields)
    assert (raised.value.code, raised.value.param, gemini.bodies) == ("invalid_request", param, [])


@pytest.mark.parametrize(
    "message",
    [{"role": "assistant", "tool_calls": [TOOL_CALL]}, {"role": "tool", "content": "1"}],
)
def test_tool_messages_are_rejected_as_a_continuation(create_completion, message):
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        create_completion([*HI, message, *HI])
    assert raised.value.code == "continuation_not_supported"


def build_chat_client(client):
    return openai.AsyncOpenAI(base_url="http://function/v1", api_key="a", http_client=client).chat


async def test_user_state_and_idempotency_match_the_native_route(serve, gemini, tmp_path):
    class State(BaseModel):
        seen: str = ""

    def record_user(tool_context: Context) -> dict:
        tool_context.state["seen"] += tool_context.user_id
        return {}

    root = LlmAgent(name="root", tools=[record_user])
    chat = build_chat_client(await serve(root, state=State, idempotency_uri=tmp_path.as_uri()))
    for _ in range(2):
        completion = await chat.completions.create(
            model="any",
            messages=[{"role": "user", "content": build_tool_prompt("record_user")}],
            user="u-17",
            extra_body={"state_delta": {"seen": "by "}},
            extra_headers={"Idempotency-Key": "k"},
        )
        assert (completion.state_delta, len(gemini.bodies)) == ({"seen": "by u-17"}, 2)


async def test_response_format_must_match_the_output_schema(serve, gemini):
    class Line(BaseModel):
        name: str
        note: str | None = None

    class Basket(BaseModel):
        lines: list[Line]

    gemini.enqueue_responses('{"lines": [{"name": "pen"}]}')
    chat = build_chat_client(await serve(LlmAgent(name="root", output_schema=Basket)))
    completion = await chat.completions.parse(model="any", messages=HI, response_format=Basket)
    assert completion.choices[0].message.parsed == Basket(lines=[Line(name="pen")])
    with pytest.raises(openai.UnprocessableEntityError, match="response_format"):
        await chat.completions.parse(model="any", messages=HI, response_format=Line)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [429, 503])
async def test_litellm_router_does_not_retry_after_a_side_effect(
    worker, gemini, tmp_path, status, stream
):
    import litellm  # Importing it during collection would take seconds in every worker.

    refunds = tmp_path / "refunds"
    gemini.enqueue_responses(
        *[build_tool_call("refund", path=str(refunds)), *[HttpResponse(status)] * 4] * 3
    )
    parameters = {"model": "openai/any", "api_base": f"{worker.url}/v1", "api_key": "token"}
    router = litellm.Router([{"model_name": "agent", "litellm_params": parameters}])
    with pytest.raises(litellm.BadRequestError):
        await router.acompletion("agent", HI, stream=stream)
    assert len(refunds.read_text().split()) == 1


def test_failure_after_side_effect_keeps_its_code_and_disables_retries(
    create_completion, gemini, tmp_path
):
    gemini.enqueue_responses(
        build_tool_call("refund", path=str(tmp_path / "a")), *[HttpResponse(429)] * 4
    )
    with pytest.raises(openai.BadRequestError) as raised:
        create_completion()
    response = raised.value.response
    assert (raised.value.code, response.headers["x-should-retry"]) == (
        "model_rate_limited",
        "false",
    )
    assert "retry-after" not in response.headers
    assert "again" not in response.text


def test_blank_history_turn_is_dropped(create_completion, gemini):
    create_completion(
        [{"role": "user", "content": " "}, {"role": "assistant", "content": None}, *HI]
    )
    assert get_model_turns(gemini.bodies[0]) == [("user", "hi")]


def join_chunks(chunks):
    """Return the joined content of `chunks` and the last choice."""
    choices = [chunk.choices[0] for chunk in chunks]
    return "".join(choice.delta.content or "" for choice in choices), choices[-1]


def test_truncated_answer_has_finish_reason_length(create_completion, gemini):
    gemini.respond = lambda body: ModelTurn(["the ", "answ"], "MAX_TOKENS")
    completion, (streamed, last) = create_completion(), join_chunks(create_completion(stream=True))
    assert completion.choices[0].message.content == streamed == "the answ"
    assert completion.choices[0].finish_reason == last.finish_reason == "length"
    assert completion.usage.total_tokens == 12


def test_citation_indexes_count_characters_of_the_returned_text(create_completion, gemini):
    script = [
        ModelTurn(["Größer…", build_tool_call("write_log", text="a")]),
        build_grounded_turn("東京 🙂 is très big.", "très big", "atlas"),
    ]
    gemini.enqueue_responses(*script * 2)
    message, (streamed, last) = (
        create_completion().choices[0].message,
        join_chunks(create_completion(stream=True)),
    )
    for text, [annotation] in (
        (message.content, message.model_dump()["annotations"]),
        (streamed, last.delta.annotations),
    ):
        cited = annotation["url_citation"]
        assert text[cited["start_index"] : cited["end_index"]] == "très big"
        assert (cited["url"], cited["title"]) == ("https://atlas.example", "atlas")


async def test_citation_indexes_account_for_intermediate_messages(serve, gemini):
    gemini.enqueue_responses(
        *["Größer… très big", build_grounded_turn("東京 🙂 is très big.", "très big", "atlas")] * 2
    )
    root = LoopAgent(name="loop", max_iterations=1, sub_agents=[LlmAgent(name=n) for n in "ab"])
    create = build_chat_client(await serve(root)).completions.create
    message = (await create(model="any", messages=HI)).choices[0].message
    streamed, last = join_chunks(
        [c async for c in await create(model="any", messages=HI, stream=True)]
    )
    assert message.content == streamed == "Größer… très big\n\n東京 🙂 is très big."
    for [annotation] in (message.model_dump()["annotations"], last.delta.annotations):
        cited = annotation["url_citation"]
        assert (cited["start_index"], cited["end_index"]) == (26, 34)


async def test_streamed_json_has_no_code_fence(serve, gemini):
    gemini.enqueue_responses('```json\n{"a": 1}\n```')
    chat = build_chat_client(await serve(LlmAgent(name="root", output_schema={"type": "object"})))
    stream = await chat.completions.create(
        model="any", messages=HI, response_format={"type": "json_object"}, stream=True
    )
    assert join_chunks([chunk async for chunk in stream])[0] == '{"a": 1}'


async def test_citation_indexes_account_for_the_stripped_code_fence(serve, gemini):
    gemini.enqueue_responses(
        build_grounded_turn('```json\n{"city":   "Tōkyō"}\n```', "Tōkyō", "atlas")
    )
    chat = build_chat_client(await serve(LlmAgent(name="root", output_schema={"type": "object"})))
    completion = await chat.completions.create(
        model="any", messages=HI, response_format={"type": "json_object"}
    )
    message = completion.choices[0].message
    cited = message.annotations[0].url_citation
    assert message.content[cited.start_index : cited.end_index] == "Tōkyō"


def build_age_schema(age, kind="object"):
    return {"type": kind, "properties": {"age": age}}


NULLABLE_AGE = build_age_schema({"type": "integer", "nullable": True})
UPPER_CASE_AGE = build_age_schema({"type": "INTEGER", "nullable": True}, "OBJECT")


@pytest.mark.parametrize(
    ("agent_schema", "requested_schema", "status"),
    [
        (NULLABLE_AGE, NULLABLE_AGE, 200),
        (NULLABLE_AGE, build_age_schema({"type": "integer"}), 200),
        (NULLABLE_AGE, build_age_schema({"type": "string", "nullable": True}), 422),
        (UPPER_CASE_AGE, build_age_schema({"type": ["null", "integer"]}), 200),
        (UPPER_CASE_AGE, build_age_schema({"type": "integer"}), 422),
        ({"type": "array", "nullable": True}, None, 422),
    ],
)
async def test_response_format_is_matched_against_a_nullable_schema(
    serve, gemini, agent_schema, requested_schema, status
):
    gemini.enqueue_responses('{"age": 1}')
    response_format = {"type": "json_schema", "json_schema": {"schema": requested_schema}}
    body = {
        "messages": HI,
        "response_format": response_format if requested_schema else {"type": "json_object"},
    }
    client = await serve(LlmAgent(name="root", output_schema=agent_schema))
    assert (await client.post("/v1/chat/completions", json=body)).status_code == status


def test_completion_includes_saved_artifacts(create_completion):
    messages = [
        {"role": "user", "content": build_tool_prompt("save_file", name="a.txt", text="hi")}
    ]
    *_, last = create_completion(messages, stream=True)
    file = {"name": "a.txt", "version": 0, "mime_type": "text/plain", "data": "aGk="}
    assert create_completion(messages).artifacts == last.artifacts == [file]


def test_failure_after_side_effect_does_not_look_like_a_rate_limit_to_litellm(
    sdk, gemini, tmp_path
):
    gemini.enqueue_responses(
        build_tool_call("refund", path=str(tmp_path / "a")), *[HttpResponse(429)] * 4
    )
    with pytest.raises(openai.BadRequestError) as raised:
        sdk.chat.completions.with_raw_response.create(model="any", messages=HI)
    assert "limit" not in raised.value.response.text
