"""Making the decision on a set of pending approvals take effect exactly once.

ADK runs an approved tool again each time that it gets the same session and decision. So a decision
gets an idempotency key that is derived from the approvals, whatever key its caller sent.
"""

from collections.abc import Iterable
from dataclasses import replace

from adk_function.context import RequestContext
from adk_function.conversation.codec import ConversationCodec
from adk_function.errors import ProblemError, SetupError
from adk_function.handler import Emit, Handler
from adk_function.hashing import compute_digest
from adk_function.idempotency.store import IdempotencyStore
from adk_function.models.approvals import ApprovalDecision
from adk_function.models.events import ApprovalsAbandoned, RunEvent
from adk_function.models.run import RunRequest, RunResult


class ApprovalMiddleware:
    """Keys each decision for `inner`, which must contain `IdempotencyMiddleware`."""

    def __init__(self, inner: Handler, store: IdempotencyStore, codec: ConversationCodec) -> None:
        if not (codec.settings.conversation_keys and store.bucket):
            raise SetupError(
                "AGENT_APPROVALS requires AGENT_CONVERSATION_KEYS and AGENT_IDEMPOTENCY_URI. "
                "`make run` sets both locally, and `make setup` creates both on Google Cloud."
            )
        self.inner, self.store, self.codec = inner, store, codec

    async def __call__(self, request: RunRequest, context: RequestContext, emit: Emit) -> RunResult:
        """Run a decision at most once. Let a new message revoke the pending approvals."""

        async def intercept_event(event: RunEvent) -> None:
            if isinstance(event, ApprovalsAbandoned):
                await self.revoke_approvals(event, request, context)
            await emit(event)

        if not request.approvals:
            return await self.inner(request, context, intercept_event)
        if not (request.conversation and request.conversation.tokens):
            detail = "A decision needs the conversation token of the reply that asked for it."
            raise ProblemError("invalid_conversation", detail)
        # Only the holder of a valid token may decide, or read the stored outcome.
        session = self.codec.load_session(request.conversation.tokens, request.user_id)
        key = compute_approval_key(session.id, (decision.id for decision in request.approvals))
        try:
            return await self.inner(replace(request, idempotency_key=key), context, emit)
        except ProblemError as error:
            if error.code == "idempotency_key_reused":
                error.detail = (
                    "These approvals already have another decision, or a new message revoked them. "
                    "Send a new message."
                )
            raise

    async def revoke_approvals(
        self, event: ApprovalsAbandoned, request: RunRequest, context: RequestContext
    ) -> None:
        """Record that the approvals can no longer be decided.

        Raises `idempotency_key_reused` if they already have a decision.
        """
        no_decisions = (ApprovalDecision.model_construct(id=i, approved=None) for i in event.ids)
        key = compute_approval_key(event.session_id, event.ids)
        request = replace(request, idempotency_key=key, approvals=tuple(no_decisions))
        lease = self.store.create_lease(
            self.store.compute_key(request), request, context, context.cancel_scope
        )
        if await lease.acquire_key() is None:
            await lease.advance_stage("done")


def compute_approval_key(session_id: str, approval_ids: Iterable[str]) -> str:
    """Return the idempotency key of a pause. No Idempotency-Key header can have its line break."""
    return f"approval\n{compute_digest(session_id, sorted(approval_ids))}"
