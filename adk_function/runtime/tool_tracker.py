"""Tracking an invocation's tool calls, so that no side effect begins unrecorded."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal

from google.adk.agents import Context
from google.adk.events import Event, EventActions
from google.adk.tools.base_tool import BaseTool

from adk_function.context import RequestContext, generate_id
from adk_function.errors import ProblemError
from adk_function.handler import Emit
from adk_function.inspection.side_effects import has_side_effects
from adk_function.models.events import SideEffectStarting, ToolCallResult, ToolCallStart
from adk_function.models.json_values import require_json_data
from adk_function.runtime.diagnosis import build_paused_error
from adk_function.runtime.profile import AgentProfile
from adk_function.runtime.shown_calls import find_call_arguments, is_caught_exception


@dataclass
class ToolCall:
    """The progress of one tool call."""

    name: str
    actions: EventActions
    """The call's own actions. ADK merges those of parallel calls into one event."""
    is_nested: bool
    """An agent under an `AgentTool` made the call, so it will not appear in the session."""
    has_side_effects: bool = False
    stage: Literal["requested", "started", "ended"] = "requested"
    stream_id: str = ""
    """The call's id in stream events. A model's own ids need not be unique."""
    is_visible: bool = False
    """The caller sees the arguments and the result."""
    has_raised: bool = False
    result: Any = None
    """The result after the author's callbacks."""


