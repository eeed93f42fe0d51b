"""The real JavaScript client, and the protocol's own Python models."""

import json
import shutil
from pathlib import Path
from unittest.mock import ANY

import pytest
from ag_ui.core import Event
from google.adk import Agent
from pydantic import TypeAdapter

from adk_function.models.state import HASHES_KEY
from tests.adk_function.agents.worker import RequestState, book_flight, load_file, save_file
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_grounded_turn,
    build_tool_call,
    build_tool_prompt,
)
from tests.adk_function.support.install import run_command
from tests.adk_function.support.processes import SAMPLES
from tests.adk_function.support.replies import get_model_turns, get_status_and_code, require_tool
from tests.adk_function.support.threads import AgUiThread

CLIENT = Path(__file__).parent / "ag_ui_client"
CHECKPOINT_EVENTS = ("REASONING_ENCRYPTED_VALUE", "STATE_SNAPSHOT")
EVENT = TypeAdapter(Event)


def run_client_turns(servers, texts):
    require_tool(shutil.which("node") and (CLIENT / "node_modules").exists(), "@ag-ui/client")
    plan = [
        {"url": f"{server.url}/ag-ui", **(text if isinstance(text, dict) else {"text": text})}
        for server, text in zip(servers, texts, strict=True)
    ]
    return json.loads(run_command("node", "turns.js", json.dumps(plan), cwd=CLIENT))


def build_user_message(content):
    return {"id": "1", "role": "user", "content": content}


def build_run_input(*messages, **fields):
    return {
        "threadId": "t",
        "runId": "r",
        "messages": list(messages) or [build_user_message("hi")],
        **fields,
    }


def parse_events(response):
    """Return the events of `response`, validated against AG-UI's models with no extra fields."""
    found = [
        json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")
    ]
    assert not [event for event in found if EVENT.validate_python(event).model_extra]
    return found


def test_client_continues_a_conversation_across_instances(replicas, gemini):
    first, _, third, again = run_client_turns(
        [*replicas, replicas[1]], [build_tool_prompt("book_flight"), "Thanks.", "Which code?", None]
    )
    assert first["state"].pop(HASHES_KEY).keys() == {"count"}
    assert (first["steps"], first["state"]) == (
        ["book_flight"],
        {"note": "from the client", "count": 1},
    )
    assert third["messages"][-1]["content"] == "You said: Which code?"
    assert "'response': {'code': 'K7Q'}" in str(gemini.bodies[-2])
    assert gemini.bodies[-1] == gemini.bodies[-2]
    for turn in (third, again):
        assert [bool(m.get("encryptedValue")) for m in turn["messages"][1::2]] == [True] * 3


def test_edit_keeps_earlier_turns_and_regenerate_applies_once(replicas, gemini):
    texts = [*[build_tool_prompt("book_flight")] * 5, None, {"text": "Which codes?", "edit": 3}]
    *_, regenerated, edited = run_client_turns([replicas[n % 2] for n in range(7)], texts)
    assert (regenerated["state"]["count"], edited["state"]["count"]) == (5, 3)
    assert str(gemini.bodies[-1]).count("'response': {'code': 'K7Q'}") == 3


def test_stopped_run_keeps_its_side_effects(replicas, gemini, tmp_path):
    gate = tmp_path / "gate"
    gemini.enqueue_responses(
        build_tool_call("book_flight"),
        ModelTurn(["late"], delay=60),
        build_tool_call("refund", path=str(tmp_path / "log"), gate=str(gate)),
        "Done.",
    )
    texts = [{"text": "Book.", "stopAt": 2}, {"text": "Refund.", "stopAt": 1}, "Well?"]
    try:  # The second instance blocks in the refund tool until `gate` exists.
        *_, last = run_client_turns(replicas, texts)
    finally:
        gate.touch()
    assert (last["state"]["count"], last["messages"][-1]["content"]) == (1, "Done.")
    request = gemini.bodies[3]
    assert [text for _, text in get_model_turns(request) if text] == ["Book.", "Refund.", "Well?"]
    assert ("K7Q" in str(request), "outcome is unknown" in str(request)) == (True, True)


@pytest.mark.parametrize("name", ["ag-ui-thread-1", "ag-ui-thread-2"])
async def test_stored_thread_of_each_version_continues(serve, gemini, name):
    """In the sample, the agent books twice and saves a file."""
    sample = json.loads((SAMPLES / f"{name}.json").read_text())
    root = Agent(name="worker", tools=[book_flight, load_file])
    thread = AgUiThread(await serve(root, state=RequestState, conversation_keys=sample["secret"]))
    thread.turns, thread.state = [sample["messages"]], sample["state"]
    for message in (build_tool_prompt("book_flight"), build_tool_prompt("load_file", name="a.txt")):
        reply = await thread.say(message, forwardedProps={"user_id": "ann"})
    assert (thread.state["count"], json.loads(reply["text"])["text"]) == (3, "é" * 600)
    assert str(gemini.bodies[-1]).count("'response': {'code': 'K7Q'}") == 3


