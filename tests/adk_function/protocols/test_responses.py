"""The Responses route, in-process. OpenAI's models validate every response and event."""

import base64

import openai
import pytest
from google.adk.agents import Context, LlmAgent, LoopAgent
from google.genai import types
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from tests.adk_function.agents.worker import RequestState, book_flight, save_file, write_log
from tests.adk_function.support.gemini import (
    ModelTurn,
    build_grounded_turn,
    build_tool_call,
    build_tool_prompt,
)
from tests.adk_function.support.replies import get_model_turns, parse_sse_events

PATH = "/v1/responses"
EVENT = TypeAdapter(ResponseStreamEvent)
STREAMED_AND_UNSTREAMED = pytest.mark.parametrize("stream", [False, True])


def build_user_message(content):
    return {"role": "user", "content": content}


async def create_response(client, input, headers=None, **fields):
    """Post `input`, and return the final response object or its error."""
    sent = await client.post(PATH, json={"input": input, **fields}, headers=headers)
    if not sent.headers["content-type"].startswith("text/event-stream"):
        found = sent.json()
    else:
        stream = [event for _, event in parse_sse_events(sent.text)]
        assert [EVENT.validate_python(e).sequence_number for e in stream] == [*range(len(stream))]
        assert sent.text.endswith("data: [DONE]\n\n")
        found = stream[-2 if stream[-1]["type"] == "response.failed" else -1]
        found = found.get("response", found)
        if not found["error"]:
            assert "".join(event.get("delta", "") for event in stream) == get_output_text(found)
    if not found["error"]:
        Response.model_validate(found)
    return found["error"] or found


def get_output_text(response):
    return response["output"][0]["content"][0]["text"]


def get_prompt_texts(gemini):
    return [turn_text for _, turn_text in get_model_turns(gemini.bodies[-1])]


async def test_stream_events_arrive_in_the_documented_order(serve, gemini):
    gemini.enqueue_responses(
        ModelTurn(["Wait.", build_tool_call("write_log", text="a")]),
        build_grounded_turn("the answer", "answer", "atlas"),
    )
    client = await serve(LlmAgent(name="a", tools=[write_log]))
    stream = parse_sse_events((await client.post(PATH, json={"input": "hi", "stream": True})).text)
    assert [name.removeprefix("response.") for name, _ in stream] == [
        *("created", "output_item.added", "content_part.added", *["output_text.delta"] * 3),
        *("output_text.annotation.added", "output_text.done", "content_part.done"),
        *("output_item.done", "output_item.added", "output_item.done", "completed"),
    ]
    first, last = stream[0][1]["response"], stream[-1][1]["response"]
    assert (first["id"], get_output_text(last)) == (last["id"], "Wait.\n\nthe answer")


async def test_incremental_token_holds_only_its_turn(serve):
    client, items, sizes = await serve(), [], []
    for _ in range(6):
        response = await create_response(client, items := [*items, build_user_message("hi")])
        items += response["output"]
        sizes.append((len(str(response)), response["sealed_whole"]))
    assert [is_snapshot for _, is_snapshot in sizes] == [True, *[False] * 5]
    assert sizes[-1][0] < sizes[1][0] * 1.1


async def test_instructions_apply_only_to_their_own_request(serve, gemini):
    client = await serve()
    history = [
        build_user_message("one"),
        {"role": "assistant", "content": "two"},
        build_user_message("three"),
    ]
    first = await create_response(client, history, instructions="Be a pirate.")
    assert get_prompt_texts(gemini)[0].endswith("Be a pirate.")
    assert "pirate" not in str(gemini.bodies[-1]["systemInstruction"])
    rule = {"role": "developer", "content": "Be brief."}
    await create_response(client, [rule, *history, *first["output"], build_user_message("four")])
    *earlier, context, message = get_prompt_texts(gemini)
    assert (earlier, message) == (["one", "two", "three", "You said: three"], "four")
    assert context.endswith("Be brief.")


@pytest.mark.parametrize(
    "echo",
    [
        lambda message, item: [{"id": message["id"]}, {"id": item["id"], "type": None}],
        lambda message, item: [message, {**item, "id": None}],
        lambda message, item: [message, {**item, "encrypted_content": None}],
        lambda message, item: [item, message],
        lambda message, item: [item],
    ],
)
async def test_echoed_turn_is_applied_once_in_any_item_form(serve, gemini, echo):
    client = await serve(LlmAgent(name="a", tools=[book_flight]), state=RequestState)
    first = await create_response(client, build_tool_prompt("book_flight"))
    second = await create_response(
        client,
        [
            build_user_message("gone"),
            *echo(*first["output"]),
            build_user_message(build_tool_prompt("book_flight")),
        ],
    )
    assert second["state_delta"] == {"count": 2}
    assert get_prompt_texts(gemini) == [
        build_tool_prompt("book_flight"),
        "",
        "",
        '{"code": "K7Q"}',
        build_tool_prompt("book_flight"),
        "",
        "",
    ]


