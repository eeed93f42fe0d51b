"""Every token can be continued, and model requests match stock ADK until the first eviction."""

import asyncio
import json
import random
import zlib
from contextlib import suppress

import pytest
from google.adk import Agent, Context
from google.adk.apps.app import App, EventsCompactionConfig
from google.adk.runners import InMemoryRunner
from google.genai import errors, types
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from adk_function import AgentFolder
from adk_function.conversation import state_diff
from adk_function.testing import function_client
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_tool_call,
    build_tool_prompt,
    respond_to_prompt,
)
from tests.adk_function.support.stock import run_stock_turn
from tests.adk_function.support.threads import AgUiThread, NativeThread, build_parts

LIMIT = 40_000
COMPACTION = {
    "none": None,
    "window": {"compaction_interval": 2, "overlap_size": 1},
    "tokens": {"token_threshold": 600, "event_retention_size": 3},
}


def fetch_text(size: int, tool_context: Context) -> dict:
    tool_context.state["log"] = [*tool_context.state.get("log", []), "é" * 300]
    return {"text": str(len(tool_context.state["log"])) * size}


async def draw_chart(size: int, tool_context: Context) -> dict:
    old = await tool_context.load_artifact("draw_chart")
    part = types.Part.from_bytes(data=random.Random(size).randbytes(size), mime_type="image/png")
    version = await tool_context.save_artifact("draw_chart", part)
    return {"version": version, "old": old and old.inline_data and len(old.inline_data.data)}


def refund() -> dict:
    return {"then": "fail"}


def build_app(compaction):
    common = {"instruction": "<{log?}>", "tools": [fetch_text, draw_chart, refund]}
    root = Agent(name="desk", sub_agents=[Agent(name="billing", **common)], **common)
    config = COMPACTION[compaction] and EventsCompactionConfig(**COMPACTION[compaction])
    return App(name="agent", root_agent=root, events_compaction_config=config)


def respond_to_request(body):
    last = json.dumps(body["contents"][-1])
    if "systemInstruction" not in body:
        return f"Summary {zlib.crc32(last.encode())}."
    if '"fail"' in last and "For context" not in last:
        return HttpResponse(400)
    if '"transfer"' in last:
        return build_tool_call(
            "transfer_to_agent", agent_name="desk" if is_billing(body) else "billing"
        )
    step = respond_to_prompt(body)
    usage = {"promptTokenCount": len(json.dumps(body["contents"])) // 4}
    return ModelTurn([step[:60] if isinstance(step, str) else step], usage=usage)


def is_billing(body):
    return 'name is "billing"' in body["systemInstruction"]["parts"][0]["text"]


sizes = st.sampled_from([10, 2000, 2001, 12_000, 50_000])
actions = st.one_of(
    st.tuples(
        st.sampled_from(["hi", "a" * 3000, "transfer", "fail", build_tool_prompt("refund")]),
        st.none(),
    ),
    st.tuples(
        st.builds(build_tool_prompt, st.sampled_from(["fetch_text", "draw_chart"]), size=sizes),
        st.none(),
    ),
    st.tuples(st.just("Look."), sizes.map(lambda size: random.Random(size).randbytes(size))),
    st.integers(1, 3),  # The number of turns to rewind.
)


@pytest.mark.parametrize("thread_class", [NativeThread, AgUiThread])
@pytest.mark.parametrize("compaction", COMPACTION)
def test_random_turns_match_stock_adk_until_eviction(gemini, monkeypatch, thread_class, compaction):
    monkeypatch.setattr("adk_function.conversation.turn.MAX_TOKEN_LENGTH", LIMIT)
    gemini.respond, seen = respond_to_request, set()

    def drain_requests():
        bodies, gemini.bodies = gemini.bodies, []
        return bodies

    async def run_plan(plan):
        turns = []
        async with function_client(AgentFolder(build_app(compaction))) as client:
            thread = thread_class(client)
            for action in [*plan, ("The end.", None)]:
                if isinstance(action, int):
                    if (keep := max(len(turns) - action, 0)) == 0 or thread.tokens[keep - 1]:
                        thread.truncate(keep)
                        del turns[keep:]
                    continue
                outcome, bodies = await thread.say(*action), drain_requests()
                if "conversation" not in outcome:
                    thread.truncate(len(turns))
                assert outcome.get("code") == (
                    "model_failed" if is_failing_message(action[0]) else None
                )
                assert (
                    sum(
                        map(
                            len,
                            thread.tokens[-1:] if thread_class is NativeThread else thread.tokens,
                        )
                    )
                    <= LIMIT
                )
                assert_calls_have_responses(bodies[0])
                if "conversation" in outcome:
                    turns.append((action, bodies, outcome.get("conversation_dropped", [])))
        runner = InMemoryRunner(app=build_app(compaction))
        await runner.session_service.create_session(app_name="agent", user_id="ann", session_id="s")
        for action, bodies, dropped in turns:
            with suppress(errors.ClientError):
                await run_stock_turn(
                    runner, "s", build_parts(*action), streaming=thread_class is AgUiThread
                )
            assert bodies == drain_requests()
            seen.update("summary" for body in bodies if "systemInstruction" not in body)
            if dropped:
                return seen.add("dropped")

    @settings(max_examples=15, phases=[Phase.generate])
    @given(st.lists(actions, min_size=5, max_size=12))
    def check_plan(plan):
        drain_requests()
        loop.run(run_plan(plan))

    with asyncio.Runner() as loop:
        check_plan()
    assert seen == ({"dropped"} if compaction == "none" else {"dropped", "summary"})


def is_failing_message(text):
    return text in {"fail", build_tool_prompt("refund")}


def assert_calls_have_responses(body):
    parts = [part for content in body["contents"] for part in content["parts"]]
    assert sum("functionCall" in p for p in parts) == sum("functionResponse" in p for p in parts)


values = st.recursive(
    st.sampled_from([None, True, 1, 1.0, "", "a", "ab"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyz"), inner),
)


@given(st.fixed_dictionaries({"a": values}), st.fixed_dictionaries({"a": values}))
def test_state_diff_round_trips(old, new):
    change = json.loads(json.dumps(state_diff.compute_change(old, new)))
    assert json.dumps(state_diff.apply_change(old, change)) == json.dumps(new)