class ToolCallTracker:
    """The tool calls of one invocation whose results are not yet in its session."""

    def __init__(
        self, profile: AgentProfile, context: RequestContext, emit: Emit, session_id: str
    ) -> None:
        self.context, self.emit, self.session_id = context, emit, session_id
        self.profile = profile
        self.calls: dict[str | None, ToolCall] = {}
        """By ADK's function call id."""
        self.can_pause = False
        """A tool confirmation pauses the run instead of failing it."""
        self.approval_ids: dict[str | None, str] = {}
        """The id of each approval that the request may decide, by `Confirmation.call.id`."""
        self.order_lock = asyncio.Lock()
        self.store_is_idle = asyncio.Event()
        self.store_is_idle.set()

    async def register_call(
        self, tool: BaseTool, arguments: dict[str, Any], tool_context: Context
    ) -> None:
        """Register a call that the model requested, before any of the author's callbacks.

        The call waits behind an earlier one that is writing to the idempotency store, so that calls
        start in the order that stock ADK gives them.
        """
        is_nested = tool_context.session.id != self.session_id
        call = ToolCall(tool.name, tool_context.actions, is_nested)
        self.calls[tool_context.function_call_id] = call
        # A call that will abort the run skips the queue, so that its parallel calls never start.
        may_skip = self.order_lock.locked() and not self.can_pause
        if may_skip and await tool.check_require_confirmation(arguments, tool_context):
            return
        async with self.order_lock:
            await asyncio.sleep(0)
            await self.store_is_idle.wait()

    async def start_call(
        self, tool: BaseTool, arguments: dict[str, Any], tool_context: Context
    ) -> None:
        """Record that a tool is about to run. Abort the run if the tool may not start."""
        if type(tool) is BaseTool:  # ADK's placeholder for a tool name that does not exist.
            return
        cancel_scope = self.context.cancel_scope
        confirmation = tool_context.tool_confirmation
        is_approved = bool(confirmation and confirmation.confirmed)
        if not is_approved and await tool.check_require_confirmation(arguments, tool_context):
            return await self.check_can_pause(tool, tool_context)  # ADK will not run the tool.
        is_side_effect = is_approved or has_side_effects(tool)
        await (self.begin_side_effect() if is_side_effect else cancel_scope.abort_if_cancelled())
        self.context.stats.tools_started.append(tool.name)
        ids, call_id = self.approval_ids, tool_context.function_call_id
        approval_id = is_approved and (ids.get(call_id) or ids.get(tool_context.node_path))
        stream_id = approval_id or f"call_{generate_id()}"
        shown_arguments = self.get_shown_arguments(tool, tool_context)
        if call := self.calls.get(call_id):
            call.stage, call.has_side_effects = "started", is_side_effect
            call.stream_id, call.is_visible = stream_id, shown_arguments is not None
        await self.emit(ToolCallStart(stream_id, tool.name, shown_arguments))
        if is_side_effect:
            await self.emit_session_change(is_call_starting=True)
            await cancel_scope.abort_if_cancelled()  # The stream may have been too full for that.

    async def emit_session_change(self, *, is_call_starting: bool) -> None:
        """Have the running invocation emit the turn so far.

        A reference to the invocation would be a cycle, which keeps its session in memory until the
        next garbage collection.
        """
        if invocation := self.context.invocation:
            await invocation.emit_session_change(is_call_starting=is_call_starting)

    def get_shown_arguments(self, tool: BaseTool, tool_context: Context) -> dict[str, Any] | None:
        """Return the arguments of a call, or None if the caller may see only the tool's name."""
        session = tool_context.session
        if not self.profile.is_tool_visible(tool.name, is_nested=session.id != self.session_id):
            return None
        arguments = find_call_arguments(session.events, tool_context.function_call_id)
        return arguments and require_json_data("The arguments", arguments)

    async def end_call(self, tool: BaseTool, tool_context: Context, result: Any) -> None:
        """Record that a tool has returned `result`. Abort the run if it has requested a pause."""
        actions = tool_context.actions
        if actions.requested_tool_confirmations:
            await self.check_can_pause(tool, tool_context)
        if actions.requested_auth_configs:
            await self.context.cancel_scope.abort_run(build_paused_error(tool.name))
        if (call := self.calls.get(tool_context.function_call_id)) and call.stage == "started":
            call.stage = "ended"
            call.has_raised |= is_caught_exception(result)
            if not call.is_visible:  # A visible result waits for the author's callbacks.
                await self.emit(ToolCallResult(call.stream_id, call.name, is_error=call.has_raised))

    async def check_can_pause(self, tool: BaseTool, tool_context: Context) -> None:
        """Abort the run unless it may pause for a confirmation of `tool`."""
        if not self.can_pause or tool_context.session.id != self.session_id:
            await self.context.cancel_scope.abort_run(build_paused_error(tool.name))

    def record_error(self, call_id: str | None) -> None:
        """Record that a tool raised an exception."""
        if call := self.calls.get(call_id):
            call.has_raised = True

    def record_result(self, call_id: str | None, result: Any) -> None:
        """Keep a call's result until its event is in the session."""
        if (call := self.calls.get(call_id)) and not call.is_nested:
            call.result = result

    async def finish_calls(self, event: Event, *, is_nested: bool) -> None:
        """Stop tracking the calls that `event` answers. Emit the session after a side effect."""
        find_call = self.calls.get if is_nested else self.calls.pop
        responses = event.get_function_responses()
        finished = [(call, each) for each in responses if (call := find_call(each.id, None))]
        if any(call.has_side_effects for call, _ in finished):
            await self.emit_session_change(is_call_starting=False)
        for call, response in finished:
            if call.is_visible:
                # A callback that handles an exception may have put its text in the result.
                is_error = call.has_raised or bool(event.error_code)
                result = None if is_error else response.response
                await self.emit(ToolCallResult(call.stream_id, call.name, result, is_error, True))

    def list_final_results(self, event: Event) -> list[Any]:
        """List the results in `event` that are the agent's answer (`skip_summarization`)."""
        if not event.actions.skip_summarization or event.actions.transfer_to_agent:
            return []
        responses = event.get_function_responses()
        calls = [call for response in responses if (call := self.calls.get(response.id))]
        results = [call.result for call in calls if call.actions.skip_summarization]
        return results or [response.response for response in responses[-1:]]

    async def begin_side_effect(self) -> None:
        """Emit `SideEffectStarting`. Abort the run if it is cancelled or a middleware objects."""
        cancel_scope = self.context.cancel_scope
        await cancel_scope.abort_if_cancelled()
        self.store_is_idle.clear()
        try:
            await self.emit(SideEffectStarting())
        except ProblemError as error:
            cancel_scope.cancel(error)
        finally:
            self.store_is_idle.set()
        await cancel_scope.abort_if_cancelled()
        self.context.stats.has_side_effects = True
