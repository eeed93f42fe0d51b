"""One request's execution on the Runner."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from google.adk.agents import Context
from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.agents.run_config import RunConfig, StreamingMode  # type: ignore[attr-defined]
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.base_tool import BaseTool

from adk_function.context import RequestContext, get_invocation_hooks
from adk_function.errors import ProblemError, build_agent_error
from adk_function.exception_info import list_causes, log_exception
from adk_function.handler import Emit
from adk_function.models.events import ApprovalsAbandoned, SessionChanged
from adk_function.models.reply import Failure, Outcome, Reply
from adk_function.models.run import RunRequest
from adk_function.models.session import SessionUpdate
from adk_function.models.state import State, add_echo_hashes, check_state_size
from adk_function.runtime import confirmations, diagnosis
from adk_function.runtime.event_collector import EventCollector
from adk_function.runtime.failed_turn import close_abandoned_calls, close_failed_turn
from adk_function.runtime.model_tracker import ModelCallTracker, build_call_limit_error
from adk_function.runtime.profile import AgentProfile
from adk_function.runtime.request_session import RequestSession, create_empty_session
from adk_function.runtime.steps import AgentSteps
from adk_function.runtime.tool_tracker import ToolCallTracker

MAX_ECHOED_UPLOAD_BYTES = 3 * 2**20
"""A caller's own uploads are returned among the saved files only up to this total size."""


