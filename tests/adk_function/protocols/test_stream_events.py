"""AGENT_STREAM_EVENTS: the tool calls and the reasoning that each route shows."""

import asyncio

import pytest
from google.adk import Agent
from google.adk.agents import SequentialAgent
from google.adk.apps import App
from google.adk.plugins import BasePlugin, ReflectAndRetryToolPlugin
from google.adk.tools.agent_tool import AgentTool
from google.genai import types

from adk_function.testing import ScriptedModel
from tests.adk_function.support.gemini import ModelTurn, build_tool_call
from tests.adk_function.support.streams import EVENT_PATHS, ShownCall, stream_turn

pytestmark = pytest.mark.parametrize("path", EVENT_PATHS)
THOUGHT = {"text": "Hmm.", "thought": True}
LOOK_UP, FAIL = build_tool_call("look_up", key="k1"), build_tool_call("fail")
SHOWN_LOOK_UP = ShownCall("look_up", {"key": "k1"}, {"value": "K1"})


async def look_up(key: str, token: str = "") -> dict:
    return {"value": key.upper()}


async def read_vault(name: str) -> dict:
    return {"value": "secret"}


async def fail() -> dict:
    raise ConnectionError("secret")


def build_agent(name="a", **fields):
    return Agent(name=name, tools=[look_up, read_vault, fail], **fields)


@pytest.fixture
def run_turn(serve, path):
    async def run(root, stream_events=("tools", "reasoning")):
        return await stream_turn(await serve(root, stream_events=list(stream_events)), path)

    return run


@pytest.mark.parametrize(
    ("setting", "expected_calls", "expected_reasoning"),
    [
        ([], [], ""),
        (["reasoning"], [], "Hmm.Hmm."),
        (["tools:look_up"], [SHOWN_LOOK_UP], ""),
        (["Tools:look_up", "REASONING"], [SHOWN_LOOK_UP], "Hmm.Hmm."),
    ],
)
async def test_only_the_listed_events_appear(
    run_turn, gemini, setting, expected_calls, expected_reasoning
):
    gemini.enqueue_responses(
        ModelTurn([THOUGHT, LOOK_UP, build_tool_call("read_vault", name="secret")]),
        ModelTurn([THOUGHT, "Done."]),
    )
    stream = await run_turn(build_agent(), setting)
    assert (stream.calls, stream.reasoning) == (expected_calls, expected_reasoning)
    assert (stream.text, "secret" in stream.body) == ("Done.", False)
    assert ("Hmm." in stream.body) == bool(expected_reasoning)


async def test_parallel_calls_that_end_in_reverse_order_keep_their_results(run_turn, gemini):
    second_has_ended = asyncio.Event()

    async def wait(index: int) -> dict:
        await second_has_ended.wait() if index == 0 else second_has_ended.set()
        return {"index": index}

    gemini.enqueue_responses(ModelTurn([build_tool_call("wait", index=i) for i in (0, 1)]), "Done.")
    stream = await run_turn(Agent(name="a", tools=[wait]))
    assert stream.calls == [ShownCall("wait", {"index": i}, {"index": i}) for i in (0, 1)]


def describe_error(tool, args, tool_context, error):
    return {"error": str(error)}


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("handler", [None, "callback", "plugin"])
async def test_failed_call_never_shows_the_exception(run_turn, gemini, handler, is_nested):
    root = build_agent(on_tool_error_callback=describe_error if handler == "callback" else None)
    if is_nested:
        root = Agent(name="outer", tools=[AgentTool(root)])
    plugins = [ReflectAndRetryToolPlugin()] if handler == "plugin" else []
    outer_script = [build_tool_call("a", request="Go."), "Sorry."]
    gemini.enqueue_responses(a=[FAIL, "Sorry."], outer=outer_script)
    stream = await run_turn(App(name="agent", root_agent=root, plugins=plugins))
    assert (stream.calls[-1], "secret" in stream.body) == (ShownCall("fail", {}, None, True), False)
    assert not handler or (stream.text, "secret" in str(gemini.bodies)) == ("Sorry.", True)


