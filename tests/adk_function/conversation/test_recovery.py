"""Stop, regenerate, large files and rejected files, at the real size limits."""

import base64
import json
import random

import pytest
from google.adk import Agent, Context
from google.genai import types

from tests.adk_function.conversation.test_size import get_evicted_items, get_images
from tests.adk_function.support.ai_sdk import AiSdkThread
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_error_response,
    build_tool_call,
    build_tool_prompt,
    respond_to_prompt,
)
from tests.adk_function.support.processes import SAMPLES
from tests.adk_function.support.replies import get_model_turns
from tests.adk_function.support.threads import AgUiThread, NativeThread, ResponsesThread

OLD_KEY, NEW_KEY = "old secret " * 4, "new secret " * 4
THREAD_CLASSES = [AgUiThread, ResponsesThread, AiSdkThread]


async def fetch_text(number: int, size: int) -> dict:
    return {"text": f"{number:04}" * (size // 4)}


async def append_row(row: str, tool_context: Context) -> dict:
    ledger = await tool_context.load_artifact("ledger.csv")
    names = await tool_context.list_artifacts()
    text = (ledger.text if ledger else "") + row
    version = await tool_context.save_artifact("ledger.csv", types.Part(text=text))
    return {"length": len(text), "version": version, "names": names}


async def store_rows(number: int, size: int, tool_context: Context) -> dict:
    tool_context.state["rows"] = f"{number:04}" * (size // 4)
    return {"stored": number}


def respond_briefly(body):
    step = respond_to_prompt(body)
    return ModelTurn([step[:80] if isinstance(step, str) else step])


def generate_photo(size, seed=0):
    return "image/png", random.Random(seed).randbytes(size)


def list_results(body):
    parts = (part for content in body["contents"] for part in content["parts"])
    return [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]


@pytest.fixture
def start_client(serve, gemini):
    gemini.respond = respond_briefly
    return lambda *keys, **settings: serve(
        Agent(name="a", tools=[fetch_text, append_row, store_rows]),
        conversation_keys=list(keys) or [OLD_KEY],
        **settings,
    )


@pytest.mark.parametrize("thread_class", THREAD_CLASSES)
@pytest.mark.parametrize(("call_count", "size"), [(60, 8), (20, 10_000)])
async def test_checkpoints_hold_every_call_in_linear_size(
    start_client, gemini, thread_class, call_count, size
):
    thread = thread_class(client := await start_client())
    calls = [build_tool_call("fetch_text", number=n, size=size) for n in range(call_count)]
    streams = []
    client.event_hooks["response"].append(lambda response: record_text(response, streams))
    gemini.enqueue_responses(*calls, "Done.", *calls, "Done.", "Still here.")
    await thread.send_message("Go.")
    thread.truncate(0)
    events = [line for line in streams[0].split("\n") if line.startswith("data: ")]
    answer_index = next(index for index, line in enumerate(events) if "Done." in line)
    await thread.send_message("Go.", stop_after=answer_index)
    assert (await thread.send_message("Go on."))["text"] == "Still here."
    assert list_results(gemini.bodies[-1]) == [await fetch_text(n, size) for n in range(call_count)]
    assert len(streams[0]) < call_count * (35_000 + 15 * size)


async def record_text(response, texts):
    texts.append((await response.aread()).decode())


async def test_large_result_is_omitted_from_a_checkpoint_and_reported(start_client, gemini):
    thread = AgUiThread(await start_client())
    await thread.send_message(
        build_tool_prompt("fetch_text", number=1, size=2_000_000), stop_after=7
    )
    assert get_evicted_items(await thread.send_message("Go on.")) == [("tool_result", "fetch_text")]
    assert "'number': 1" in str(gemini.bodies[-1])
    assert get_evicted_items(await thread.send_message("And?")) == []


async def test_regenerate_and_edit_work_after_the_old_key_is_retired(start_client, gemini):
    thread = AgUiThread(await start_client(OLD_KEY))
    for number in range(3):
        await thread.send_message(build_tool_prompt("fetch_text", number=number, size=2000))
    thread.client = await start_client(NEW_KEY, OLD_KEY)
    await thread.send_message("Rotated.")
    thread.client, expected = await start_client(NEW_KEY), gemini.bodies[-1]
    assert ((await thread.regenerate())["text"], gemini.bodies[-1]) == (
        "You said: Rotated.",
        expected,
    )
    thread.truncate(2)
    assert get_evicted_items(await thread.send_message("Edited.")) == []
    assert list_results(gemini.bodies[-1]) == list_results(expected)[:2]


@pytest.mark.parametrize("thread_class", THREAD_CLASSES)
async def test_large_results_never_block_the_next_request(start_client, gemini, thread_class):
    thread = thread_class(await start_client())
    if thread_class is ResponsesThread:
        thread.stream = False
    for number in range(8):
        reply = await thread.send_message(
            build_tool_prompt("fetch_text", number=number, size=10**6)
        )
        assert "code" not in reply
    assert "code" not in await thread.regenerate()
    assert (await thread.send_message("Hello."))["text"] == "You said: Hello."
    results = list_results(gemini.bodies[-1])
    assert (len(results), sum("text" in result for result in results) >= 5) == (8, True)
    thread.truncate(2)
    assert "code" not in await thread.send_message("Edited.")
    assert len(list_results(gemini.bodies[-1])) == 2


@pytest.mark.parametrize("thread_class", THREAD_CLASSES)
async def test_resent_photos_survive_a_key_rotation_at_no_cost(start_client, gemini, thread_class):
    thread = thread_class(await start_client(OLD_KEY))
    photos = [generate_photo(2_700_000, seed) for seed in range(3)]
    for photo in photos:
        assert get_evicted_items(await thread.send_message("Look.", photo)) == []
    for keys in ((NEW_KEY, OLD_KEY), (NEW_KEY,)):
        thread.client = await start_client(*keys)
        assert get_evicted_items(await thread.send_message("And?")) == []
        assert get_images(gemini.bodies[-1]) == [data for _, data in photos]


async def test_removing_a_photo_after_413_works_and_is_reported_once(start_client, gemini):
    thread = ResponsesThread(await start_client(max_body_bytes=100_000))
    photos = [generate_photo(40_000, seed) for seed in range(2)]
    await thread.send_message("One.", photos[0])
    assert "Remove files" in (await thread.send_message("Two.", photos[1]))["message"]
    del thread.turns[0][0]["content"][0]
    assert get_evicted_items(await thread.regenerate()) == [("file", "image/png")]
    assert get_evicted_items(await thread.send_message("And?")) == []
    assert get_images(gemini.bodies[-1]) == [photos[1][1]]


async def test_previous_response_id_keeps_files_and_developer_messages(start_client, gemini):
    client, (mime_type, data) = await start_client(), generate_photo(5000)
    await (thread := ResponsesThread(client, stream=False)).send_message("Look.", (mime_type, data))
    rule = {"role": "developer", "content": "Be brief."}
    body = {"input": [rule, thread.turns[0][0]], "instructions": "Be a pirate."}
    for later_input in ("Two.", [rule, {"role": "user", "content": "Three."}], "Four."):
        response = (await client.post("/v1/responses", json=body)).json()
        body = {"input": later_input, "previous_response_id": response["id"]}
        await client.post("/v1/responses", json=body)
        request = gemini.bodies[-1]
        assert (str(request).count("Be brief."), "pirate" in str(request)) == (1, False)
        assert get_images(request) == [data]


async def test_small_saved_file_outlasts_large_photos(start_client):
    thread = NativeThread(await start_client())
    await thread.send_message(build_tool_prompt("append_row", row="r" * 2500))
    await thread.send_message("One.", generate_photo(3_200_000, 1))
    reply = await thread.send_message("Two.", generate_photo(3_200_000, 2))
    assert get_evicted_items(reply) == [("file", "image/png")]
    reply = await thread.send_message(build_tool_prompt("append_row", row="r"))
    assert json.loads(reply["text"]) == {"length": 2501, "version": 1, "names": ["ledger.csv"]}


async def test_evicted_artifact_loads_as_a_missing_one(start_client):
    thread = NativeThread(await start_client(max_body_bytes=200_000))
    reply = await thread.send_message(build_tool_prompt("append_row", row="r" * 30_000))
    assert get_evicted_items(reply) == [("file", "ledger.csv")]
    reply = await thread.send_message(build_tool_prompt("append_row", row="r"))
    assert json.loads(reply["text"]) == {"length": 1, "version": 1, "names": []}


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (0, 1, 2, 0)])
async def test_reordered_or_repeated_tokens_lose_no_turn(start_client, gemini, order):
    thread = ResponsesThread(await start_client(), stream=False)
    for text in ("one", "two", "three"):
        await thread.send_message(text)
    tokens = [turn.pop() for turn in thread.turns]
    thread.turns.append([tokens[index] for index in order])
    await thread.send_message("four")
    texts = [text for _, text in get_model_turns(gemini.bodies[-1])[::2]]
    assert texts == ["one", "two", "three", "four"]


async def test_rejected_file_is_named_and_then_evicted(start_client, gemini):
    """This error names no media type, so the file is found by retrying."""
    thread, photo = AgUiThread(await start_client()), generate_photo(2000)
    gemini.respond = lambda body: (
        build_error_response("Unable to process input image.")
        if b"broken" in get_images(body)
        else "Fine."
    )
    await thread.send_message("One.", photo)
    problem = await thread.send_message("Two.", ("image/jpeg", b"broken"))
    assert problem["detail"].startswith("/messages/2: The model rejected the file 'image/jpeg'")
    assert get_evicted_items(await thread.send_message("Three.")) == [("file", "image/jpeg")]
    request_count = len(gemini.bodies)
    assert get_evicted_items(await thread.send_message("Four.")) == []
    assert (len(gemini.bodies) - request_count, get_images(gemini.bodies[-1])) == (1, [photo[1]])


@pytest.mark.parametrize("thread_class", THREAD_CLASSES)
async def test_invalid_file_does_not_block_the_next_message(start_client, thread_class):
    thread = thread_class(await start_client())
    assert (await thread.send_message("One.", ("image/png", b"")))["code"] == "invalid_request"
    reply = await thread.send_message("Two.")
    assert (reply["text"], get_evicted_items(reply)[0][0]) == ("You said: Two.", "file")


async def test_oversized_result_does_not_block_the_next_message(start_client, gemini):
    thread = NativeThread(await start_client())
    too_long = build_error_response("The input token count exceeds the maximum.")
    gemini.respond = lambda body: too_long if len(str(body)) > 50_000 else respond_briefly(body)
    problem = await thread.send_message(build_tool_prompt("fetch_text", number=1, size=60_000))
    assert problem["code"] == "request_too_large"
    reply = await thread.send_message("Hello.")
    assert (reply["text"], get_evicted_items(reply)) == (
        "You said: Hello.",
        [("tool_result", "fetch_text")],
    )


async def test_stored_format_3_tokens_decode_completely(start_client, gemini):
    """The sample has a resent photo, a rejected file, a saved file and a stopped turn."""
    sample = json.loads((SAMPLES / "conversation-3.json").read_text())
    thread = ResponsesThread(await start_client(sample["secret"]))
    thread.turns = [sample["input"]]
    reply = await thread.send_message(build_tool_prompt("append_row", row="c"))
    assert (json.loads(reply["text"])["length"], get_evicted_items(reply)) == (3, [])
    request = gemini.bodies[-1]
    assert get_images(request) == [generate_photo(1200)[1]]
    assert [result.get("version") for result in list_results(request)] == [0, 1, 2]


@pytest.mark.parametrize("thread_class", THREAD_CLASSES)
async def test_shown_images_and_results_never_block_the_next_request(
    start_client, gemini, thread_class
):
    thread = thread_class(await start_client(max_body_bytes=300_000, stream_events=["tools"]))
    for number in range(12):
        data = base64.b64encode(generate_photo(25_000, number)[1]).decode()
        gemini.enqueue_responses(
            build_tool_call("fetch_text", number=number, size=30_000),
            {"inlineData": {"mimeType": "image/png", "data": data}},
        )
        assert "code" not in await thread.send_message("Draw.")


@pytest.mark.parametrize("thread_class", THREAD_CLASSES)
async def test_parallel_calls_share_their_checkpoints(start_client, gemini, thread_class):
    calls = [build_tool_call("fetch_text", number=number, size=4) for number in range(150)]
    gemini.enqueue_responses(ModelTurn(calls), "Done.")
    reply = await thread_class(await start_client()).send_message("Go.")
    assert (reply.get("code"), len(reply["tools_started"])) == (None, 150)


@pytest.mark.parametrize("thread_class", THREAD_CLASSES)
async def test_rewritten_state_does_not_fill_the_stream(start_client, gemini, thread_class):
    calls = [build_tool_call("store_rows", number=number, size=300_000) for number in range(30)]
    gemini.enqueue_responses(*calls, "Done.")
    assert (await thread_class(await start_client()).send_message("Go."))["text"] == "Done."


async def test_state_that_a_checkpoint_omits_is_reported(start_client):
    thread = AgUiThread(await start_client())
    await thread.send_message(
        build_tool_prompt("store_rows", number=1, size=2_000_000), stop_after=7
    )
    [(_, name)] = get_evicted_items(await thread.send_message("Go on."))
    assert name == "the change to the state key rows"


@pytest.mark.parametrize("thread_class", [ResponsesThread, AiSdkThread])
async def test_state_that_would_overfill_the_next_request_is_named(start_client, thread_class):
    thread = thread_class(await start_client(max_body_bytes=500_000))
    for number in range(16):
        prompt = build_tool_prompt("store_rows", number=number, size=30_000)
        if "code" in (reply := await thread.send_message(prompt)):
            break
    assert (reply["code"], "'rows'" in str(reply)) == ("reply_too_large", True)
    assert (await thread.send_message("Hello."))["text"] == "You said: Hello."


@pytest.mark.parametrize("thread_class", THREAD_CLASSES)
async def test_blocked_message_does_not_block_the_next(start_client, gemini, thread_class):
    blocked = HttpResponse(200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})
    gemini.respond = lambda body: blocked if "forbidden" in str(body["contents"]) else "Fine."
    thread = thread_class(await start_client())
    await thread.send_message("Hello.")
    for _ in range(2):
        assert (await thread.send_message("A forbidden text."))["code"] == "content_blocked"
    assert get_evicted_items(await thread.send_message("Sorry.")) == [
        ("turns", "unanswered messages")
    ]
    assert get_evicted_items(await thread.send_message("And?")) == []
    assert [text for _, text in get_model_turns(gemini.bodies[-1])[::2]] == [
        "Hello.",
        "Sorry.",
        "And?",
    ]