class Invocation:
    """Runs the agent for one request, and builds the outcome. It implements `InvocationHooks`."""

    def __init__(
        self, profile: AgentProfile, request: RunRequest, context: RequestContext, emit: Emit
    ) -> None:
        self.profile, self.request, self.context, self.emit = profile, request, context, emit
        snapshot = request.session or create_empty_session(context, request.user_id)
        kept_state, self.initial_delta = profile.state_schema.merge_sources(
            dict(request.state_delta), snapshot.state, dict(request.echoed_state or {})
        )
        self.initial_state = profile.state_schema.get_public_state(kept_state | self.initial_delta)
        self.session = RequestSession(profile, request, snapshot._replace(state=kept_state))
        self.pending = confirmations.find_pending_confirmations(snapshot.events)
        """The confirmations with which the previous turn paused."""
        if request.approvals:
            self.new_message = confirmations.build_decision_message(self.pending, request.approvals)
        else:
            self.new_message = request.message.to_genai()
        self.can_pause = bool(
            context.settings.approvals and request.supports_approvals and request.session
        )
        self.steps = AgentSteps()
        self.model_tracker = ModelCallTracker(context, profile.policy, self.steps)
        self.tool_tracker = ToolCallTracker(profile, context, emit, snapshot.id)
        self.tool_tracker.can_pause = self.can_pause
        self.tool_tracker.approval_ids = {each.call.id: each.approval_id for each in self.pending}
        self.event_collector = EventCollector(
            profile, self.model_tracker, self.tool_tracker, emit, is_streaming=request.streaming
        )
        self.error_sources: list[tuple[BaseException, str | None]] = []
        """Each exception of a tool with the tool's name, and each of a model with None."""
        self.checkpoint_lock = asyncio.Lock()
        self.checkpoint_event_count = 0
        """How many of the turn's events the last checkpoint holds."""
        self.has_answered = False
        """The agents have finished, and only a compaction summary may follow."""

    async def run_agent(self) -> tuple[Outcome, SessionUpdate]:
        """Run the agent, and return the outcome and what the turn added to the session."""
        context, session = self.context, self.session
        context.invocation = self
        try:
            outcome = await context.catch_failure(self.run_to_reply())
        finally:
            context.invocation = None
        update = session.build_update(session.new_events)
        if isinstance(outcome, Failure):
            update = self.build_unfinished_update()
            if outcome.text is not None or self.request.echoed_state is not None:
                with suppress(ProblemError):
                    outcome.state_delta = self.build_state_delta(update.state)
        uploads = [file.data for file in self.request.message.files]
        if outcome.artifacts and sum(map(len, uploads)) > MAX_ECHOED_UPLOAD_BYTES:
            outcome.artifacts = [a for a in outcome.artifacts if a.data not in uploads] or None
        outcome.conversation_dropped = list(session.rejected_parts.evictions.values()) or None
        session.files.release_files()
        return outcome, update

    async def run_to_reply(self) -> Reply:
        """Run the agent until it finishes or is cancelled. Raises `ProblemError` on any failure."""
        try:
            await self.context.cancel_scope.run_until_cancelled(self.consume_runner_events())
        except ProblemError as error:  # A slow summary must not lose the answer before it.
            if not (error.code == "deadline_exceeded" and self.has_answered):
                raise
        finally:
            self.model_tracker.record_summaries(self.session.new_events)
        await self.event_collector.complete_partial_messages()
        if self.model_tracker.unanswered_calls:
            raise diagnosis.build_empty_answer_error()
        if self.event_collector.open_tasks and self.request.session is None:
            raise diagnosis.build_unfinished_task_error(min(self.event_collector.open_tasks))
        return self.build_reply()

    async def consume_runner_events(self) -> None:
        """Iterate over the Runner's events, and pass each to the collector."""
        profile, session = self.profile, self.session.runner_session
        await self.context.cancel_scope.abort_if_cancelled()
        if self.pending and not self.request.approvals:
            await self.abandon_pending_calls()
        if profile.has_untracked_side_effects:
            await self.tool_tracker.begin_side_effect()
        events = profile.runner.run_async(
            user_id=session.user_id,
            session_id=session.id,
            new_message=self.new_message,
            state_delta=dict(self.initial_delta),
            run_config=RunConfig(
                streaming_mode=StreamingMode.SSE
                if self.event_collector.is_streaming
                else StreamingMode.NONE,
                custom_metadata=self.request.custom_metadata,
                **profile.run_options,
            ),
        )
        try:
            async with aclosing(events):
                async for event in events:
                    await self.event_collector.add_event(event, session.id)
                    if profile.has_untracked_side_effects and event.output is not None:
                        # The node may have had side effects.
                        await self.emit_session_change(is_call_starting=False)
        except ProblemError:
            raise
        except Exception as error:
            log_exception(error)
            raise self.translate_exception(error) from None

    async def abandon_pending_calls(self) -> None:
        """Tell the model the outcome of the pending calls, which a new message abandons."""
        response = confirmations.ABANDONED_RESPONSE
        approval_ids = tuple(each.approval_id for each in self.pending)
        try:
            await self.emit(ApprovalsAbandoned(self.session.runner_session.id, approval_ids))
        except ProblemError as error:
            if error.code != "idempotency_key_reused":
                raise
            response = confirmations.DECIDED_ELSEWHERE_RESPONSE
        self.session.extend_previous_turn(close_abandoned_calls(self.pending, response))

    def build_reply(self) -> Reply:
        """Build the reply. Raises `ProblemError` if the run gave no answer."""
        events, stats, runner = self.event_collector, self.context.stats, self.profile.runner
        if pending := confirmations.find_pending_confirmations(self.session.new_events):
            answer = events.get_answer_before_pause()
        else:
            answer = events.answers.get_final_answer(saved_files=bool(stats.artifacts))
        artifacts = stats.artifacts + events.transcript.get_earlier_media(answer.content)
        text = answer.content.text
        return Reply(
            request_id=self.context.request_id,
            text=text,
            output=answer.output,
            content=answer.content,
            state_delta=self.build_state_delta(self.session.runner_session.state),
            tools_started=stats.tools_started,
            usage=stats.usage,
            grounding_metadata=events.sources.get_grounding_metadata(text),
            artifacts=artifacts if artifacts or runner.artifact_service else None,
            memory_saved=stats.memory_saved if runner.memory_service else None,
            # Before a pause, a later step might still mask the intermediate messages.
            messages=None
            if pending and not self.profile.policy.show_steps
            else events.transcript.get_messages(),
            pending_approvals=[each.to_pending_approval() for each in pending] or None,
            **events.sources.get_answer_metadata(text),
        )

    def build_state_delta(self, state: State) -> State:
        """Return the declared keys that the run changed. A front end gets all declared keys."""
        public = self.profile.state_schema.get_public_state(state)
        changed = {k: value for k, value in public.items() if value != self.initial_state.get(k)}
        if changed:
            check_state_size(public, self.context.settings.max_body_bytes)
        if self.request.echoed_state is None:
            return changed
        return add_echo_hashes(public, dict(self.request.state_delta))

    def build_unfinished_update(self, *, is_running: bool = False) -> SessionUpdate:
        """Return the turn so far, with a response for each tool call that has none."""
        events = close_failed_turn(
            self.session.new_events,
            self.tool_tracker.calls,
            self.event_collector.open_tasks,
            self.pending if self.request.approvals else (),
            is_running=is_running,
        )
        return self.session.build_update(events)

    async def emit_session_change(self, *, is_call_starting: bool) -> None:
        """Emit the turn so far, if the client takes checkpoint tokens.

        One checkpoint covers the start of all the calls that a model requested together.
        """
        if not (self.request.conversation and self.request.conversation.emits_checkpoints):
            return
        # A call waits until the checkpoint that covers it is sent.
        async with self.checkpoint_lock:
            event_count = len(self.session.new_events)
            if is_call_starting and event_count == self.checkpoint_event_count:
                return
            self.checkpoint_event_count = event_count
            update, state = self.build_unfinished_update(is_running=True), None
            with suppress(ProblemError):
                state = self.build_state_delta(update.state)
            await self.emit(SessionChanged(update, state))

    def translate_exception(self, error: BaseException) -> ProblemError:
        """Convert the exception that ended the run to the error that the caller gets."""
        for cause in list_causes(error):
            if isinstance(cause, LlmCallsLimitExceededError):
                self.context.stats.model_calls.pop()  # ADK rejected the call that we had recorded.
                return build_call_limit_error()
            if problem := diagnosis.translate_adk_error(cause):
                return problem
            for known_error, tool_name in self.error_sources:
                if cause is known_error and tool_name:
                    return build_agent_error(f"The tool {tool_name}")
                if cause is known_error:
                    message_error = self.session.rejected_parts.message_error
                    return message_error or diagnosis.translate_model_error(cause)
            if isinstance(cause, ValueError) and (
                problem := self.model_tracker.find_pending_response_error()
            ):
                return problem
        return build_agent_error()

    async def start_model_call(
        self, callback_context: Context, llm_request: LlmRequest, *, is_gemini: bool
    ) -> None:
        """Record a model call, and tell `patches.gemini` how to retry and stream it."""
        call = await self.model_tracker.start_call(callback_context, llm_request.model)
        self.session.rejected_parts.remove_from_request(llm_request)
        if not (is_gemini and (step := self.steps.find_step(callback_context))):
            return
        if self.request.session is None:  # No later request could use a context cache.
            llm_request.cache_config = None
        name, policy = step.agent.name, self.profile.policy
        is_final_agent = not step.is_nested and name in policy.final_agents
        call.config = llm_request.config
        call.may_be_empty = step.has_used_tool and (
            not is_final_agent or step.author in self.event_collector.answers.tool_call_texts
        )
        call.is_streamed = not step.is_nested and self.event_collector.can_stream(name)
        if call.is_streamed and name in policy.unobserved_agents:
            call.on_text = partial(self.event_collector.text.emit_text, name)
        if call.is_streamed and self.profile.shows_reasoning:
            call.on_reasoning = self.event_collector.emit_reasoning
            self.event_collector.direct_reasoning_authors.add(name)

    async def start_tool_call(
        self, tool: BaseTool, arguments: dict[str, Any], tool_context: Context
    ) -> None:
        """Record a tool call that is about to run, or abort the run."""
        await self.tool_tracker.start_call(tool, arguments, tool_context)

    def record_tool_result(self, call_id: str | None, result: Any) -> None:
        """Record a tool's result, after the author's callbacks."""
        self.tool_tracker.record_result(call_id, result)


def get_current_invocation() -> Invocation | None:
    """Return the current request's invocation, while its agent runs."""
    return hooks if isinstance(hooks := get_invocation_hooks(), Invocation) else None
