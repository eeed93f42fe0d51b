from google.adk import Agent, Runner

from adk_function import AgentFolder, NullSessionService, Settings
from adk_function.context import RequestContext
from adk_function.models.request import parse_agent_request
from adk_function.runtime.executor import Executor
from tests.adk_function.agents.conversations import add_item
from tests.adk_function.support.gemini import build_tool_prompt


async def test_executor_runs_without_http_and_returns_the_session_update():
    agent = AgentFolder(Agent(name="a", tools=[add_item]))
    executor = Executor(
        Runner(app=agent.app, session_service=NullSessionService()), agent.state, Settings()
    )
    context, events = RequestContext(Settings()), []
    request = parse_agent_request({"new_message": build_tool_prompt("add_item", item="pen")})

    async def record_event(event):
        events.append(type(event).__name__)

    with context.set_as_current():
        result = await executor(request.to_run_request(), context, record_event)
    outcome, update = result.outcome, result.session_update
    assert events == ["SideEffectStarting", "ToolCallStart", "ToolCallResult"]
    assert (outcome.text, update.state["basket"]) == ('{"count": 1}', ["pen"])
    assert [event.author for event in update.events] == ["user", "a", "a", "a"]
