"""The ADK plugin that reports a run's progress to its `Invocation`."""

import asyncio
from typing import Any

from google.adk.agents import BaseAgent, Context, InvocationContext, LlmAgent
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools.base_tool import BaseTool
from google.genai import types

from adk_function.errors import ProblemError, build_agent_error
from adk_function.exception_info import log_exception
from adk_function.inspection.checks import iter_agent_errors
from adk_function.models.json_values import require_json_data
from adk_function.models.llm_response import is_empty_response
from adk_function.patches.agents import patch_agent
from adk_function.patches.runner import disable_compaction, set_artifact_service
from adk_function.runtime.confirmations import is_confirmation_request
from adk_function.runtime.diagnosis import build_paused_error, translate_model_error
from adk_function.runtime.history import apply_user_message_plugins
from adk_function.runtime.invocation import get_current_invocation
from adk_function.runtime.profile import PLUGIN_NAME


class FunctionPlugin(BasePlugin):
    """The Runner's first plugin. It sees each step before the author's plugins, and skips none."""

    def __init__(self) -> None:
        super().__init__(PLUGIN_NAME)

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, user_message: types.Content
    ) -> None:
        """Configure the invocation for this request, before ADK or another plugin uses it."""
        invocation = get_current_invocation()
        if (
            not invocation
            or invocation_context.session is not (session := invocation.session).runner_session
        ):
            return
        if invocation.request.session is None:  # No later request could read a summary.
            disable_compaction(invocation_context)
        if invocation_context.artifact_service is None:
            set_artifact_service(invocation_context, session.files)
            await session.files.restore_files(session.snapshot.files)
        plugins = invocation.profile.policy.plugins
        await apply_user_message_plugins(session.history_events, plugins, invocation_context)
        invocation.context.stats.artifacts.clear()  # Those were saved for earlier turns.

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        """Record that the root agent, or the agent of an `AgentTool`, has finished."""
        if not (invocation := get_current_invocation()):
            return
        if invocation_context.session.id != invocation.session.runner_session.id:
            invocation.model_tracker.record_summaries(invocation_context.session.events)
        elif not invocation.context.cancel_scope.is_cancelled:
            invocation.has_answered = True

    async def before_agent_callback(self, *, agent: BaseAgent, callback_context: Context) -> None:
        """Validate and patch the agent, which may have been created or edited since start-up."""
        if invocation := get_current_invocation():
            for message in iter_agent_errors(agent):
                detail = f"Agent {agent.name!r} {message}"
                error = ProblemError("agent_failed", detail, transient=False)
                await invocation.context.cancel_scope.abort_run(error)
            patch_agent(agent)
            invocation.event_collector.start_step(agent, callback_context.session.id)

    async def after_agent_callback(self, *, agent: BaseAgent, callback_context: Context) -> None:
        """Record that the agent's next message comes from an `after_agent` callback."""
        invocation = get_current_invocation()
        if invocation and (step := invocation.steps.find_step(callback_context)):
            step.is_finishing = True

    async def before_model_callback(
        self, *, callback_context: Context, llm_request: LlmRequest
    ) -> None:
        """Patch the agent again, in case a callback has edited it."""
        if get_current_invocation():
            patch_agent(callback_context.get_invocation_context().agent)

    async def after_model_callback(
        self, *, callback_context: Context, llm_response: LlmResponse
    ) -> None:
        """Record the model's complete response."""
        if llm_response.partial or not (invocation := get_current_invocation()):
            return
        invocation.model_tracker.record_response(callback_context, llm_response)
        step = invocation.steps.find_step(callback_context)
        if step and not step.is_nested and is_empty_response(llm_response):
            # A stream gives no event for an empty response.
            invocation.event_collector.answers.record_empty_response(step.author)

    async def on_model_error_callback(
        self, *, callback_context: Context, llm_request: LlmRequest, error: Exception
    ) -> LlmResponse | None:
        """Record that a model call raised `error`, or retry the call if a part was rejected."""
        if not (invocation := get_current_invocation()):
            return None
        agent = callback_context.get_invocation_context().agent

        async def send_request(request: LlmRequest) -> LlmResponse:
            assert isinstance(agent, LlmAgent)
            responses = agent.canonical_model.generate_content_async(request, stream=False)
            return [response async for response in responses][-1]

        try:
            response = await invocation.session.rejected_parts.retry_call(
                llm_request, error, send_request
            )
        except Exception as retry_error:
            log_exception(retry_error)
            await invocation.context.cancel_scope.abort_run(translate_model_error(retry_error))
        if response is None:
            invocation.error_sources.append((error, None))
            invocation.model_tracker.record_error(callback_context)
        return response

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context
    ) -> None:
        """Register a tool call."""
        if not (invocation := get_current_invocation()):
            return
        await invocation.tool_tracker.register_call(tool, tool_args, tool_context)
        patch_agent(agent := tool_context.get_invocation_context().agent)
        if not isinstance(agent, LlmAgent):  # A Workflow's tool node has no callbacks to patch.
            await invocation.tool_tracker.start_call(tool, tool_args, tool_context)

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, result: Any
    ) -> None:
        """Record that a tool has returned."""
        if invocation := get_current_invocation():
            await invocation.tool_tracker.end_call(tool, tool_context, result)

    async def on_tool_error_callback(
        self,
        *,
        tool: BaseTool,
        tool_args: dict[str, Any],
        tool_context: Context,
        error: BaseException,
    ) -> None:
        """Record that `tool` raised `error`."""
        if not (invocation := get_current_invocation()):
            return
        invocation.error_sources.append((error, tool.name))
        invocation.tool_tracker.record_error(tool_context.function_call_id)
        task, cancel_scope = asyncio.current_task(), invocation.context.cancel_scope
        if isinstance(error, asyncio.CancelledError) and task and not task.cancelling():
            # The tool raised this without being cancelled, and ADK would end the run as a success.
            if not cancel_scope.is_cancelled:
                log_exception(error)
            cancel_scope.cancel(build_agent_error(f"The tool {tool.name}"))

    async def on_event_callback(
        self, *, invocation_context: InvocationContext, event: Event
    ) -> None:
        """Abort a pause that cannot resume, and collect the events under an `AgentTool`."""
        if event.partial or not (invocation := get_current_invocation()):
            return
        try:
            is_nested = invocation_context.session.id != invocation.session.runner_session.id
            can_resume = invocation.can_pause and not is_nested and is_confirmation_request(event)
            if (pending_ids := event.long_running_tool_ids) and not can_resume:
                calls = (call for call in event.get_function_calls() if call.id in pending_ids)
                names = ", ".join(str(call.name) for call in calls)
                raise build_paused_error(f"{names} (in {event.node_info.name or event.author})")
            for response in event.get_function_responses():
                if not event.error_code:  # Otherwise ADK generated it for a cancelled run.
                    invocation.tool_tracker.record_result(response.id, response.response)
                subject = f"The result of {response.name}"
                response.response = require_json_data(subject, response.response, for_model=True)
            if is_nested:
                await invocation.event_collector.add_event(event, invocation_context.session.id)
        except ProblemError as error:
            await invocation.context.cancel_scope.abort_run(error)
