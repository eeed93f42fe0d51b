"""The two exception types, and the table of the error codes that a caller can get."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pydantic import BaseModel


class ProblemType(NamedTuple):
    """The HTTP status and title of one error code."""

    status: int
    title: str
    transient: bool = False
    """The same request may succeed later."""


PROBLEMS = {
    "invalid_json": ProblemType(400, "The body is not JSON"),
    "unauthenticated": ProblemType(401, "The request has no valid credentials"),
    "forbidden": ProblemType(403, "The caller may not send this request"),
    "not_found": ProblemType(404, "No such route"),
    "method_not_allowed": ProblemType(405, "The route does not take this method"),
    "request_in_progress": ProblemType(
        409, "The first request with this key is still running", True
    ),
    "request_too_large": ProblemType(413, "The request is too large"),
    "unsupported_media_type": ProblemType(415, "The content type is not JSON"),
    "invalid_request": ProblemType(422, "The request is not valid"),
    "invalid_conversation": ProblemType(422, "The conversation token is not valid"),
    "conversation_not_configured": ProblemType(422, "There is no key for conversations"),
    "continuation_not_supported": ProblemType(422, "The request needs a stored session"),
    "agent_paused": ProblemType(422, "The agent paused, and cannot be resumed"),
    "content_blocked": ProblemType(422, "The model's provider blocked the content"),
    "idempotency_key_reused": ProblemType(422, "The key was used for another request"),
    "idempotency_not_configured": ProblemType(422, "There is no idempotency store"),
    "queue_not_configured": ProblemType(422, "There is no queue for background jobs"),
    "model_rate_limited": ProblemType(429, "The model is rate limited", True),
    "agent_failed": ProblemType(500, "The agent failed", True),
    "model_call_limit": ProblemType(500, "The run reached its limit of model calls"),
    "outcome_unknown": ProblemType(500, "The run was interrupted, and may have had side effects"),
    "reply_too_large": ProblemType(500, "The reply is too large to send"),
    "model_failed": ProblemType(502, "The model gave no usable answer", True),
    "overloaded": ProblemType(503, "The instance has no capacity for the request", True),
    "store_unavailable": ProblemType(503, "The idempotency store cannot be reached", True),
    "queue_unavailable": ProblemType(503, "The job could not be queued", True),
    "auth_unavailable": ProblemType(503, "The issuer's keys cannot be fetched", True),
    "deadline_exceeded": ProblemType(504, "The deadline passed", True),
}

STORED_SESSIONS = "For this, run the agent with stored sessions: see docs/approvals.md."
TRY_AGAIN = "Wait, then send the request again."


class FieldError(BaseModel):
    """What is wrong with one field of a request."""

    pointer: str
    detail: str


class ProblemError(Exception):
    """A request's failure. Callers read `detail`: keep values and exception text out of it."""

    def __init__(
        self,
        code: str,
        detail: str,
        *,
        errors: Sequence[FieldError] = (),
        transient: bool | None = None,
        retry_after: int | None = None,
        text: str | None = None,
        has_side_effects: bool = False,
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.errors = list(errors)
        self.transient = PROBLEMS[code].transient if transient is None else transient
        self.retry_after = retry_after
        self.text = text
        """The text of a truncated answer."""
        self.has_side_effects = has_side_effects
        """An earlier run of the same request may have had side effects."""


class SetupError(Exception):
    """An error in the agent or the settings, which stops start-up."""


def build_field_error(path: Sequence[str | int], detail: str) -> FieldError:
    """Build the error for the field at `path`, with an RFC 6901 pointer."""
    steps = (str(step)[:100].replace("~", "~0").replace("/", "~1") for step in path)
    return FieldError(pointer="".join(f"/{step}" for step in steps), detail=detail)


def build_invalid_request_error(*errors: FieldError) -> ProblemError:
    """Build the `invalid_request` error for these field errors."""
    first = errors[0]
    detail = f"{first.pointer}: {first.detail}" if first.pointer else first.detail
    return ProblemError("invalid_request", detail, errors=errors[:20])


def build_continuation_error(name: str) -> ProblemError:
    """Build the error for the field `name`, which needs a stored session."""
    return ProblemError(
        "continuation_not_supported",
        f"{name} continues an earlier run, and this function stores none. Send only the messages "
        f"of the user and the model. {STORED_SESSIONS}",
    )


def build_agent_error(source: str = "A tool or callback") -> ProblemError:
    """Build the error for an exception that `source`, in the agent's own code, raised."""
    return ProblemError(
        "agent_failed",
        f"{source} raised an exception. Fix it, or catch it and return an error for the model to "
        "read. The log has its stack trace, under the request id.",
    )


def build_overloaded_error(reason: str) -> ProblemError:
    """Build the error for an instance that cannot accept more work."""
    return ProblemError("overloaded", f"{reason} {TRY_AGAIN}", retry_after=2)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert an `ImportError` in the block to a `SetupError` that names `extra`."""
    try:
        yield
    except ImportError as error:
        raise build_missing_extra_error(extra, error.name) from None


def build_missing_extra_error(extra: str, module: str | None) -> SetupError:
    """Build the error that says to install `extra`, because `module` is missing."""
    return SetupError(
        f"The module {module} is missing. Install adk-function[{extra}]: add it to the `function` "
        "group in pyproject.toml and run `make requirements`."
    )
