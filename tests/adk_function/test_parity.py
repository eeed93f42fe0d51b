"""Compares three turns on a stock Runner with the same turns on a new function instance each."""

import json
import re

import pytest
from google.adk.agents import LlmAgent
from google.adk.apps.app import App, EventsCompactionConfig
from google.adk.apps.base_events_summarizer import BaseEventsSummarizer
from google.adk.events import Event, EventActions
from google.adk.events.event_actions import EventCompaction
from google.genai import types

from tests.adk_function.agents.conversations import CASES
from tests.adk_function.support.gemini import build_tool_call
from tests.adk_function.support.replies import get_outcome
from tests.adk_function.support.stock import collect_stock_messages, run_stock_turns

MESSAGES = ["First message.", "Second message.", "Third message."]
CASE_PARAMS = {
    name: pytest.param(name, marks=[pytest.mark.subprocess] if name == "local code" else [])
    for name in CASES
}
TEXT_ONLY = ["workflow with history", "plugins", "static instruction", "search"]


def reset_script(gemini, script):
    """Enqueue `script`, and return and clear the recorded model requests, without random ids."""
    gemini.enqueue_responses(**script) if isinstance(script, dict) else gemini.enqueue_responses(
        *script
    )
    bodies = [
        re.sub(r"adk-cache-\d+", "", json.dumps(body, sort_keys=True)) for body in gemini.bodies
    ]
    gemini.bodies.clear()
    return [json.loads(body) for body in sorted(bodies)]  # Parallel branches come in any order.


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("name", CASE_PARAMS.values())
async def test_conversation_matches_a_stored_session(serve, gemini, name, streaming):
    case = CASES[name]
    reset_script(gemini, case.script)
    stock_output = await run_stock_turns(case.build(), MESSAGES, streaming=streaming)
    expected = reset_script(gemini, case.script)

    conversation = "new"
    for message, answer, stock_text in zip(MESSAGES, case.answers, stock_output, strict=True):
        body = {"new_message": message, "conversation": conversation, "streaming": streaming}
        reply = get_outcome(await (await serve(case.build())).post("/", json=body))
        assert reply.get("text") == answer, reply
        assert reply["output"] or all(line in stock_text for line in answer.split("\n"))
        conversation = reply["conversation"]
    assert reset_script(gemini, []) == expected
    if name == "caching":
        assert any("cachedContent" in body for body in expected)
    if name == "compaction":
        assert "The summary." in str(expected)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("name", CASE_PARAMS.values())
async def test_show_steps_matches_the_stock_messages(serve, gemini, name, streaming):
    case = CASES[name]
    reset_script(gemini, case.script)
    stock_output = await collect_stock_messages(case.build(), MESSAGES, streaming=streaming)
    expected = reset_script(gemini, case.script)

    client = await serve(case.build(), show_steps=True)
    for message, texts in zip(MESSAGES, stock_output, strict=True):
        reply = await client.say(message, streaming=streaming)
        # Parallel branches come in any order.
        assert sorted(entry["text"] for entry in reply.get("messages", ())) == sorted(texts)
    assert reset_script(gemini, []) == expected


class CountingSummarizer(BaseEventsSummarizer):
    """A summarizer that reports the number of events it received, without calling a model."""

    async def maybe_summarize_events(self, *, events):
        summary = EventCompaction(
            start_timestamp=events[0].timestamp,
            end_timestamp=events[-1].timestamp,
            compacted_content=types.ModelContent(f"{len(events)} events."),
        )
        actions = EventActions(compaction=summary)
        return Event(author="user", actions=actions, invocation_id=Event.new_id())


@pytest.mark.parametrize(
    "config",
    [
        {"compaction_interval": 1, "overlap_size": 0},
        {"token_threshold": 1, "event_retention_size": 0},
    ],
    ids=["window", "tokens"],
)
@pytest.mark.parametrize("name", [CASE_PARAMS[name] for name in CASES if name != "compaction"])
async def test_compacted_conversation_matches_a_stored_session(serve, gemini, name, config):
    def build_app():
        root = CASES[name].build()
        app = root if isinstance(root, App) else App(name="agent", root_agent=root)
        app.events_compaction_config = EventsCompactionConfig(
            summarizer=CountingSummarizer(), **config
        )
        return app

    reset_script(gemini, CASES[name].script)
    await run_stock_turns(build_app(), MESSAGES)
    expected = reset_script(gemini, CASES[name].script)
    client = await serve(build_app())
    for message in MESSAGES:
        await client.say(message)
    assert reset_script(gemini, []) == expected


@pytest.mark.parametrize("name", TEXT_ONLY)
async def test_text_history_matches_a_stored_session(serve, gemini, name):
    case = CASES[name]
    reset_script(gemini, case.script)
    await run_stock_turns(case.build(), MESSAGES)
    expected = reset_script(gemini, case.script)

    history = []
    for message in MESSAGES:
        client = await serve(case.build())
        reply = (await client.post("/", json={"new_message": message, "history": history})).json()
        history += [{"role": "user", "content": message}, reply["content"]]
    assert reset_script(gemini, []) == expected


@pytest.mark.parametrize("name", ["caching", "compaction"])
async def test_caching_and_compaction_are_disabled_without_a_conversation(serve, gemini, name):
    history = [{"role": role, "content": "a"} for role in ("user", "model") * 3]
    client = await serve(CASES[name].build())
    gemini.enqueue_responses(*CASES[name].script)
    await client.post("/", json={"new_message": "hi", "history": history})
    assert len(gemini.bodies) == 1


async def test_tool_result_keys_are_serialized_as_in_genai(serve, gemini):
    def count_values():
        return {"by_value": {True: 1, None: 2, 3: 3, 0.5: 4}}

    script = [build_tool_call("count_values"), "Done."]
    reset_script(gemini, script)
    await run_stock_turns(LlmAgent(name="root", tools=[count_values]), ["hi"])
    expected = reset_script(gemini, script)
    await (await serve(LlmAgent(name="root", tools=[count_values]))).post(
        "/", json={"new_message": "hi"}
    )
    assert reset_script(gemini, []) == expected
