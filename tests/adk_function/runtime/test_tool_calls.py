import asyncio
import time

import pytest
from google.adk import Agent
from google.adk.agents import Context
from google.adk.tools import AgentTool

from tests.adk_function.support.gemini import ModelTurn, build_tool_call
from tests.adk_function.support.stock import run_stock_turns


def add_item(item: str, tool_context: Context) -> dict:
    cart = tool_context.state.get("cart", [])
    time.sleep(0.02)
    tool_context.state["cart"] = [*cart, item]
    return {"cart": [*cart, item]}


async def show_cart(tool_context: Context) -> dict:
    return {"cart": tool_context.state.get("cart")}


def limit_cart_size(tool, args, tool_context):
    return {"error": "full"} if len(tool_context.state.get("cart", [])) == 3 else None


@pytest.mark.parametrize("streaming", [False, True])
async def test_tool_calls_of_one_turn_share_state_as_in_adk(serve, gemini, tmp_path, streaming):
    def build_shop_agent():
        calls = [
            build_tool_call("add_item", item="a"),
            build_tool_call("show_cart"),
            *(build_tool_call("add_item", item=item) for item in "bcd"),
        ]
        gemini.enqueue_responses(ModelTurn(calls), "Done.")
        return Agent(name="shop", tools=[add_item, show_cart], before_tool_callback=limit_cart_size)

    await run_stock_turns(build_shop_agent(), ["hi"], streaming=streaming)
    client = await serve(build_shop_agent(), idempotency_uri=tmp_path.as_uri())
    client.headers["idempotency-key"] = "k"  # Its record is written before the first tool.
    await client.say("hi", streaming=streaming)
    assert gemini.bodies[2:] == gemini.bodies[:2]
    results = [p["functionResponse"]["response"] for p in gemini.bodies[3]["contents"][-1]["parts"]]
    assert results[-2:] == [{"cart": ["a", "b", "c"]}, {"error": "full"}]


async def test_async_tool_calls_run_concurrently(serve, gemini):
    barrier = asyncio.Barrier(2)

    async def wait_at_barrier() -> dict:
        return {"place": await barrier.wait()}

    gemini.enqueue_responses(
        ModelTurn([build_tool_call("wait_at_barrier"), build_tool_call("wait_at_barrier")]), "Met."
    )
    client = await serve(Agent(name="a", tools=[wait_at_barrier]), deadline_seconds=10)
    assert (await client.say("hi"))["text"] == "Met."


async def test_tool_callback_can_run_an_agent_with_tools(serve, gemini):
    checker = AgentTool(Agent(name="checker", tools=[add_item]))

    async def run_checker(tool, args, tool_context, tool_response):
        await checker.run_async(args={"request": "Check."}, tool_context=tool_context)

    gemini.enqueue_responses(
        build_tool_call("add_item", item="a"),
        build_tool_call("add_item", item="b"),
        "Checked.",
        "Done.",
    )
    client = await serve(
        Agent(name="a", tools=[add_item], after_tool_callback=run_checker), deadline_seconds=10
    )
    assert (await client.say("hi"))["tools_started"] == ["add_item", "add_item"]
