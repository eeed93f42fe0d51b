"""What the run of an event adds to `RunRequest` and `RunResult`."""

from dataclasses import dataclass

from pydantic import BaseModel

from adk_function.models.run import RunRequest, RunResult


class RedriveGrant(BaseModel, frozen=True, defer_build=True):
    """An operator's permission to run a failed event again. The idempotency store holds it."""

    redrive_id: str
    """Names one `make redrive`, which runs each key at most once."""
    force: bool
    """Run the event even if it may have had a side effect."""
    has_original_id: bool
    """The push has the id under which its message was first delivered."""
    expires_at: float
    """In Unix time."""


@dataclass(frozen=True, kw_only=True)
class EventRequest(RunRequest):
    """A run that one delivery attempt of an event asks for."""

    attempt: int | None = None
    """Pub/Sub's number of this attempt, from 1. Not every sender reports one."""
    redrive: RedriveGrant | None = None


class HandledResult(RunResult):
    """A final result, for which `on_reply` has returned."""
