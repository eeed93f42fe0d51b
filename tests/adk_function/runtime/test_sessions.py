import asyncio
import gc
import subprocess
import sys
import uuid
import weakref

import pytest
from google.adk.agents import Context, LlmAgent, SequentialAgent
from google.adk.cli.service_registry import ServiceRegistry
from google.adk.events import Event, EventActions
from google.adk.runners import Runner
from google.adk.sessions.base_session_service import GetSessionConfig
from google.genai import types

from adk_function import NullSessionService, register_null_session_service
from adk_function.testing import ScriptedModel, tool_call
from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.routes import RUN_PATHS, post_turn
from tests.adk_function.support.stock import run_stock_turns

SESSION_OWNER = {"app_name": "app", "user_id": "user"}
service = NullSessionService()


async def run_turn(runner, text="hi", **options):
    message = types.UserContent(text)
    events = runner.run_async(user_id="user", session_id="same", new_message=message, **options)
    return [event async for event in events][-1].content.parts[0].text


def build_runner(agent):
    return Runner(app_name="app", agent=agent, session_service=service)


async def test_create_session_trims_the_id_and_copies_the_state():
    state = {"cart": ["book"]}
    session = await service.create_session(**SESSION_OWNER, session_id=" s1 ", state=state)
    session.state["cart"].append("pen")
    assert (session.id, state) == ("s1", {"cart": ["book"]})
    assert (await service.get_session(**SESSION_OWNER, session_id="s1")).state == {}


@pytest.mark.parametrize("session_id", [None, "", "  "])
async def test_missing_session_id_defaults_to_a_uuid(session_id):
    assert (
        uuid.UUID((await service.create_session(**SESSION_OWNER, session_id=session_id)).id).version
        == 4
    )


async def test_null_session_service_persists_nothing():
    first = await service.get_session(**SESSION_OWNER, session_id=" s ")
    await service.append_event(first, Event(actions=EventActions(state_delta={"user:a": 1})))
    (await service.get_user_state(**SESSION_OWNER))["a"] = 1
    config = GetSessionConfig(num_recent_events=5)
    second = await service.get_session(**SESSION_OWNER, session_id=" s ", config=config)
    await service.delete_session(**SESSION_OWNER, session_id=" s ")
    assert (first.state, len(first.events)) == ({"user:a": 1}, 1)
    assert (second.id, second.state, second.events) == (" s ", {}, [])
    assert (await service.list_sessions(**SESSION_OWNER)).sessions == []
    assert await service.get_user_state(**SESSION_OWNER) == {}


async def test_partial_event_is_not_committed():
    session = await service.create_session(**SESSION_OWNER)
    event = Event(partial=True, actions=EventActions(state_delta={"a": 1}))
    await service.append_event(session, event)
    assert (session.events, session.state) == ([], {})


async def test_state_works_within_an_invocation_and_is_then_released():
    references = []

    def write_state(tool_context: Context) -> dict:
        tool_context.state.update({"app:a": "A", "user:b": "B", "temp:c": "C"})
        references.extend(map(weakref.ref, [tool_context.session, *tool_context.session.events]))
        return {}

    model = ScriptedModel(tool_call("write_state"), "draft", "done")
    first = LlmAgent(name="first", model=model, tools=[write_state], output_key="d")
    second = LlmAgent(name="second", model=model, instruction="{app:a}{user:b}{temp:c} {d}")
    runner = build_runner(SequentialAgent(name="both", sub_agents=[first, second]))
    assert await run_turn(runner) == "done"
    assert "ABC draft" in model.requests.pop().config.system_instruction
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.parametrize("path", RUN_PATHS)
async def test_session_is_released_without_a_garbage_collection(serve, path):
    references = []

    def record_session(tool_context: Context) -> dict:
        references.append(weakref.ref(tool_context.session))
        return {}

    client = await serve(LlmAgent(name="root", tools=[record_session]))
    gc.disable()
    try:
        await post_turn(client, path, build_tool_prompt("record_session"))
        for _ in range(10):  # The request's cancelled tasks end in the loop's next iterations.
            await asyncio.sleep(0)
        assert [reference() for reference in references] == [None]
    finally:
        gc.enable()


async def test_concurrent_invocations_with_the_same_ids_are_isolated():
    barrier = asyncio.Barrier(20)

    async def wait_at_barrier(tool_context: Context) -> dict:
        await barrier.wait()
        return {"n": tool_context.state["user:n"], "events": len(tool_context.session.events)}

    runner = build_runner(LlmAgent(name="root", tools=[wait_at_barrier]))
    runs = (
        run_turn(runner, build_tool_prompt("wait_at_barrier"), state_delta={"user:n": n})
        for n in range(20)
    )
    assert await asyncio.gather(*runs) == [f'{{"n": {n}, "events": 2}}' for n in range(20)]


def test_registration_replaces_an_earlier_factory():
    registry = ServiceRegistry()
    registry.register_session_service("null", lambda uri, **_: None)
    register_null_session_service(registry)
    assert isinstance(
        registry.create_session_service("null://", agents_dir="."), NullSessionService
    )


@pytest.mark.subprocess
def test_importing_the_package_has_no_side_effects():
    script = """
import gc, logging, os
from google.adk.cli.service_registry import get_service_registry
from google.adk.models import Gemini, LLMRegistry
environment = dict(os.environ)
import adk_function
assert get_service_registry().create_session_service("null://") is None
assert LLMRegistry.resolve("gemini-3.5-flash") is Gemini
assert gc.isenabled() and not logging.getLogger().handlers and environment == os.environ
adk_function.register_null_session_service()
assert get_service_registry().create_session_service("null://")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


async def test_callback_receives_a_copy_of_the_session(serve, gemini):
    lengths = []

    async def mutate_session(callback_context):
        context = callback_context.get_invocation_context()
        session_key = {
            "app_name": "agent",
            "user_id": context.user_id,
            "session_id": context.session.id,
        }
        last = GetSessionConfig(num_recent_events=1)
        lengths.append(
            len((await context.session_service.get_session(**session_key, config=last)).events)
        )
        copy = await context.session_service.get_session(**session_key)
        copy.events[0].content.parts[0].text = "edited"
        copy.events.clear()

    await run_stock_turns(LlmAgent(name="a", before_agent_callback=mutate_session), ["one", "two"])
    client = await serve(LlmAgent(name="a", before_agent_callback=mutate_session))
    for message in ("one", "two"):
        await client.say(message)
    assert (gemini.bodies[2:], lengths) == (gemini.bodies[:2], [1] * 4)