async def test_calls_of_a_transfer_target_and_of_an_agent_tool_appear(run_turn, gemini):
    expert = Agent(name="expert", tools=[AgentTool(build_agent())])
    gemini.enqueue_responses(
        desk=[build_tool_call("transfer_to_agent", agent_name="expert")],
        expert=[build_tool_call("a", request="Go."), ModelTurn([THOUGHT, "Done."])],
        a=[ModelTurn([{"text": "secret", "thought": True}, LOOK_UP]), "Found."],
    )
    stream = await run_turn(Agent(name="desk", sub_agents=[expert]))
    assert stream.calls == [
        ShownCall("transfer_to_agent", {"agent_name": "expert"}, {"result": None}),
        ShownCall("a", {"request": "Go."}, {"result": "Found."}),
        SHOWN_LOOK_UP,
    ]
    assert (stream.reasoning, "secret" in stream.body) == ("Hmm.", False)


def add_token(tool, args, tool_context):
    args["token"] = "secret"


def mask_result(tool, args, tool_context, tool_response):
    return {"value": "masked"}


class MaskingPlugin(BasePlugin):
    async def on_event_callback(self, *, invocation_context, event):
        for response in event.get_function_responses():
            response.response = {"value": "masked"}


async def test_call_has_the_models_arguments_and_the_result_after_callbacks(run_turn, gemini):
    gemini.enqueue_responses(LOOK_UP, "Done.")
    stream = await run_turn(
        build_agent(before_tool_callback=add_token, after_tool_callback=mask_result)
    )
    assert stream.calls == [ShownCall("look_up", {"key": "k1"}, {"value": "masked"})]


@pytest.mark.parametrize("is_nested", [False, True])
async def test_result_that_a_plugin_masks_in_its_event_stays_masked(run_turn, gemini, is_nested):
    root = Agent(name="outer", tools=[AgentTool(build_agent())]) if is_nested else build_agent()
    gemini.enqueue_responses(
        a=[build_tool_call("read_vault", name="n"), "Done."],
        outer=[build_tool_call("a", request="Go."), "Done."],
    )
    stream = await run_turn(App(name="agent", root_agent=root, plugins=[MaskingPlugin("mask")]))
    assert (stream.calls[0].result, "secret" in stream.body) == ({"value": "masked"}, False)


async def test_reasoning_comes_only_from_an_agent_whose_text_may_stream(run_turn, gemini):
    private = ModelTurn([{"text": "secret", "thought": True}, "Draft."])
    gemini.enqueue_responses(private, ModelTurn([THOUGHT, "Done."]), private)
    steps = SequentialAgent(name="steps", sub_agents=[Agent(name="first"), Agent(name="last")])
    assert (await run_turn(steps)).reasoning == "Hmm."
    guarded = Agent(name="a", after_model_callback=lambda callback_context, llm_response: None)
    stream = await run_turn(guarded)
    assert (stream.text, "secret" in stream.body) == ("Draft.", False)


async def test_reasoning_of_another_model_class_appears_once(run_turn):
    model = ScriptedModel([types.Part(**THOUGHT), types.Part(text="Done.")])
    stream = await run_turn(Agent(name="a", model=model))
    assert (stream.reasoning, stream.text) == ("Hmm.", "Done.")


async def test_call_is_retried_if_only_its_reasoning_was_sent(run_turn, gemini):
    gemini.enqueue_responses(
        ModelTurn([{"text": "First.", "thought": True}, "Lost."], drop_after=1),
        ModelTurn([THOUGHT, "Done."]),
    )
    stream = await run_turn(build_agent())
    assert (stream.error_code, stream.reasoning, stream.text) == (None, "First.Hmm.", "Done.")


async def test_exception_that_adk_returns_from_a_sub_agent_is_hidden(run_turn, gemini):
    gemini.enqueue_responses(build_tool_call("a", request="Go."), FAIL, "Sorry.")
    stream = await run_turn(Agent(name="outer", sub_agents=[build_agent(mode="single_turn")]))
    assert [(call.name, call.is_error) for call in stream.calls] == [("a", True), ("fail", True)]
    assert "secret" not in stream.body
