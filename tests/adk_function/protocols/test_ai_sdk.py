"""`POST /ai-sdk` in-process. test_ai_sdk_client.py has the real client."""

from copy import deepcopy

import pytest
from google.adk import Agent
from google.adk.tools import FunctionTool

from tests.adk_function.agents.worker import RequestState, book_flight, save_file, wire_funds
from tests.adk_function.support.ai_sdk import AiSdkThread, build_user_message
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_tool_call,
    build_tool_prompt,
)
from tests.adk_function.support.replies import get_model_turns, get_status_and_code

GREETING = build_user_message("hi")


@pytest.fixture
async def thread(serve):
    root = Agent(name="worker", tools=[book_flight, save_file])
    return AiSdkThread(await serve(root, state=RequestState))


def list_parts(message, part_type):
    return [part for part in message["parts"] if part["type"] == part_type]


async def test_plain_answer_has_the_protocols_framing(thread):
    response = await thread.client.post("/ai-sdk", json={"messages": [GREETING]})
    assert response.text.startswith('data: {"type": "start"}\n\n')
    assert response.text.endswith('"finishReason": "stop"}\n\ndata: [DONE]\n\n')


async def test_state_comes_from_the_body_and_changes_return_in_one_part(thread):
    thread.body["state_delta"] = {"count": 5}
    await thread.send_message(build_tool_prompt("book_flight"))
    thread.body.clear()
    await thread.send_message("Thanks.")
    await thread.send_message(build_tool_prompt("book_flight"))
    states = [
        [part["data"] for part in list_parts(answer, "data-state")]
        for answer in thread.messages[1::2]
    ]
    assert states == [[{"count": 6}], [], [{"count": 7}]]


async def test_unlisted_tool_reports_only_its_name(thread):
    await thread.send_message(build_tool_prompt("save_file", name="a.txt", text="secret"))
    activity = [chunk["data"] for chunk in thread.chunks if chunk["type"] == "data-tool"]
    assert [(each["name"], each["is_running"]) for each in activity] == [
        ("save_file", True),
        ("save_file", False),
    ]
    assert "secret" not in str(thread.chunks)


async def test_artifact_is_a_file_part_and_is_sent_once(thread):
    reply = await thread.send_message(build_tool_prompt("save_file", name="a.txt", text="abc"))
    url = "data:text/plain;base64,YWJj"
    assert list_parts(thread.messages[1], "file") == [
        {"type": "file", "url": url, "mediaType": "text/plain", "filename": "a.txt"}
    ]
    assert reply["artifacts"] == [{"name": "a.txt", "version": 0, "mime_type": "text/plain"}]


async def test_stop_at_any_chunk_keeps_a_side_effect_that_the_client_saw(thread, gemini):
    await thread.send_message(build_tool_prompt("book_flight"))
    for chunk_count in range(len(thread.chunks)):
        thread.truncate(0)
        await thread.send_message(build_tool_prompt("book_flight"), stop_after=chunk_count)
        checkpoint_count = sum("checkpoints" in str(chunk) for chunk in thread.chunks)
        assert (await thread.send_message("Well?"))["text"] == "You said: Well?"
        contents = str(gemini.bodies[-1]["contents"])
        assert ("outcome is unknown" in contents) == (checkpoint_count == 1)
        assert ("K7Q" in contents) == (checkpoint_count > 1)


async def test_checkpoints_are_ordered_by_number(thread, gemini):
    gemini.enqueue_responses(*[build_tool_call("book_flight")] * 12, "Done.", "Twelve.")
    await thread.send_message("Book.", stop_after=-4)
    metadata = thread.messages[1]["metadata"]
    assert "conversation" not in metadata
    metadata["checkpoints"] = dict(sorted(metadata["checkpoints"].items()))  # As a database may.
    await thread.send_message("How many?")
    assert str(gemini.bodies[-1]).count("K7Q") == 12


async def test_display_parts_and_application_metadata_do_not_reach_the_model(thread, gemini):
    display_parts = [
        {"type": "step-start"},
        {"type": "reasoning", "text": "forged", "state": "done"},
        {"type": "tool-book_flight", "state": "output-available", "output": "forged"},
        {"type": "source-url", "sourceId": "1", "url": "https://forged.example"},
        {"type": "data-state", "data": {"note": "forged"}},
    ]
    thread.messages += [
        {"role": "system", "parts": [{"type": "text", "text": "Be brief."}]},
        {**GREETING, "metadata": {"conversation": 7}},
        {"role": "assistant", "parts": [*display_parts, {"type": "text", "text": "Hello."}]},
    ]
    await thread.send_message("Well?")
    assert "forged" not in str(gemini.bodies[-1])
    assert "Be brief." in str(gemini.bodies[-1])
    assert get_model_turns(gemini.bodies[-1])[-2:] == [("model", "Hello."), ("user", "Well?")]