async def test_invalid_conversation_items_are_rejected_with_advice(serve, gemini):
    client = await serve()
    first = await create_response(client, "one")
    second = await create_response(client, [*first["output"], build_user_message("two")])
    streamed = await create_response(client, "one", stream=True)
    unstored = await create_response(client, "one", store=False)
    reference = {"type": "item_reference", "id": second["output"][0]["id"]}
    foreign = {"type": "reasoning", "id": "rs_1", "encrypted_content": "gAAAA", "summary": []}
    calls = len(gemini.bodies)
    for items, fields, advice in [
        ([], {"previous_response_id": second["id"]}, "all output items"),
        ([], {"previous_response_id": streamed["id"]}, "all output items"),
        ([], {"previous_response_id": unstored["id"]}, "all output items"),
        ([], {"previous_response_id": first["id"][:-5]}, "damaged"),
        ([], {"previous_response_id": first["id"], "user": "other"}, "same user"),
        (first["output"], {"previous_response_id": first["id"]}, "Leave this field out"),
        (
            [*first["output"], build_user_message("two"), {**reference, "id": "msg_1"}],
            {},
            "/input/3: This item holds no",
        ),
        ([foreign], {}, "/input/0: This item holds no"),
        (second["output"], {}, "earlier answer is missing"),
    ]:
        error = await create_response(client, [*items, build_user_message("hi")], **fields)
        assert (error["code"], advice in error["message"]) == ("invalid_conversation", True), advice
    assert len(gemini.bodies) == calls


def build_file_input(**fields):
    return [build_user_message([{"type": "input_file", **fields}])]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": {"type": "function", "name": "f"}}, "tool_choice"),
        ({"tool_choice": {"type": "allowed_tools", "mode": "required"}}, "tool_choice"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"text": {"format": {"type": "json_object"}}}, "text.format"),
        ({"input": " "}, "input.0"),
        ({"input": [build_user_message("hi"), {"role": "assistant", "content": "Sure,"}]}, "input"),
        ({"input": build_file_input(file_id="file-1")}, "input.0.content.0"),
        ({"input": build_file_input(file_url="http://127.0.0.1:9/a.pdf")}, "input.0.content.0"),
        ({"state_delta": {"undeclared": 1}}, "state_delta.undeclared"),
    ],
)
async def test_unsupported_parameter_is_rejected_with_its_name(serve, gemini, fields, param):
    error = await create_response(await serve(), **{"input": "hi", **fields})
    assert (error["code"], error["param"], gemini.bodies) == ("invalid_request", param, [])


@pytest.mark.parametrize("kind", ["function_call", "function_call_output", "mcp_approval_response"])
async def test_tool_items_are_rejected_as_a_continuation(serve, kind):
    error = await create_response(
        await serve(), [{"type": kind, "call_id": "1"}, build_user_message("hi")]
    )
    assert error["code"] == "continuation_not_supported"


async def test_missing_key_and_oversized_body_return_actionable_errors(serve):
    client = await serve(conversation_keys=[], max_body_bytes=100)
    assert (await create_response(client, "hi"))["code"] == "conversation_not_configured"
    assert (
        "before the last reasoning item" in (await create_response(client, "hi" * 100))["message"]
    )


