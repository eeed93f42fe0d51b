"""`POST /ai-sdk` with the client behind `useChat`, against two instances of the real server."""

import base64
import json
import shutil
import threading
from pathlib import Path

import pytest

from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_grounded_turn,
    build_tool_call,
    build_tool_prompt,
)
from tests.adk_function.support.install import run_command
from tests.adk_function.support.replies import get_model_turns, require_tool

CLIENT = Path(__file__).parent / "use_chat_client"
BOOK = build_tool_prompt("book_flight")
IMAGE_BASE64 = base64.b64encode(b"\x89PNG" + b"pixels" * 5000).decode()
IMAGE_PART = {
    "type": "file",
    "mediaType": "image/png",
    "url": f"data:image/png;base64,{IMAGE_BASE64}",
}


@pytest.fixture(scope="module")
def run_turns(start_worker, tmp_path_factory):
    """Runs turns, as turns.js describes them, on alternating instances. A string is a `text`."""
    require_tool(shutil.which("node") and (CLIENT / "node_modules").exists(), "@ai-sdk/react")
    env = {
        "AGENT_STREAM_EVENTS": "reasoning,tools:book_flight,tools:raise_validation_error",
        "AGENT_APPROVALS": "true",
        "AGENT_IDEMPOTENCY_URI": tmp_path_factory.mktemp("store").as_uri(),
    }
    with start_worker(**env) as first, start_worker(**env) as second:

        def run_client(*turns):
            plan = [
                {"url": f"{(first, second)[index % 2].url}/ai-sdk"}
                | (turn if isinstance(turn, dict) else {"text": turn})
                for index, turn in enumerate(turns)
            ]
            results = json.loads(run_command("node", "turns.js", json.dumps(plan), cwd=CLIENT))
            for result in results:
                assert (result["requestCount"], result["clientToolCalls"]) == (1, []), result
            return results

        yield run_client


@pytest.fixture
def resume_event():
    """An event that blocks the model's second chunk until the test ends."""
    yield (event := threading.Event())
    event.set()


def list_parts(result, type_prefix=""):
    """List the parts of the last message whose type starts with `type_prefix`."""
    return [
        part for part in result["messages"][-1]["parts"] if part["type"].startswith(type_prefix)
    ]


def list_tool_states(result):
    return [part["state"] for part in list_parts(result, "tool-")]


def get_text(result):
    return "".join(part["text"] for part in list_parts(result, "text"))


def test_conversation_continues_and_edit_and_regenerate_apply_once(run_turns, gemini):
    first, _, third, regenerated, edited = run_turns(
        BOOK, BOOK, BOOK, {}, {"text": "Which codes?", "edit": 2}
    )
    metadata = first["messages"][1]["metadata"]
    assert (metadata["conversation"][:3], metadata["checkpoints"]) == ("v1.", None)
    assert (first["status"], first["outcome"]["usage"]["model_calls"]) == ("ready", 2)
    for result in (third, regenerated):
        assert [part["data"] for part in list_parts(result, "data-state")] == [{"count": 3}]
    assert (get_text(edited), len(edited["messages"])) == ("You said: Which codes?", 6)
    assert str(gemini.bodies[-1]).count("'response': {'code': 'K7Q'}") == 2


def test_stop_keeps_side_effects_and_partial_text(run_turns, gemini, resume_event):
    gemini.enqueue_responses(
        ModelTurn(["Once upon", " a time"], resume_event=resume_event),
        build_tool_call("book_flight"),
        ModelTurn(["Booked", " it"], resume_event=resume_event),
        "Yes.",
    )
    without_token, with_checkpoints, last = run_turns(
        {"text": "A story.", "stopAt": "Once upon"}, {"text": "Book.", "stopAt": "Booked"}, "Well?"
    )
    assert "metadata" not in without_token["messages"][-1]
    assert with_checkpoints["messages"][-1]["metadata"].keys() == {"checkpoints"}
    texts = [text for _, text in get_model_turns(gemini.bodies[-1]) if text]
    assert (texts, get_text(last)) == (["A story.", "Once upon", "Book.", "Well?"], "Yes.")
    assert "K7Q" in str(gemini.bodies[-1])


def test_user_file_stays_in_the_conversation_but_not_in_its_token(run_turns, gemini):
    first, _ = run_turns({"text": "Look.", "files": [IMAGE_PART]}, "Again.")
    assert len(first["messages"][1]["metadata"]["conversation"]) < len(IMAGE_BASE64) / 10
    file = gemini.bodies[-1]["contents"][0]["parts"][0]["inlineData"]
    assert base64.urlsafe_b64decode(file["data"]) == base64.b64decode(IMAGE_BASE64)


