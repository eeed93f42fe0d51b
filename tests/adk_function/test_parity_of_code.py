"""Agent code runs on the same threads as in stock ADK, and its objects keep their identity."""

import asyncio
import copy
import sqlite3
import threading
import time

import pytest
from google.adk import Agent, Context, Workflow
from google.adk.models import Gemini
from google.adk.tools import AgentTool, FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import JoinNode, node

from tests.adk_function.support.gemini import ModelTurn, build_tool_call, build_tool_prompt
from tests.adk_function.support.stock import run_stock_turns


@pytest.fixture(params=["stock", "ours"])
def send_concurrently(request, serve):
    """Sends messages concurrently, each from a different user, and returns the answers."""

    async def send_messages(root, *messages):
        if request.param == "stock":
            return [
                t for [t] in await asyncio.gather(*(run_stock_turns(root, [m]) for m in messages))
            ]
        client = await serve(root)
        bodies = ({"new_message": message, "user_id": message} for message in messages)
        responses = await asyncio.gather(*(client.post("/", json=body) for body in bodies))
        return [response.json().get("text", response.text) for response in responses]

    return send_messages


async def test_concurrent_sync_tools_do_not_interleave(send_concurrently, tmp_path):
    def write_report(name: str) -> dict:
        (tmp_path / "report.txt").write_text(name)
        time.sleep(0.1)
        return {"read": (tmp_path / "report.txt").read_text()}

    answers = await send_concurrently(
        Agent(name="a", tools=[write_report]),
        *(build_tool_prompt("write_report", name=n) for n in "xy"),
    )
    assert answers == ['{"read": "x"}', '{"read": "y"}']


async def test_tool_callback_and_sync_tool_run_atomically(send_concurrently):
    stock = ["pen"]

    def check_stock(tool, args, tool_context):
        return None if stock else {"sold": None}

    def buy_item(who: int) -> dict:
        time.sleep(0.05)
        return {"sold": stock.pop()}

    root = Agent(name="a", tools=[buy_item], before_tool_callback=check_stock)
    answers = await send_concurrently(
        root, *(build_tool_prompt("buy_item", who=number) for number in range(4))
    )
    assert sorted(answers) == ['{"sold": "pen"}', *['{"sold": null}'] * 3]


async def test_parallel_nodes_lose_no_state(send_concurrently):
    def append_item(ctx: Context):
        items = ctx.state.get("items", [])
        time.sleep(0.02)
        ctx.state["items"] = [*items, 1]
        return 1

    counts = []
    branches = tuple(node(append_item, name=name) for name in "abc")
    last = node(lambda items: counts.append(len(items)) or "Done.", name="count")
    await send_concurrently(
        Workflow(name="flow", edges=[("START", branches, JoinNode(name="join"), last)]), "hi"
    )
    assert counts == [3]


async def test_async_and_sync_tools_of_one_turn_lose_no_state(send_concurrently, gemini):
    def append_sync(tool_context: Context) -> dict:
        items = tool_context.state.get("items", [])
        time.sleep(0.05)
        tool_context.state["items"] = [*items, "slow"]
        return {}

    async def append_async(tool_context: Context) -> dict:
        await asyncio.sleep(0.01)
        tool_context.state["items"] = [*tool_context.state.get("items", []), "quick"]
        return {"items": tool_context.state["items"]}

    gemini.enqueue_responses(
        ModelTurn([build_tool_call("append_async"), build_tool_call("append_sync")]), "Done."
    )
    await send_concurrently(Agent(name="a", tools=[append_async, append_sync]), "hi")
    assert "['slow', 'quick']" in str(gemini.bodies[-1])


async def test_sync_tool_shares_the_thread_and_loop_of_its_callbacks(send_concurrently):
    database, local = sqlite3.connect(":memory:"), threading.local()

    def set_thread_user(tool, args, tool_context):
        local.user = "ann"

    def query_database() -> dict:
        asyncio.create_task(asyncio.sleep(0))  # noqa: RUF006
        return {local.user: database.execute("SELECT 1").fetchone()[0]}

    root = Agent(name="a", tools=[query_database], before_tool_callback=set_thread_user)
    assert await send_concurrently(root, build_tool_prompt("query_database")) == ['{"ann": 1}']
    database.close()


def read_file() -> dict:
    return {}


def delete_file() -> dict:
    return {}


class Files(BaseToolset):
    closes = 0

    async def get_tools(self, readonly_context=None):
        tools = [FunctionTool(read_file), FunctionTool(delete_file)]
        return [tool for tool in tools if self._is_tool_selected(tool, readonly_context)]

    async def close(self):
        self.closes += 1


def get_declared_tools(body):
    return [function["name"] for function in body["tools"][0]["functionDeclarations"]]


async def test_callback_can_remove_a_tool(send_concurrently, gemini):
    def restrict_tools(callback_context):
        agent = callback_context.get_invocation_context().agent
        agent.tools = [tool for tool in agent.tools if tool.__name__ != "delete_file"]

    root = Agent(name="a", tools=[read_file, delete_file], before_agent_callback=restrict_tools)
    await send_concurrently(root, "hi")
    assert (get_declared_tools(gemini.bodies[0]), root.tools) == (
        ["read_file"],
        [read_file, delete_file],
    )


async def test_callback_can_filter_a_toolset_or_its_copy(send_concurrently, gemini):
    def restrict_tools(callback_context):
        root.tools[0].tool_filter = ["read_file"]

    root = Agent(name="a", tools=[files := Files()], before_agent_callback=restrict_tools)
    await send_concurrently(root, "hi")
    (other := copy.copy(files)).tool_filter = ["delete_file"]
    await send_concurrently(Agent(name="b", tools=[other]), "hi")
    assert [get_declared_tools(body) for body in gemini.bodies] == [["read_file"], ["delete_file"]]
    assert (root.tools[0] is files, type(files)) == (True, Files)


async def test_agent_tool_closes_its_toolset(send_concurrently):
    child = AgentTool(Agent(name="child", tools=[files := Files()]))
    await send_concurrently(
        Agent(name="a", tools=[child]), build_tool_prompt("child", request="hi")
    )
    assert files.closes == 1


async def test_callback_can_change_the_model_name(send_concurrently, gemini):
    model, names = Gemini(model="gemini-3.5-flash"), []

    def upgrade_model(callback_context):
        model.model = "gemini-3.5-pro"

    root = Agent(
        name="a",
        model=model,
        before_agent_callback=upgrade_model,
        before_model_callback=lambda callback_context, llm_request: names.append(llm_request.model),
    )
    assert await send_concurrently(root, "hi") == ["You said: hi"]
    assert (names, root.model is model) == (["gemini-3.5-pro"], True)


async def test_replacing_a_callback_does_not_disable_tool_tracking(serve):
    def replace_callback(callback_context, llm_response):
        callback_context.get_invocation_context().agent.before_tool_callback = lambda **_: None

    root = Agent(name="a", tools=[delete_file], after_model_callback=replace_callback)
    assert (await (await serve(root)).say(build_tool_prompt("delete_file")))["tools_started"] == [
        "delete_file"
    ]
