"""The callbacks that are added to the author's agents.

They are added in place, and again before each step, because an agent may be created or edited
during a run. Outside a request they do nothing.
"""

from collections.abc import Callable
from typing import Any

from google.adk.agents import Context, LlmAgent
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import BaseNode

from adk_function.context import get_invocation_hooks
from adk_function.patches.gemini.model import patch_gemini_model
from adk_function.patches.toolsets import patch_toolset


def patch_agent(agent: BaseNode | None) -> None:
    """Add our callbacks to an `LlmAgent`, and patch its toolsets. This is idempotent."""
    if not isinstance(agent, LlmAgent):
        return
    # Any callback may skip its step or replace its result, so only the last sees what happens.
    append_callback(agent, "before_model", start_model_call)
    append_callback(agent, "before_tool", start_tool_call)
    append_callback(agent, "after_tool", record_tool_result)
    for tool in agent.tools:
        if isinstance(tool, BaseToolset):
            patch_toolset(tool)


def append_callback(agent: LlmAgent, hook: str, callback: Callable[..., Any]) -> None:
    """Make `callback` the last of the agent's callbacks for `hook`."""
    callbacks = getattr(agent, f"canonical_{hook}_callbacks")
    if callbacks[-1:] != [callback]:
        setattr(agent, f"{hook}_callback", [*(c for c in callbacks if c is not callback), callback])


async def start_model_call(callback_context: Context, llm_request: LlmRequest) -> None:
    """Patch the model that the author's callbacks have chosen, and record its call."""
    agent = callback_context.get_invocation_context().agent
    if (hooks := get_invocation_hooks()) and isinstance(agent, LlmAgent):
        is_gemini = patch_gemini_model(agent.canonical_model)
        await hooks.start_model_call(callback_context, llm_request, is_gemini=is_gemini)


async def start_tool_call(tool: BaseTool, args: dict[str, Any], tool_context: Context) -> None:
    """Record a tool call that no callback has skipped."""
    if hooks := get_invocation_hooks():
        await hooks.start_tool_call(tool, args, tool_context)


def record_tool_result(
    tool: BaseTool, args: dict[str, Any], tool_context: Context, tool_response: Any
) -> None:
    """Record a tool's result, in case the turn fails while a parallel call is still running."""
    if hooks := get_invocation_hooks():
        hooks.record_tool_result(tool_context.function_call_id, tool_response)
