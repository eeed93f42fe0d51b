import threading

import httpx
import pytest
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import LlmResponse
from google.adk.runners import InMemoryRunner, Runner
from google.adk.workflow import Workflow
from google.genai import types

from adk_function import AgentFolder, NullSessionService, Server, Settings, SetupError
from tests.adk_function.support.gemini import HttpResponse, build_tool_call, build_tool_prompt
from tests.adk_function.support.replies import get_model_turns
from tests.adk_function.support.stock import run_stock_turns

NAMES = ["before_agent", "before_model", "after_model", "before_tool", "after_tool", "after_agent"]
MODEL, TOOL = ["before_model", "after_model"], ["before_tool", "tool", "after_tool"]
CONTENT = types.ModelContent("changed")


@pytest.mark.parametrize(
    ("overriding_callback", "result", "expected_steps", "text", "model_calls"),
    [
        (None, None, [*MODEL, *TOOL, *MODEL], '{"from": "tool"}', 2),
        ("before_agent", CONTENT, None, "changed", 0),
        ("before_model", LlmResponse(content=CONTENT), ["before_model"], "changed", 0),
        ("after_model", LlmResponse(content=CONTENT), MODEL, "changed", 1),
        ("before_tool", {"a": 1}, [*MODEL, "before_tool", "after_tool", *MODEL], '{"a": 1}', 2),
        ("after_tool", {"a": 1}, [*MODEL, *TOOL, *MODEL], '{"a": 1}', 2),
        ("after_agent", CONTENT, [*MODEL, *TOOL, *MODEL], '{"from": "tool"}\n\nchanged', 2),
    ],
)
async def test_callbacks_run_in_order_and_can_skip_or_replace_their_step(
    serve, gemini, overriding_callback, result, expected_steps, text, model_calls
):
    fired = []

    def tool() -> dict:
        fired.append("tool")
        return {"from": "tool"}

    def build_callback(name):
        return lambda **_: fired.append(name) or (result if name == overriding_callback else None)

    callbacks = {f"{name}_callback": build_callback(name) for name in NAMES}
    client = await serve(LlmAgent(name="root", tools=[tool], **callbacks))
    reply = (await client.post("/", json={"new_message": build_tool_prompt("tool")})).json()
    assert fired == ["before_agent", *([*expected_steps, "after_agent"] if expected_steps else [])]
    assert reply["text"] == text
    assert reply["usage"]["model_calls"] == len(gemini.bodies) == model_calls
    assert reply["tools_started"] == ["tool"] * fired.count("tool")


@pytest.mark.parametrize(("threads", "name"), [(None, "MainThread"), (2, "adk_tool")])
async def test_sync_node_runs_on_the_event_loop_unless_tool_threads_is_set(serve, threads, name):
    def get_thread_name(node_input):
        return threading.current_thread().name

    client = await serve(
        Workflow(name="flow", edges=[("START", get_thread_name)]), tool_threads=threads
    )
    expected = name.replace("MainThread", threading.current_thread().name)
    assert (await client.say("hi"))["text"].startswith(expected)


@pytest.mark.parametrize("edit", ["callback first", "callback last", "own app", "no app"])
async def test_customized_main_module_keeps_idempotency(gemini, tmp_path, edit):
    refunds, checked = [], []

    def refund() -> dict:
        refunds.append(1)
        return {}

    agent = AgentFolder(LlmAgent(name="root", tools=[refund]))
    if edit == "callback first":
        agent.root.before_tool_callback = lambda **_: checked.append(1)
    runner_options = {
        "app": App(name="mine", root_agent=agent.root) if edit == "own app" else agent.app
    }
    if edit == "no app":
        runner_options = {"app_name": "mine", "agent": agent.root}
    runner = Runner(**runner_options, session_service=NullSessionService())
    server = Server(runner, agent, Settings(idempotency_uri=tmp_path.as_uri()))
    if edit == "callback last":
        agent.root.before_tool_callback = lambda **_: checked.append(1)

    gemini.enqueue_responses(*[build_tool_call("refund"), HttpResponse(400)] * 2)
    body = {"new_message": "hi", "history": [{"role": "user", "content": "earlier"}]}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(server)) as client:
        for _ in range(2):
            await client.post("http://function", json=body, headers={"idempotency-key": "k"})
    assert (len(refunds), len(checked)) == (1, "callback" in edit)
    assert get_model_turns(gemini.bodies[0]) == [("user", "earlier"), ("user", "hi")]


def test_runner_with_a_persistent_session_service_is_rejected():
    agent = AgentFolder(LlmAgent(name="root"))
    with pytest.raises(SetupError, match="NullSessionService"):
        Server(InMemoryRunner(app=agent.app), agent, Settings())


async def test_patched_agent_still_runs_on_a_stock_runner(serve):
    def tool() -> dict:
        return {"from": "tool"}

    root = LlmAgent(name="root", tools=[tool])
    await (await serve(root)).post("/", json={"new_message": "hi"})
    assert await run_stock_turns(root, [build_tool_prompt("tool")]) == ['{"from": "tool"}']