async def test_only_the_rejected_files_are_evicted(start_client, gemini):
    error = build_error_response("Unable to process input image.")
    gemini.respond = lambda body: error if {b"a", b"b"} & set(get_images(body)) else "Fine."
    thread = AgUiThread(await start_client())
    for file in (generate_photo(2000), ("image/jpeg", b"a"), ("image/jpeg", b"b")):
        await thread.send_message("Look.", file)
    assert get_evicted_items(await thread.send_message("And?")) == [("file", "image/jpeg")] * 2


async def test_token_that_needs_a_resent_file_is_not_sealed_whole(start_client):
    thread, photo = ResponsesThread(await start_client()), generate_photo(5000)
    assert not (await thread.send_message("Look.", photo))["sealed_whole"]
    del thread.turns[0][0]["content"][0]
    assert get_evicted_items(await thread.send_message("Here it is again.", photo)) == []


async def test_failed_call_with_a_reused_id_is_recorded(serve, gemini):
    async def pay(number: int) -> dict:
        return {"paid": 1 / number}

    calls = [
        {"functionCall": {"id": "call_0", "name": "pay", "args": {"number": n}}} for n in (1, 0)
    ]
    gemini.enqueue_responses(*calls, "Fine.")
    client = await serve(Agent(name="a", tools=[pay]))
    await client.say("Go.")
    await client.say("Well?")
    assert "may have taken effect" in str(gemini.bodies[-1])


async def test_token_items_do_not_count_as_turns(start_client, gemini, monkeypatch):
    monkeypatch.setattr("adk_function.models.request.MAX_TURNS", 3)
    thread = ResponsesThread(await start_client())
    await thread.send_message(build_tool_prompt("fetch_text", number=1, size=4))
    assert (await thread.send_message("Hello."))["text"] == "You said: Hello."


async def test_responses_client_recovers_from_413_as_the_hint_says(start_client, gemini):
    thread = ResponsesThread(await start_client(max_body_bytes=40_000), stream=False)
    while "code" not in (reply := await thread.send_message("Hello.")):
        assert len(thread.turns) < 50
    assert "the id of each item" in reply["message"]
    *answered, last_turn = thread.turns
    thread.turns = [[{**turn[-1], "id": None} for turn in answered], last_turn]
    assert (await thread.regenerate())["sealed_whole"]
    thread.turns = [thread.turns[-1][1:]]
    assert (await thread.send_message("Again."))["text"] == "You said: Again."