@STREAMED_AND_UNSTREAMED
async def test_files_are_accepted_and_returned(serve, gemini, stream):
    media = [{"inlineData": {"mimeType": k, "data": "AAAA"}} for k in ("image/png", "audio/wav")]
    gemini.enqueue_responses(
        build_tool_call("save_file", name="a.txt", text="hi"), ModelTurn(media)
    )
    parts = [
        {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"},
        {"type": "input_file", "file_data": "AAAA", "filename": "a.pdf"},
        {"type": "input_file", "file_url": "gs://docs/b.pdf"},
    ]
    client = await serve(LlmAgent(name="a", tools=[save_file]), file_uri_prefixes="gs://docs")
    response = await create_response(client, [build_user_message(parts)], stream=stream)
    assert gemini.bodies[0]["contents"][0]["parts"] == [
        {"inlineData": {"data": "AAAA", "mime_type": "image/png"}},
        {"inlineData": {"data": "AAAA", "mime_type": "application/pdf"}},
        {"fileData": {"file_uri": "gs://docs/b.pdf", "mime_type": "application/pdf"}},
    ]
    assert get_output_text(response) == "[image/png]\n\n[audio/wav]"
    assert response["images"][0]["image_url"]["url"] == "data:image/png;base64,AAAA"
    assert response["files"][0]["file"]["file_data"] == "data:audio/wav;base64,AAAA"
    assert response["artifacts"][0]["data"] == "aGk="


async def test_token_that_lost_its_resent_file_reports_the_eviction(serve, gemini):
    data = base64.b64encode(bytes(2_000_000)).decode()
    client, items = await serve(), build_file_input(file_data=data, filename="a.pdf")
    response = await create_response(client, items, stream=True)
    assert ("conversation_dropped" in response, len(str(response)) < 10_000) == (False, True)
    response = await create_response(client, [*response["output"], build_user_message("hi")])
    assert response["conversation_dropped"] == [{"kind": "file", "name": "a.pdf", "bytes": 2000000}]


async def test_reference_without_its_token_is_answered_and_reported(serve, gemini, caplog):
    client = await serve()
    reference = {"id": (await create_response(client, "one"))["output"][0]["id"]}
    items = [build_user_message("one"), reference, build_user_message("two")]
    [eviction] = (await create_response(client, items))["conversation_dropped"]
    assert (reference["id"] in eviction["name"], get_prompt_texts(gemini)) == (True, ["one", "two"])
    assert "reasoning items" in caplog.text


async def test_safety_identifier_is_the_user_id(serve):
    client = await serve()
    items = [*(await create_response(client, "one", safety_identifier="ann"))["output"]]
    items.append(build_user_message("two"))
    assert "code" not in await create_response(client, items, user="ann")
    error = await create_response(client, items, safety_identifier="bob")
    assert error["code"] == "invalid_conversation"


async def test_call_of_another_agent_is_context_and_a_call_of_our_tool_is_rejected(serve, gemini):
    def build_items(name):
        call = {"type": "function_call", "call_id": "1", "name": name, "arguments": "{}"}
        output = {"type": "function_call_output", "call_id": "1", "output": "handed over"}
        return [build_user_message("hi"), {"type": "reasoning", "id": "rs_1"}, call, output]

    client = await serve(LlmAgent(name="a", tools=[book_flight]))
    response = await create_response(client, build_items("transfer_to_support"))
    assert get_output_text(response) == "You said: hi"
    assert "transfer_to_support returned: handed over" in get_prompt_texts(gemini)[1]
    assert "functionCall" not in str(gemini.bodies[-1]["contents"])
    for name in ("book_flight", "transfer_to_agent", "adk_request_confirmation"):
        error = await create_response(client, build_items(name))
        assert error["code"] == "continuation_not_supported"


async def test_failed_stream_closes_its_item_and_ends_with_response_failed(serve, gemini):
    def break_down() -> dict:
        raise RuntimeError

    gemini.enqueue_responses(ModelTurn(["Wait.", build_tool_call("break_down")]))
    client = await serve(LlmAgent(name="a", tools=[break_down]))
    stream = parse_sse_events((await client.post(PATH, json={"input": "hi", "stream": True})).text)
    assert [name for name, _ in stream[-2:]] == ["error", "response.failed"]
    done = {e["output_index"]: e["item"] for name, e in stream if name.endswith("output_item.done")}
    assert [done[index] for index in sorted(done)] == stream[-1][1]["response"]["output"]


async def test_replay_reports_the_same_sealed_whole(serve, tmp_path):
    old_key, new_key = "old secret " * 4, "new secret " * 4
    first = await create_response(await serve(conversation_keys=[old_key]), "one")
    client = await serve(conversation_keys=[new_key, old_key], idempotency_uri=tmp_path.as_uri())
    items = [*first["output"], build_user_message("two")]
    responses = [await create_response(client, items, {"idempotency-key": "k"}) for _ in range(2)]
    assert [response["sealed_whole"] for response in responses] == [True, True]


async def test_token_capacity_accounts_for_copies_of_text_and_files(serve, gemini):
    async def draw_image(tool_context: Context) -> dict:
        image = types.Part.from_bytes(data=bytes(900_000), mime_type="image/png")
        return {"version": await tool_context.save_artifact("a.png", image)}

    gemini.enqueue_responses(build_tool_call("draw_image"), "a" * 400_000)
    response = await create_response(
        await serve(LlmAgent(name="a", tools=[draw_image])), "hi", stream=True
    )
    assert [item["name"] for item in response["conversation_dropped"]] == ["a.png"]
    assert (len(get_output_text(response)), response["artifacts"][0]["name"]) == (400_000, "a.png")


@pytest.mark.parametrize(
    "chunks",
    [
        ["a" * 11_000_000],
        ["a" * 4_000_000] * 3,
        ["a" * 1_000_000] * 3,
    ],
)
async def test_oversized_stream_ends_in_a_non_retryable_error(serve, gemini, chunks):
    gemini.enqueue_responses(build_tool_call("book_flight"), ModelTurn(chunks))
    client = await serve(LlmAgent(name="a", tools=[book_flight]), state=RequestState)
    error = await create_response(client, "hi", stream=True)
    assert (error["code"], error["type"]) == ("reply_too_large", "invalid_request_error")


@STREAMED_AND_UNSTREAMED
async def test_citation_indexes_account_for_intermediate_messages(serve, gemini, stream):
    gemini.enqueue_responses(
        "Größer… très big", build_grounded_turn("東京 🙂 is très big.", "très big", "atlas")
    )
    root = LoopAgent(name="loop", max_iterations=1, sub_agents=[LlmAgent(name=n) for n in "ab"])
    response = await create_response(await serve(root), "hi", stream=stream)
    assert get_output_text(response) == "Größer… très big\n\n東京 🙂 is très big."
    indexes = {"start_index": 26, "end_index": 34}
    assert response["output"][0]["content"][0]["annotations"] == [
        {"type": "url_citation", "url": "https://atlas.example", "title": "atlas", **indexes}
    ]


@STREAMED_AND_UNSTREAMED
async def test_truncated_answer_is_incomplete_and_can_be_continued(serve, gemini, stream):
    tokens = {"promptTokenCount": 10, "cachedContentTokenCount": 4, "thoughtsTokenCount": 3}
    gemini.enqueue_responses(
        ModelTurn(["the ", "answ"], "MAX_TOKENS", usage={**tokens, "totalTokenCount": 15}), "er"
    )
    client = await serve()
    response = await create_response(client, "hi", stream=stream)
    assert (response["status"], get_output_text(response)) == ("incomplete", "the answ")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert response["usage"] == {
        "input_tokens": 10,
        "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 0},
        "output_tokens": 5,
        "output_tokens_details": {"reasoning_tokens": 3},
        "total_tokens": 15,
    }
    await create_response(client, [*response["output"], build_user_message("Go on.")])
    assert get_prompt_texts(gemini) == ["hi", "the answ", "Go on."]


async def test_user_state_and_idempotency_match_the_native_route(serve, gemini, tmp_path):
    def record_user(tool_context: Context) -> dict:
        tool_context.state["note"] += tool_context.user_id
        return {}

    root = LlmAgent(name="a", tools=[record_user])
    client = await serve(root, state=RequestState, idempotency_uri=tmp_path.as_uri())
    fields = {"user": "u-17", "state_delta": {"note": "by "}, "headers": {"idempotency-key": "k"}}
    first, again = [
        await create_response(client, build_tool_prompt("record_user"), **fields) for _ in range(2)
    ]
    assert (again["state_delta"], len(gemini.bodies)) == ({"note": "by u-17"}, 2)
    assert (again["id"], again["output"][1]) == (first["id"], first["output"][1])
    changed = await create_response(
        client, build_tool_prompt("record_user"), instructions="Be brief.", **fields
    )
    assert changed["code"] == "idempotency_key_reused"


async def test_text_format_must_match_the_output_schema(serve, gemini):
    class Line(BaseModel):
        name: str

    class Basket(BaseModel):
        lines: list[Line]

    gemini.respond = lambda body: '```json\n{"lines": [{"name": "pen"}]}\n```'
    client = await serve(LlmAgent(name="a", output_schema=Basket))
    sdk = openai.AsyncOpenAI(base_url="http://function/v1", api_key="a", http_client=client)
    request = {"model": "any", "input": "hi", "text_format": Basket}
    async with sdk.responses.stream(**request) as stream:
        for response in (await stream.get_final_response(), await sdk.responses.parse(**request)):
            assert response.output_parsed == Basket(lines=[Line(name="pen")])
    with pytest.raises(openai.UnprocessableEntityError, match="/text/format"):
        await sdk.responses.parse(**{**request, "text_format": Line})


@STREAMED_AND_UNSTREAMED
async def test_sealed_whole_marks_the_snapshot_token_after_a_key_rotation(serve, gemini, stream):
    old_key, new_key = "old secret " * 4, "new secret " * 4
    items, flags = [], []
    for keys in ([old_key], [old_key], [new_key, old_key], [new_key]):
        items.append(build_user_message("hi"))
        response = await create_response(await serve(conversation_keys=keys), items, stream=stream)
        flags.append(response["sealed_whole"])
        items = [*([] if response["sealed_whole"] else items), *response["output"]]
    assert flags == [True, False, True, False]
    assert get_prompt_texts(gemini) == [*["hi", "You said: hi"] * 3, "hi"]
