"""Recording an invocation's model calls, and validating their responses."""

from collections.abc import Hashable
from typing import Any

from google.adk.agents import Context, LlmAgent
from google.adk.events import Event
from google.adk.models.llm_response import LlmResponse

from adk_function.context import RequestContext
from adk_function.errors import ProblemError
from adk_function.inspection.output_schema import parse_output
from adk_function.inspection.streaming import StreamingPolicy, iter_text_modifiers
from adk_function.inspection.tree import is_task
from adk_function.models.json_values import to_json_data
from adk_function.models.llm_response import has_stopped_early
from adk_function.models.messages import get_text
from adk_function.models.stats import ModelCall
from adk_function.runtime.diagnosis import build_response_error, is_incomplete
from adk_function.runtime.steps import AgentStep, AgentSteps


class ModelCallTracker:
    """The model calls of one invocation, including those of agents under an `AgentTool`."""

    def __init__(self, context: RequestContext, policy: StreamingPolicy, steps: AgentSteps) -> None:
        self.context, self.policy, self.steps = context, policy, steps
        self.latest_calls: dict[Hashable, ModelCall] = {}
        """By execution key."""
        self.unanswered_calls: set[Hashable] = set()
        """The execution keys of the calls that have had no response and no error."""
        self.response_texts: set[str] = set()
        """The text of each response, before any callback changed it."""
        self.error_codes: set[str] = set()
        """The models' own error codes. ADK also puts exceptions in an event's `error_code`."""

    async def start_call(self, callback_context: Context, model: str | None) -> ModelCall:
        """Record a call of `model`. Abort the run if it is cancelled or at its limit of calls."""
        context, call = self.context, ModelCall(model)
        await context.cancel_scope.abort_if_cancelled()
        if (limit := context.settings.max_model_calls) and len(context.stats.model_calls) >= limit:
            await context.cancel_scope.abort_run(build_call_limit_error())
        context.stats.model_calls.append(call)
        self.latest_calls[get_execution_key(callback_context)] = call
        self.unanswered_calls.add(get_execution_key(callback_context))
        return call

    def record_response(self, callback_context: Context, response: LlmResponse) -> None:
        """Record a complete response. It is validated later, after the author's callbacks."""
        key = get_execution_key(callback_context)
        self.unanswered_calls.discard(key)
        if call := self.latest_calls.get(key):  # One streamed call may give several responses.
            call.tokens = response.usage_metadata or call.tokens
            call.model = response.model_version or call.model
            self.response_texts.add(get_text(response.content))
        if response.error_code:
            self.error_codes.add(response.error_code)
        reason = response.finish_reason or response.error_code
        self.context.stats.finish_reason = getattr(reason, "name", reason)
        if step := self.steps.find_step(callback_context):
            step.pending_response = response

    def record_error(self, callback_context: Context) -> None:
        """Record that the agent's model call raised an exception."""
        self.latest_calls.pop(get_execution_key(callback_context), None)
        self.unanswered_calls.discard(get_execution_key(callback_context))

    def record_summaries(self, events: list[Event]) -> None:
        """Record the model calls of compaction, which no plugin sees."""
        summaries = (event for event in events if event.actions.compaction and event.usage_metadata)
        self.context.stats.model_calls += [ModelCall(None, e.usage_metadata) for e in summaries]

    def is_from_model(self, event: Event) -> bool:
        """Whether `event` has a model's finish reason or error code."""
        return bool(event.finish_reason or event.error_code in self.error_codes)

    def validate_response(
        self, response: LlmResponse, step: AgentStep | None, *, is_from_model: bool
    ) -> Any:
        """Return the response as validated JSON data if its agent has an `output_schema`.

        Raises `ProblemError` if the response is blocked, truncated or does not fit the schema.
        """
        text = get_text(response.content)
        if (is_from_model and has_stopped_early(response)) or is_incomplete(response):
            # The caller may not read an intermediate agent's text, which a later step might mask.
            final = self.policy.final_agents
            is_answer = step and not step.is_nested and (step.agent.name in final or not final)
            raise build_response_error(response, to_json_data(text) if is_answer else None)
        agent = step and step.agent
        if not (isinstance(agent, LlmAgent) and agent.output_schema) or is_task(agent):
            return None  # A task asks its questions in prose, and ADK validates its result.
        if response.get_function_calls() or response.get_function_responses() or not text.strip():
            return None
        try:
            return parse_output(agent.output_schema, text)
        except ProblemError:
            if text in self.response_texts:  # A callback or plugin may answer in prose.
                raise
        return None

    def find_pending_response_error(self) -> ProblemError | None:
        """Validate the responses that never became events because ADK's own validation failed."""
        for step in self.steps.values():
            agent = step.agent
            if step.pending_response and isinstance(agent, LlmAgent) and agent.output_schema:
                try:
                    self.validate_response(step.pending_response, step, is_from_model=True)
                except ProblemError as error:
                    if any(iter_text_modifiers(agent, self.policy.plugins)):
                        error.text = None  # Our copy of the text precedes their changes.
                    return error
        return None


def get_execution_key(callback_context: Context) -> Hashable:
    """Identify one execution of an agent, which may run concurrently as a worker or a tool."""
    context = callback_context
    return context.invocation_id, context.branch, context.node_path, context.agent_name


def build_call_limit_error() -> ProblemError:
    """Build the error for a run that has reached its limit of model calls."""
    detail = "The run needs more model calls than it may make. Raise AGENT_MAX_MODEL_CALLS."
    return ProblemError("model_call_limit", detail)
