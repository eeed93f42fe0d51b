import asyncio
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from uuid import uuid4

import psutil
import pytest
from google.adk.agents import Agent
from google.adk.tools.mcp_tool import (
    McpToolset,
    StdioConnectionParams,
    StreamableHTTPConnectionParams,
)
from mcp import StdioServerParameters

from adk_function.patches.toolsets import patch_toolset
from tests.adk_function.agents.scenarios import UnavailableToolset
from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.processes import (
    ROOT,
    TESTS,
    ServerProcess,
    build_model_env,
    create_project,
    find_free_port,
    start_function_server,
    wait_until,
)
from tests.adk_function.support.replies import get_status_and_code
from tests.adk_function.support.stock import run_stock_turns

SERVER = TESTS / "agents" / "mcp_server.py"
AGENT = """
import sys
from google.adk.agents import LlmAgent
from google.adk.tools import AgentTool
from google.adk.tools.mcp_tool import *
from mcp import StdioServerParameters

command = StdioServerParameters(command=sys.executable, args=[{server!r}])
stdio = StdioConnectionParams(server_params=command, timeout=30)
http = StreamableHTTPConnectionParams(url="http://127.0.0.1:{port}/mcp", timeout=30)
root_agent = LlmAgent(name="child", tools=[McpToolset(connection_params={transport})])
if {nested}:
    root_agent = LlmAgent(name="root", tools=[AgentTool(root_agent)])
"""


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.subprocess
def test_mcp_toolset_serves_concurrent_requests_and_survives_a_restart(
    tmp_path, gemini, transport, nested
):
    port = find_free_port()
    source = AGENT.format(server=str(SERVER), port=port, transport=transport, nested=nested)

    def get_echo_pid(number):
        message = build_tool_prompt("echo", text=f"n{number}", seconds=number / 10)
        response = server.post(build_tool_prompt("child", request=message) if nested else message)
        answered = re.search(rf"n{number} from (\d+)", response.text)
        assert answered, response.text + server.output
        return int(answered[1])

    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        server = stack.enter_context(
            start_function_server(create_project(tmp_path, source), **build_model_env(gemini.url))
        )
        for _ in range(2):
            if transport == "http":
                mcp = stack.enter_context(
                    ServerProcess([sys.executable, SERVER, port], ROOT, {}, port)
                )
            *others, pid = pool.map(get_echo_pid, range(8))
            assert nested or set(others) == {pid}
            with suppress(ProcessLookupError):  # An AgentTool closes an unused toolset.
                os.kill(pid, signal.SIGKILL)
            if transport == "http":
                mcp.kill()


@pytest.mark.subprocess
async def test_unreachable_mcp_server_is_skipped_as_in_adk_until_it_starts(serve, gemini):
    port = find_free_port()
    params = StreamableHTTPConnectionParams(url=f"http://127.0.0.1:{port}/mcp", timeout=30)
    stock, ours = (Agent(name="a", tools=[McpToolset(connection_params=params)]) for _ in range(2))
    await run_stock_turns(stock, ["hi"])
    client = await serve(ours)
    assert (await client.say("hi"))["text"] == "You said: hi"
    assert gemini.bodies[1] == gemini.bodies[0]
    with ServerProcess([sys.executable, SERVER, port], ROOT, {}, port):
        assert "back from" in (await client.say(build_tool_prompt("echo", text="back")))["text"]
        await ours.tools[0].close()


@pytest.mark.parametrize("iterations_before_kill", [0, 2])
@pytest.mark.subprocess
async def test_tool_listing_succeeds_whenever_the_mcp_server_dies(iterations_before_kill):
    """Both of ADK's attempts can fail before it detects that the session has closed."""
    command = StdioServerParameters(command=sys.executable, args=[str(SERVER)])
    params = StdioConnectionParams(server_params=command, timeout=30)
    patch_toolset(toolset := McpToolset(connection_params=params))

    async def yield_to_loop(count):
        for _ in range(count):
            await asyncio.sleep(0)

    async def list_tool_names(iteration_count):
        await yield_to_loop(iteration_count)
        tools = await toolset.get_tools_with_prefix(SimpleNamespace(invocation_id=str(uuid4())))
        return [tool.name for tool in tools]

    others = set(psutil.Process().children())
    await list_tool_names(0)
    [server] = set(psutil.Process().children()) - others
    listings = asyncio.gather(*map(list_tool_names, range(20)), return_exceptions=True)
    await yield_to_loop(iterations_before_kill)
    server.kill()
    with suppress(psutil.NoSuchProcess):  # Block the loop until the process has exited.
        wait_until(lambda: server.status() == psutil.STATUS_ZOMBIE and server.num_threads() == 1)
    names = await listings
    await toolset.close()
    assert names == [["echo"]] * 20


@pytest.mark.subprocess
async def test_requests_cancelled_during_mcp_startup_leave_one_process(serve):
    command = StdioServerParameters(command=sys.executable, args=[str(SERVER)])
    toolset = McpToolset(connection_params=StdioConnectionParams(server_params=command, timeout=30))
    root, others = Agent(name="a", tools=[toolset]), set(psutil.Process().children())
    short_deadline_client, client = await serve(root, deadline_seconds=0.1), await serve(root)
    for _ in range(5):
        await short_deadline_client.say("hi")
    assert "hi from" in (await client.say(build_tool_prompt("echo", text="hi")))["text"]
    assert len(set(psutil.Process().children()) - others) == 1
    await toolset.close()


async def test_event_is_not_acknowledged_while_a_toolset_is_unavailable(deliver, gemini):
    toolset = UnavailableToolset()
    event = {"ce-specversion": "1.0", "ce-type": "a", "ce-source": "b", "ce-id": "1"}, "hi"
    rejected = await deliver(event, root=Agent(name="a", tools=[toolset]))
    assert (get_status_and_code(rejected), rejected.json()["retryable"]) == (
        (500, "agent_failed"),
        True,
    )
    assert ("UnavailableToolset" in rejected.json()["detail"], gemini.bodies) == (True, [])
    assert (await deliver(event)).json()["text"] == "You said: hi"