def test_client_keeps_side_effects_after_a_failure(replicas, gemini):
    gemini.enqueue_responses(
        ModelTurn(["Wait.", build_tool_call("book_flight"), build_tool_call("book_flight")]),
        HttpResponse(400),
        "It is booked.",
    )
    failed, after = run_client_turns(replicas[:2], ["Book.", "Well?"])
    assert (failed["error"], failed["state"]["count"]) == ("model_failed", 2)
    assert (after["messages"][-1]["content"], "K7Q" in str(gemini.bodies[-1])) == (
        "It is booked.",
        True,
    )


async def test_run_streams_text_steps_state_sources_and_files(serve, gemini, tmp_path):
    client = await serve(
        Agent(name="a", tools=[save_file, book_flight]),
        state=RequestState,
        idempotency_uri=tmp_path.as_uri(),
    )
    gemini.enqueue_responses(
        ModelTurn(["Wait.", build_tool_call("save_file", name="a.txt", text="hi")]),
        build_grounded_turn("the answer", "answer", "atlas"),
    )
    request = build_run_input(state={"note": "a", "temp:token": "hush"})
    found, replayed = [
        parse_events(await client.post("/ag-ui", json=request, headers={"idempotency-key": "k"}))
        for _ in "ab"
    ]
    assert [event["type"].removeprefix("TEXT_MESSAGE_") for event in found] == [
        *(
            "RUN_STARTED",
            "START",
            "CONTENT",
            "STEP_STARTED",
            *CHECKPOINT_EVENTS,
            "STEP_FINISHED",
            *CHECKPOINT_EVENTS,
        ),
        *(
            "END",
            "START",
            "CONTENT",
            "CONTENT",
            "END",
            CHECKPOINT_EVENTS[0],
            *CHECKPOINT_EVENTS,
            "RUN_FINISHED",
        ),
    ]
    assert (found[0]["protocolVersion"], found[-3]["encryptedValue"]) == ("1.0", "")
    assert found[-2]["snapshot"] == {"note": "a", "count": 0, HASHES_KEY: {"count": ANY}}
    result = found[-1]["result"]
    assert (result["artifacts"][0]["data"], result["grounding_metadata"]["web_search_queries"]) == (
        "aGk=",
        ["atlas"],
    )
    assert (replayed[2]["delta"], replayed[-2:]) == ("the answer", found[-2:])


async def test_text_turns_after_the_newest_token_are_appended(serve, gemini):
    client = await serve()
    token = parse_events(
        await client.post("/ag-ui", json=build_run_input(build_user_message("one")))
    )[-3]["encryptedValue"]
    messages = [
        build_user_message("one"),
        {"id": "2", "role": "assistant", "content": "edited", "encryptedValue": token},
        build_user_message("two"),
        {"id": "3", "role": "assistant", "content": "half an answer", "encryptedValue": ""},
        {"id": "4", "role": "activity", "activityType": "a", "content": {"a": 1}},
        build_user_message("three"),
    ]
    await client.post("/ag-ui", json=build_run_input(*messages))
    assert [text for _, text in get_model_turns(gemini.bodies[-1])] == [
        "one",
        "You said: one",
        "two",
        "half an answer",
        "three",
    ]


async def test_attachments_and_context_reach_the_model(serve, gemini):
    image = {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}
    request = build_run_input(
        build_user_message([image, {"type": "text", "text": "hi"}]),
        context=[{"description": "Page", "value": "cart"}],
    )
    await (await serve()).post("/ag-ui", json=request)
    context, message = gemini.bodies[0]["contents"]
    assert context["parts"][0]["text"].endswith("Page: cart")
    assert message["parts"] == [
        {"inlineData": {"data": "AAAA", "mime_type": "image/png"}},
        {"text": "hi"},
    ]


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        (
            build_run_input(resume=[{"interruptId": "1", "status": "resolved"}]),
            "continuation_not_supported",
        ),
        (
            build_run_input(
                build_user_message("hi"),
                {"id": "2", "role": "tool", "toolCallId": "1", "content": "a"},
            ),
            "continuation_not_supported",
        ),
        (
            build_run_input(
                {"id": "2", "role": "assistant", "toolCalls": [{"id": "1"}]},
                build_user_message("hi"),
            ),
            "continuation_not_supported",
        ),
        (
            build_run_input(
                {"id": "2", "role": "assistant", "encryptedValue": "forged"},
                build_user_message("hi"),
            ),
            "invalid_conversation",
        ),
        (build_run_input(state={"undeclared": 1}), "invalid_request"),
        (
            build_run_input(
                build_user_message(
                    [{"type": "image", "source": {"type": "url", "value": "gs://a/b.png"}}]
                )
            ),
            "invalid_request",
        ),
    ],
)
async def test_unsupported_request_is_rejected_with_its_error_code(
    serve, gemini, request_, expected
):
    assert (
        get_status_and_code(await (await serve()).post("/ag-ui", json=request_)),
        gemini.bodies,
    ) == (
        (422, expected),
        [],
    )
