"""`notifications/cancelled`, which may reach another instance than the call that it cancels."""

from collections.abc import Callable
from dataclasses import dataclass

from adk_function.cancellation import CancelScope
from adk_function.context import RequestContext
from adk_function.errors import ProblemError
from adk_function.handler import Emit, Handler
from adk_function.hashing import compute_digest
from adk_function.idempotency.store import IdempotencyStore
from adk_function.models.events import RunEvent, SideEffectStarting
from adk_function.models.run import RunRequest, RunResult


class CallCancelledError(ProblemError):
    """The client has cancelled the call."""

    def __init__(self) -> None:
        super().__init__("outcome_unknown", "The client cancelled the call, which stopped the run.")


class CallRegistry:
    """Tracks this instance's running calls, and records cancellations in `store` for the others."""

    def __init__(self, store: IdempotencyStore) -> None:
        self.store = store
        self.running_calls: dict[CancelScope, str] = {}
        """The key of each call that is running."""

    def compute_key(self, session_id: str, call_id: object, context: RequestContext) -> str:
        """Return a call's key. No other session or authenticated user gets the same key."""
        user_id = context.principal.user_id if context.principal else None
        digest = compute_digest(self.store.function_name, user_id, session_id, call_id)
        return f"mcp-cancellations/{digest}"

    async def cancel_call(self, key: str, context: RequestContext) -> None:
        """Cancel the call `key` here, and record that. Raises `store_unavailable`."""
        for cancel_scope, running_key in self.running_calls.items():
            if running_key == key:
                cancel_scope.cancel(CallCancelledError())
        if bucket := self.store.bucket:
            await bucket.create_object(f"{key}/0", b"", context.cancel_scope.get_store_timeout())

    async def raise_if_cancelled(self, key: str, context: RequestContext) -> None:
        """Raise `ProblemError` if the store has a cancellation of `key`, or cannot be read."""
        bucket = self.store.bucket
        if bucket and await bucket.list_names(key, context.cancel_scope.get_store_timeout()):
            raise CallCancelledError


@dataclass(frozen=True)
class CancellationMiddleware:
    """Runs `inner` as the call `key`, and prevents its side effects once that is cancelled."""

    inner: Handler
    registry: CallRegistry
    key: str
    on_cancelled: Callable[[], None]
    """Called when the run ends, if the cancellation stopped it."""

    async def __call__(self, request: RunRequest, context: RequestContext, emit: Emit) -> RunResult:
        """Run the request, and read the store before each side effect."""

        async def intercept_event(event: RunEvent) -> None:
            if isinstance(event, SideEffectStarting):
                await self.registry.raise_if_cancelled(self.key, context)
            await emit(event)

        cancel_scope = context.cancel_scope
        self.registry.running_calls[cancel_scope] = self.key
        try:
            return await self.inner(request, context, intercept_event)
        finally:
            del self.registry.running_calls[cancel_scope]
            error = cancel_scope.cancellation.result() if cancel_scope.is_cancelled else None
            if isinstance(error, CallCancelledError):
                self.on_cancelled()
