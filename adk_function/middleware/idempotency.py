"""Running a keyed request at most once."""

from dataclasses import replace

from adk_function.context import RequestContext
from adk_function.errors import TRY_AGAIN, ProblemError
from adk_function.handler import Emit, Handler
from adk_function.idempotency.lease import IdempotencyLease, KeyRecord, build_unknown_outcome_error
from adk_function.idempotency.store import IdempotencyStore
from adk_function.models.event_run import EventRequest, RedriveGrant
from adk_function.models.events import RunEvent, SideEffectStarting
from adk_function.models.reply import Failure, Outcome, Reply
from adk_function.models.run import RunRequest, RunResult, TokenMetadata

SAVE_GRACE_SECONDS = 5
"""How long after the deadline an outcome may still be stored."""


class IdempotencyMiddleware:
    """Holds a lease on the request's key while `inner` runs, or replays the key's outcome."""

    def __init__(self, inner: Handler, store: IdempotencyStore) -> None:
        self.inner, self.store = inner, store

    async def __call__(self, request: RunRequest, context: RequestContext, emit: Emit) -> RunResult:
        """Run the request, unless an earlier request with its key has run."""
        if request.idempotency_key is None:
            return await self.inner(request, context, emit)
        key = self.store.compute_key(request)
        lease = self.store.create_lease(key, request, context, context.cancel_scope)
        grant = request.redrive if isinstance(request, EventRequest) else None
        lease.record.redrive_id = grant.redrive_id if grant else None
        record = await lease.acquire_key(lambda last: can_redrive(last, grant))
        context.operation_key = lease.key
        if record is None:
            result = await self.run_with_lease(lease, request, context, emit)
            if is_last_attempt(request, lease.record.attempt):
                result = replace(result, outcome=make_final(result.outcome, context))
            await save_result(lease, result, request)
        elif record.outcome is None:
            reason = f"Request {record.request_id} ended after a side effect may have begun."
            result = RunResult(context.build_failure(build_unknown_outcome_error(reason)))
            if request.requires_stored_outcome:  # Otherwise a stalled run may still store its own.
                await save_result(lease, result, request)
        else:
            context.stats.is_replay = True
            outcome = record.outcome
            context.stats.has_side_effects = record.side_effects or isinstance(outcome, Reply)
            if record.side_effects and isinstance(outcome, Failure):
                outcome = outcome.mark_side_effects()
            result = RunResult(outcome, token_metadata=record.token_metadata or TokenMetadata())
        return result

    async def run_with_lease(
        self, lease: IdempotencyLease, request: RunRequest, context: RequestContext, emit: Emit
    ) -> RunResult:
        """Run `inner`, and record its first side effect before that begins."""

        async def intercept_event(event: RunEvent) -> None:
            await emit(event)  # An outer middleware may still prevent the side effect.
            if isinstance(event, SideEffectStarting):
                await lease.record_side_effect()

        result = await context.catch_failure(self.inner(request, context, intercept_event))
        return RunResult(result) if isinstance(result, Failure) else result


def can_redrive(last: KeyRecord, grant: RedriveGrant | None) -> bool:
    """Whether `grant` allows another run after the record `last`. A reply is never run again."""
    if not grant or grant.redrive_id == last.redrive_id or isinstance(last.outcome, Reply):
        return False
    return grant.force or not last.side_effects


def is_last_attempt(request: RunRequest, claim_count: int) -> bool:
    """Whether `on_reply` must get this attempt's outcome, because no other attempt follows.

    `claim_count` stands in for the attempt number of a sender that reports none, such as Eventarc.
    """
    if not (isinstance(request, EventRequest) and request.requires_stored_outcome):
        return False
    assert request.delivery
    return (request.attempt or claim_count) >= request.delivery.max_attempts


def make_final(outcome: Outcome, context: RequestContext) -> Outcome:
    """Return `outcome`, changed so that `is_final_outcome` is true for it."""
    if isinstance(outcome, Reply) or is_final_outcome(outcome):
        return outcome
    if outcome.code == "outcome_unknown":  # A disconnect before any side effect.
        detail = "The sender stopped waiting for the response."
        outcome = context.build_failure(ProblemError("deadline_exceeded", detail))
    detail = f"{outcome.detail.removesuffix(TRY_AGAIN)} This was the last attempt."
    changes = {"retryable": False, "retry_after": None, "detail": " ".join(detail.split())}
    return outcome.model_copy(update=changes)


async def save_result(lease: IdempotencyLease, result: RunResult, request: RunRequest) -> None:
    """Store a result that a repeat must get. After any other result, release the key.

    A store error is logged. It is raised only if the request requires a stored outcome.
    """
    lease.grace_seconds = SAVE_GRACE_SECONDS
    outcome = result.outcome
    must_store = request.requires_stored_outcome and is_final_outcome(outcome)
    try:
        if must_store or isinstance(outcome, Reply) or outcome.has_partial_result:
            await lease.advance_stage("done", result)
        else:
            await lease.advance_stage("free")
    except ProblemError:
        if must_store:
            raise


def is_final_outcome(outcome: Outcome) -> bool:
    """Whether another attempt would be useless or unsafe.

    A disconnect before any side effect is not final.
    """
    if isinstance(outcome, Reply):
        return True
    return outcome.side_effects if outcome.code == "outcome_unknown" else not outcome.retryable
