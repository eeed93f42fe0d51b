"""Delivering an event's final outcome to the agent's `on_reply` hook."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from adk_function.cancellation import CancelScope
from adk_function.context import RequestContext
from adk_function.errors import ProblemError
from adk_function.handler import Emit, Handler
from adk_function.hashing import compute_digest
from adk_function.hooks import call_hook
from adk_function.idempotency.lease import IdempotencyLease, KeyRecord, Stage
from adk_function.idempotency.store import IdempotencyStore
from adk_function.middleware.idempotency import is_final_outcome
from adk_function.models.event_run import HandledResult
from adk_function.models.reply import Outcome
from adk_function.models.run import RunRequest, RunResult

MIN_TIMEOUT_SECONDS = 15
"""The shortest timeout of `on_reply`. The platform waits for 30 s after the request's deadline."""


class OnReplyMiddleware:
    """Calls `on_reply` once the outcome is stored, and on each redelivery until it has returned."""

    def __init__(
        self, inner: Handler, store: IdempotencyStore, on_reply: Callable[..., Any]
    ) -> None:
        self.inner, self.store, self.on_reply = inner, store, on_reply

    async def __call__(self, request: RunRequest, context: RequestContext, emit: Emit) -> RunResult:
        """Run the request. If it is an event with a final outcome, deliver that outcome."""
        if request.delivery is None:
            return await self.inner(request, context, emit)
        result = await self.inner(replace(request, requires_stored_outcome=True), context, emit)
        if is_final_outcome(result.outcome):
            try:
                await self.deliver_outcome(result.outcome, request, context)
            except ProblemError:
                context.stats.has_side_effects = False  # A redelivery only replays the outcome.
                raise
            return HandledResult(**vars(result))
        return result

    async def deliver_outcome(
        self, outcome: Outcome, request: RunRequest, context: RequestContext
    ) -> None:
        """Call `on_reply` under a second key, unless an earlier call has returned.

        The call has its own cancel scope, so it continues if the caller disconnects.
        """
        request_scope = context.cancel_scope
        min_timeout = min(MIN_TIMEOUT_SECONDS, request_scope.timeout_seconds)
        scope = CancelScope(max(request_scope.remaining_seconds, min_timeout))
        key = compute_digest("on_outcome", context.operation_key)
        lease = self.store.create_lease(key, request, context, scope)
        lease.record.outcome_id = outcome.request_id

        def is_for_earlier_outcome(last: KeyRecord) -> bool:
            """Whether a redrive has replaced the outcome of `last`. Older records name none."""
            if last.outcome_id is None:
                return not context.stats.is_replay
            return last.outcome_id != outcome.request_id

        if await lease.acquire_key(is_for_earlier_outcome):
            return
        lease.grace_seconds = math.inf  # A thread cannot be stopped, and may return at any time.
        try:
            await scope.run_until_cancelled(self.call_with_lease(lease, request, outcome))
        except ProblemError:
            if not scope.is_cancelled:
                raise
            detail = (
                f"The agent's on_reply took over {scope.timeout_seconds:.0f} seconds. "
                "Raise AGENT_DEADLINE_SECONDS."
            )
            raise ProblemError("deadline_exceeded", detail) from None

    async def call_with_lease(
        self, lease: IdempotencyLease, request: RunRequest, outcome: Outcome
    ) -> None:
        """Call `on_reply`, and record whether it returned."""
        stage: Stage = "free"
        try:
            await call_hook("on_reply", self.on_reply, request.delivery, outcome)
            stage = "done"
        finally:
            with suppress(ProblemError):  # The error is logged, and the lease expires by itself.
                await asyncio.shield(lease.advance_stage(stage))