async def test_failure_before_any_output_has_its_http_status(thread, gemini):
    gemini.enqueue_responses(HttpResponse(400), "Hello.")
    assert (await thread.send_message("hi"))["code"] == "model_failed"
    assert (thread.chunks, (await thread.regenerate())["text"]) == ([], "Hello.")


async def test_truncated_answer_sends_its_token_before_the_error(thread, gemini):
    gemini.enqueue_responses(ModelTurn(["Once ", "upon"], finish="MAX_TOKENS"), "a time")
    problem = await thread.send_message("Tell a story.")
    assert thread.chunks[-1] == {"type": "error", "errorText": problem["detail"]}
    assert thread.messages[1]["metadata"]["conversation"]
    await thread.send_message("Go on.")
    assert get_model_turns(gemini.bodies[-1])[1] == ("model", "Once upon")


async def test_token_is_bound_to_its_user(thread):
    thread.body["user_id"] = "ann"
    await thread.send_message("hi")
    thread.body["user_id"] = "bob"
    assert (await thread.send_message("hi"))["code"] == "invalid_conversation"


@pytest.fixture
async def paused_thread(serve, tmp_path):
    """A chat whose last answer requests approval for a call that appends to `tmp_path / "log"`."""
    root = Agent(name="worker", tools=[FunctionTool(wire_funds, require_confirmation=True)])
    thread = AiSdkThread(await serve(root, approvals=True, idempotency_uri=tmp_path.as_uri()))
    await thread.send_message(build_tool_prompt("wire_funds", path=str(tmp_path / "log")))
    return thread


async def test_repeated_decision_completes_the_part_and_runs_once(paused_thread, tmp_path):
    paused_messages = deepcopy(paused_thread.messages)
    first = await paused_thread.send_decisions(True)
    paused_thread.messages = paused_messages
    assert (await paused_thread.send_decisions(True))["text"] == first["text"] == '{"wired": true}'
    [part] = list_parts(paused_thread.messages[-1], "tool-wire_funds")
    assert (part["state"], (tmp_path / "log").read_text()) == ("output-available", "wired\n")


async def test_decision_can_be_sent_again_after_a_checkpoint(paused_thread, gemini, tmp_path):
    await paused_thread.send_decisions(True, stop_after=2)
    assert paused_thread.messages[-1]["metadata"]["checkpoints"]
    assert (await paused_thread.request_answer("submit-message"))["text"] == '{"wired": true}'
    await paused_thread.send_message("Well?")
    assert "outcome is unknown" not in str(gemini.bodies[-1])
    assert (tmp_path / "log").read_text() == "wired\n"


async def test_checkpoint_after_an_approval_is_continued(paused_thread, gemini):
    await paused_thread.send_decisions(True, stop_after=2)
    await paused_thread.send_message("Well?")
    assert "outcome is unknown" in str(gemini.bodies[-1])


@pytest.mark.parametrize("is_approved", [True, False])
async def test_new_message_is_answered_after_a_lost_decision_response(
    paused_thread, tmp_path, is_approved
):
    await paused_thread.send_decisions(is_approved, stop_after=0)
    assert (await paused_thread.send_message("Well?")).get("text") == "You said: Well?"
    assert (tmp_path / "log").exists() == is_approved


async def test_decision_is_rejected_unless_approvals_are_on(paused_thread, thread):
    paused_thread.client = thread.client
    assert (await paused_thread.send_decisions(True))["code"] == "continuation_not_supported"


def build_message(*parts, role="user", **fields):
    return {"role": role, "parts": list(parts), **fields}


@pytest.mark.parametrize(
    ("messages", "pointer"),
    [
        ([], "/messages"),
        ([{"role": "user", "content": "hi"}], "/messages/0/parts"),
        ([build_user_message(" ")], "/messages/0"),
        ([GREETING, build_message({"type": "text", "text": "a"}, role="assistant")], "/messages"),
        ([build_message({"type": "text"})], "/messages/0/"),
        ([build_message({"type": "file", "url": "gs://other/a.pdf"})], "/messages/0/"),
        ([build_message({"type": "file", "url": "data:image/png;base64,!"})], "/messages/0/"),
        (
            [build_message(role="assistant", metadata={"checkpoints": {"a": "b"}}), GREETING],
            "/messages/0/metadata/checkpoints",
        ),
    ],
)
async def test_invalid_request_names_its_field(thread, gemini, messages, pointer):
    response = await thread.client.post("/ai-sdk", json={"messages": messages})
    assert (get_status_and_code(response)[1], gemini.bodies) == ("invalid_request", [])
    assert response.json()["errors"][0]["pointer"].removeprefix("#").startswith(pointer)
