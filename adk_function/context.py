"""The state of one HTTP request, and the context variable through which ADK's hooks find it."""

import sys
import uuid
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from google.adk.agents import Context
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.base_tool import BaseTool

from adk_function.admission import MemoryBudget, MemoryReservation
from adk_function.cancellation import CancelScope
from adk_function.errors import ProblemError, build_agent_error
from adk_function.exception_info import log_exception
from adk_function.hashing import compute_digest
from adk_function.models.principal import Principal
from adk_function.models.reply import Failure, Outcome
from adk_function.models.run import RunRequest
from adk_function.models.stats import RunStats
from adk_function.settings import Settings


class InvocationHooks(Protocol):
    """What the callbacks in `patches/` and the tool tracker call on the running invocation."""

    request: RunRequest

    async def start_model_call(
        self, callback_context: Context, llm_request: LlmRequest, *, is_gemini: bool
    ) -> None:
        """Record a model call that is about to be sent, or abort the run."""

    async def start_tool_call(
        self, tool: BaseTool, arguments: dict[str, Any], tool_context: Context
    ) -> None:
        """Record a tool call that is about to run, or abort the run."""

    def record_tool_result(self, call_id: str | None, result: Any) -> None:
        """Record a tool's result, after the author's callbacks."""

    async def emit_session_change(self, *, is_call_starting: bool) -> None:
        """Emit the turn so far, if the client takes checkpoint tokens."""


class ResponseBudget:
    """The capacity of the HTTP response. This base class has no limit."""

    def get_max_token_length(self, outcome: Outcome | None = None) -> int:
        """Return the length of the longest conversation token that fits beside `outcome`."""
        return sys.maxsize


class RequestContext:
    """The mutable state of one request, from its arrival to its response."""

    def __init__(
        self, settings: Settings, memory_budget: MemoryBudget | None = None, mount_path: str = ""
    ) -> None:
        self.settings = settings
        self.request_id = generate_id()
        self.mount_path = mount_path
        """The path under which a larger ASGI app has mounted the server."""
        self.principal: Principal | None = None
        """The authenticated end user. It is None for a trusted caller, such as a back end."""
        self.log_labels = {"request_id": self.request_id}
        self.operation_key = self.request_id
        """The seed of `idempotency_key`. A repeat of a keyed request or of a turn has the same."""
        self.cancel_scope = CancelScope(settings.deadline_seconds)
        self.reservation = MemoryReservation(memory_budget or MemoryBudget())
        self.response_budget = ResponseBudget()
        self.stats = RunStats()
        self.invocation: InvocationHooks | None = None
        """Set while the agent runs."""

    @contextmanager
    def set_as_current(self) -> Iterator[None]:
        """Make this the current context for a block. Tasks that outlive the block are cancelled."""
        try:
            with CURRENT_CONTEXT.set(self):
                yield
        finally:
            self.reservation.set_reserved_bytes()
            self.cancel_scope.close()
            # A pooled connection that a tool opened keeps this context alive, so release these.
            self.stats, self.response_budget = RunStats(), ResponseBudget()

    async def catch_failure[T](self, work: Awaitable[T]) -> T | Failure:
        """Await `work`, and return any exception that it raises as a `Failure`."""
        try:
            return await work
        except ProblemError as error:
            return self.build_failure(error)
        except Exception as error:
            log_exception(error)
            return self.build_failure(build_agent_error())

    def build_failure(self, error: ProblemError) -> Failure:
        """Describe `error` for the caller, with the tools, files and usage of the run so far."""
        stats = self.stats
        failure = Failure.from_problem(
            error,
            self.request_id,
            tools_started=stats.tools_started,
            artifacts=stats.artifacts or None,
            usage=stats.usage if stats.model_calls else None,
        )
        has_side_effects = stats.has_side_effects or error.has_side_effects
        return failure.mark_side_effects() if has_side_effects else failure


CURRENT_CONTEXT: ContextVar[RequestContext | None] = ContextVar("request_context", default=None)


def get_current_context() -> RequestContext | None:
    """Return the context of the request that this task or thread serves.

    Outside a request this returns None, and every hook and patch then does nothing.
    """
    return CURRENT_CONTEXT.get()


def get_invocation_hooks() -> InvocationHooks | None:
    """Return the current request's invocation, while its agent runs."""
    return context.invocation if (context := get_current_context()) else None


def generate_id() -> str:
    """Return a random id."""
    return uuid.uuid4().hex


def idempotency_key(*parts: str) -> str:
    """Return a key for a tool to pass to its own API. It is the same whenever the turn runs again.

    A turn runs again when a keyed request or an event is repeated, or when the same message is sent
    with the same conversation token. Put the operation and its arguments in `parts`, so that two
    operations in one run get different keys.
    """
    context = get_current_context()
    return compute_digest(context.operation_key if context else generate_id(), *parts)
