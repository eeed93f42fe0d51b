import functools

import pytest
from google.adk import Agent, Workflow
from google.adk.code_executors import BuiltInCodeExecutor, UnsafeLocalCodeExecutor
from google.adk.tools import AgentTool, FunctionTool, exit_loop, google_search, load_memory
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from google.adk.tools.skill_toolset import SkillToolset
from mcp import StdioServerParameters

from adk_function.cli.agent_profile import AgentProfile, inspect_agent
from adk_function.cli.blocking_code import list_blocking_code
from tests.adk_function.support.install import write_files


def fetch_sync() -> str:
    return ""


async def fetch_async() -> str:
    return ""


class AsyncCallable:
    async def __call__(self) -> str:
        return ""


class StaticToolset(BaseToolset):
    async def get_tools(self, readonly_context=None):
        return [FunctionTool(fetch_sync), FunctionTool(fetch_async)]


class PerUserToolset(BaseToolset):
    async def get_tools(self, readonly_context=None):
        return readonly_context.state["tools"]


def create_agent(*tools, **fields):
    return Agent(name="a", tools=list(tools), **fields)


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        (create_agent(fetch_async, fetch_sync), ["fetch_sync"]),
        (create_agent(FunctionTool(fetch_sync)), ["fetch_sync"]),
        (create_agent(AgentTool(Agent(name="b", tools=[fetch_sync]))), ["fetch_sync"]),
        (create_agent(sub_agents=[Agent(name="b", tools=[fetch_sync])]), ["fetch_sync"]),
        (create_agent(StaticToolset()), ["fetch_sync"]),
        (create_agent(SkillToolset([], additional_tools=[fetch_sync])), ["fetch_sync"]),
        (
            create_agent(PerUserToolset()),
            ["PerUserToolset (listing its tools raised AttributeError)"],
        ),
        (create_agent(code_executor=UnsafeLocalCodeExecutor()), ["UnsafeLocalCodeExecutor"]),
        (Workflow(name="w", edges=[("START", fetch_async, fetch_sync)]), ["fetch_sync"]),
        (create_agent(exit_loop, google_search, load_memory), []),
        (create_agent(code_executor=BuiltInCodeExecutor()), []),
        (create_agent(functools.partial(fetch_async), AsyncCallable()), []),
        (create_agent(functools.wraps(fetch_async)(lambda: fetch_async())), []),
    ],
)
async def test_synchronous_code_is_listed(root, expected):
    assert await list_blocking_code(root) == expected


async def test_mcp_server_is_not_started():
    parameters = StdioConnectionParams(server_params=StdioServerParameters(command="not-installed"))
    assert await list_blocking_code(create_agent(McpToolset(connection_params=parameters))) == []


@pytest.mark.subprocess
def test_profile_covers_every_agent_in_main_and_ignores_their_threads(project):
    first_source = """
import os, threading
from google.adk import Agent

threading.Thread(target=threading.Event().wait).start()
root_agent = Agent(name=os.environ["ROOT_NAME"])
map_event = authenticate_request = print
"""
    second_source = (
        "from google.adk import Agent\ndef f(): ...\nroot_agent = Agent(name='b', tools=[f])"
    )
    files = {
        "main.py": 'load_agent("agent")\nload_agent("second")',
        ".env": "ROOT_NAME=a",
        "agent/agent.py": first_source,
        "second/__init__.py": second_source,
    }
    write_files(project.root, files)
    assert inspect_agent(project) == AgentProfile(blocking_code=["f"], handles_events=True)


@pytest.mark.subprocess
def test_import_error_is_reported(project):
    # Without this file, Python would prefer any other importable package named `agent`.
    (project.agent_directory / "__init__.py").unlink()
    (project.agent_directory / "agent.py").write_text("import os\nos.environ['BACKEND_URL']")
    assert inspect_agent(project).error == "agent/agent.py:2: KeyError: 'BACKEND_URL'"


@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("source", "expected", "has_syntax_error"),
    [
        ("def f(:", "SyntaxError: ", True),
        ("import not_installed", "SetupError: agent/ imports not_installed", False),
        ("import ast; ast.literal_eval('')", "SyntaxError: ", False),
    ],
)
def test_error_starts_with_the_file_and_line(project, source, expected, has_syntax_error):
    files = {"agent/agent.py": "from . import tools", "agent/tools.py": f"\n{source}"}
    write_files(project.root, files)
    profile = inspect_agent(project)
    assert profile.error.startswith(f"agent/tools.py:2: {expected}")
    assert profile.has_syntax_error == has_syntax_error
