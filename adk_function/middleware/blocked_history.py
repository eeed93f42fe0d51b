"""Recovering from a blocked message that the client keeps in its history.

A chat client resends a message that got no answer. If the model's provider blocked that message, it
would block every later request too.
"""

from dataclasses import replace
from itertools import pairwise

from adk_function.context import RequestContext
from adk_function.handler import Emit, Handler
from adk_function.models.events import ReasoningDelta, RunEvent, TextDelta
from adk_function.models.messages import ContextTurn
from adk_function.models.reply import Eviction, Failure
from adk_function.models.run import RunRequest, RunResult


class BlockedHistoryMiddleware:
    """Runs a request again without its unanswered messages, if its first model call is blocked."""

    def __init__(self, inner: Handler) -> None:
        self.inner = inner

    async def __call__(self, request: RunRequest, context: RequestContext, emit: Emit) -> RunResult:
        """Run the request. A run that started a tool or sent text is never repeated."""
        if request.delivery or not (unanswered_ids := find_unanswered_turns(request)):
            return await self.inner(request, context, emit)
        has_sent_text = False

        async def intercept_event(event: RunEvent) -> None:
            nonlocal has_sent_text
            has_sent_text |= isinstance(event, TextDelta | ReasoningDelta)
            await emit(event)

        result, stats = await self.inner(request, context, intercept_event), context.stats
        is_blocked = (
            isinstance(result.outcome, Failure) and result.outcome.code == "content_blocked"
        )
        has_progress = has_sent_text or stats.has_side_effects or stats.tools_started
        if not is_blocked or has_progress or len(stats.model_calls) > 1:
            return result
        history = tuple(turn for turn in request.history if id(turn) not in unanswered_ids)
        result = await self.inner(replace(request, history=history), context, emit)
        if result.outcome.conversation or not isinstance(result.outcome, Failure):
            size = sum(len(turn.text) for turn in request.history if id(turn) in unanswered_ids)
            eviction = Eviction(kind="turns", name="unanswered messages", bytes=size)
            earlier_evictions = result.outcome.conversation_dropped or []
            result.outcome.conversation_dropped = [*earlier_evictions, eviction]
        return result


def find_unanswered_turns(request: RunRequest) -> set[int]:
    """Return the `id` of each user turn in the history that another user turn follows."""
    turns = [turn for turn in request.history if not isinstance(turn, ContextTurn)]
    pairs = pairwise([*turns, request.message])
    return {id(turn) for turn, next_turn in pairs if turn.role == next_turn.role == "user"}