def test_invalid_file_does_not_block_the_next_message(run_turns):
    invalid_file = IMAGE_PART | {"url": "gs://other/a.png"}
    rejected, after = run_turns({"text": "Look.", "files": [invalid_file]}, "Hello.")
    assert json.loads(rejected["error"])["code"] == "invalid_request"
    assert get_text(after) == "You said: Hello."


def test_reasoning_sources_and_image_use_their_own_parts(run_turns, gemini):
    gemini.enqueue_responses(
        ModelTurn([{"text": "Let me ", "thought": True}, {"text": "see.", "thought": True}, "Hi."]),
        build_grounded_turn("It is sunny.", "sunny", "weather"),
        {"inlineData": {"mimeType": "image/png", "data": IMAGE_BASE64}},
        "A cat.",
    )
    reasoned, grounded, drawn, _ = run_turns("Think.", "Weather?", "Draw.", "What is it?")
    assert [(part["type"], part["text"], part["state"]) for part in list_parts(reasoned)] == [
        ("reasoning", "Let me see.", "done"),
        ("text", "Hi.", "done"),
    ]
    sources = [(part["url"], part["title"]) for part in list_parts(grounded, "source-url")]
    assert sources == [("https://weather.example", "weather")]
    assert list_parts(drawn) == [IMAGE_PART]
    assert str(gemini.bodies[-1]).count("inlineData") == 1


def test_parallel_calls_and_a_failed_tool_complete_their_parts(run_turns, gemini):
    gemini.enqueue_responses(
        ModelTurn(["Wait.", build_tool_call("book_flight"), build_tool_call("book_flight")]),
        build_tool_call("raise_validation_error", text="x"),
        "It is booked.",
    )
    failed, after = run_turns("Book.", "Well?")
    assert [(p["type"], p["input"], p.get("output")) for p in list_parts(failed, "tool-")] == [
        *[("tool-book_flight", {}, {"code": "K7Q"})] * 2,
        ("tool-raise_validation_error", {"text": "x"}, None),
    ]
    assert list_tool_states(failed) == ["output-available", "output-available", "output-error"]
    assert (failed["status"], failed["error"]) == ("error", failed["outcome"]["detail"])
    assert "Input should be" not in str(failed)
    assert (get_text(after), str(gemini.bodies[-1]).count("K7Q")) == ("It is booked.", 2)


def test_approvals_extend_one_message_and_run_only_approved_calls(run_turns, gemini, tmp_path):
    paths = [tmp_path / name for name in ("approved", "denied", "later")]
    calls = [build_tool_call("wire_funds", path=str(path)) for path in paths]
    gemini.enqueue_responses(
        build_tool_call("book_flight"), ModelTurn(calls[:2]), calls[2], "Wired.", "Two."
    )
    paused, paused_again, finished, _ = run_turns(
        "Wire.", {"decisions": [True, False]}, {"decisions": [True]}, "How many?"
    )
    assert list_tool_states(paused)[1:] == ["approval-requested"] * 2
    assert [part["input"] for part in list_parts(paused, "tool-wire_funds")] == [
        {"path": str(path)} for path in paths[:2]
    ]
    decided_states = ["output-available", "output-available", "output-denied"]
    assert list_tool_states(paused_again) == [*decided_states, "approval-requested"]
    assert list_tool_states(finished) == [*decided_states, "output-available"]
    assert (get_text(finished), len(finished["messages"])) == ("Wired.", 2)
    assert [path.exists() and path.read_text() for path in paths] == ["wired\n", False, "wired\n"]
    last_request = str(gemini.bodies[-1])
    assert (last_request.count("'wired': True"), "K7Q" in last_request) == (2, True)


def test_new_message_cancels_a_pending_call(run_turns, tmp_path):
    _, after = run_turns(build_tool_prompt("wire_funds", path=str(tmp_path / "log")), "No.")
    assert (get_text(after), (tmp_path / "log").exists()) == ("You said: No.", False)


def test_denial_can_be_sent_again_after_a_model_failure(run_turns, gemini, tmp_path):
    call = build_tool_call("wire_funds", path=str(tmp_path / "log"))
    gemini.enqueue_responses(call, HttpResponse(400), "Not wired.")
    _, failed, retried = run_turns("Wire.", {"decisions": [False]}, {"retry": True})
    assert (failed["status"], list_tool_states(failed)) == ("error", ["approval-responded"])
    assert (get_text(retried), list_tool_states(retried)) == ("Not wired.", ["output-denied"])
