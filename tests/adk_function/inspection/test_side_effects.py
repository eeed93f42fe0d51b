import pytest
from google.adk import Agent
from google.adk.tools import AgentTool, FunctionTool, load_artifacts
from google.adk.tools.base_toolset import BaseToolset

from adk_function import safe_to_repeat
from tests.adk_function.support.gemini import HttpResponse, build_tool_call


class Api:
    def fetch_data(self) -> dict:
        return {}


class DecoratedApi:
    @safe_to_repeat
    def fetch_data(self) -> dict:
        return {}


class Toolset(BaseToolset):
    async def get_tools(self, readonly_context=None):
        return [FunctionTool(Api().fetch_data)]


def load_memory() -> dict:
    return {}


@pytest.mark.parametrize(
    ("tool", "name", "is_safe_to_repeat"),
    [
        (safe_to_repeat(Api().fetch_data), "fetch_data", True),
        (Api().fetch_data, "fetch_data", False),
        (DecoratedApi().fetch_data, "fetch_data", True),
        (safe_to_repeat(FunctionTool(Api().fetch_data)), "fetch_data", True),
        (safe_to_repeat(Toolset()), "fetch_data", True),
        (Toolset(), "fetch_data", False),
        (load_artifacts, "load_artifacts", True),
        (load_memory, "load_memory", False),
    ],
)
async def test_only_decorated_or_built_in_tools_are_safe_to_repeat(
    serve, gemini, tool, name, is_safe_to_repeat
):
    gemini.enqueue_responses(build_tool_call(name), *[HttpResponse(503)] * 4)
    problem = (
        await (await serve(Agent(name="a", tools=[tool]))).post("/", json={"new_message": "hi"})
    ).json()
    assert (problem["tools_started"], problem["retryable"]) == ([name], is_safe_to_repeat)


class Renamed(AgentTool):
    pass


class Mailer(AgentTool):
    async def run_async(self, **arguments):
        return f"Sent: {await super().run_async(**arguments)}"


@pytest.mark.parametrize(("tool_class", "is_safe_to_repeat"), [(Renamed, True), (Mailer, False)])
async def test_agent_tool_that_overrides_run_async_has_side_effects(
    serve, gemini, tool_class, is_safe_to_repeat
):
    gemini.enqueue_responses(
        build_tool_call("b", request="Draft."), "A draft.", *[HttpResponse(503)] * 4
    )
    client = await serve(Agent(name="a", tools=[tool_class(Agent(name="b"))]))
    assert (await client.say("hi"))["retryable"] is is_safe_to_repeat
