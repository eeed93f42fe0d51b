"""Runs the OpenAI and MCP client examples against the sample agent."""

import pytest
from google.adk import Agent
from test_docs import run_client_example

from adk_function.testing import ScriptedModel, tool_call
from tests.adk_function.support.processes import CONVERSATION_KEYS_ENV, start_function_server
from tests.adk_function.support.stock import run_stock_turns

pytestmark = pytest.mark.subprocess


@pytest.fixture
def url(sample_directory):
    """The URL of a new server for each test, because the sample's shop remembers its refunds."""
    with start_function_server(sample_directory, **CONVERSATION_KEYS_ENV) as server:
        yield server.url


def test_openai_examples_call_the_sample(url):
    names = run_client_example("openai.md", URL=url)
    assert "refunded $75.00 on order 1042" in names["response"].output_text
    completion = run_client_example("openai.md", 1, client=names["client"])["completion"]
    assert completion.state_delta == {"last_order_id": "1042"}


async def test_mcp_toolset_example_calls_the_sample(url):
    orders = run_client_example("mcp.md", URL=url)["orders"]
    model = ScriptedModel(tool_call("order_support", message="Where is order 1042?"), "Soon.")
    try:
        await run_stock_turns(Agent(name="caller", model=model, tools=[orders]), ["Where is it?"])
    finally:
        await orders.close()
    assert "arrives on Thursday" in str(model.requests[-1].contents[-1])


async def test_mcp_client_example_calls_the_sample(url):
    ask_agent = run_client_example("mcp.md", 1, URL=url)["ask_agent"]
    assert "refunded $75.00" in await ask_agent("Refund $75 on order 1042.")
