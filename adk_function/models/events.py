"""The events that a run emits before its result.

The runtime emits no `TextEnd` or `ReasoningEnd`. `protocols.event_stream.EventStream` adds those,
assigns the ids, and closes every open item before an encoder sees the result.
"""

from dataclasses import dataclass
from typing import Any

from adk_function.models.approvals import PendingApproval
from adk_function.models.session import SessionUpdate


@dataclass(frozen=True)
class TextStart:
    """A message begins. At most one is open at a time."""

    author: str | None = None
    is_intermediate: bool = False
    """The message is one of the reply's `messages` that precede the answer."""
    id: str = ""


@dataclass(frozen=True)
class TextDelta:
    """The next text of the open message."""

    text: str


@dataclass(frozen=True)
class TextEnd:
    """The open message is complete."""


@dataclass(frozen=True)
class ReasoningStart:
    """A block of the model's reasoning begins. At most one is open at a time."""

    id: str = ""


@dataclass(frozen=True)
class ReasoningDelta:
    """The next text of the model's reasoning."""

    text: str


@dataclass(frozen=True)
class ReasoningEnd:
    """The open block of reasoning is complete."""


@dataclass(frozen=True)
class ToolCallStart:
    """A tool begins to run."""

    id: str
    name: str
    arguments: dict[str, Any] | None = None
    """None for a tool whose arguments and result the caller may not see."""


@dataclass(frozen=True)
class ToolCallResult:
    """A tool that began has ended."""

    id: str
    name: str
    result: Any = None
    is_error: bool = False
    is_visible: bool = False
    """The call's `ToolCallStart` had arguments."""


@dataclass(frozen=True)
class ConversationCheckpoint:
    """A token from which a caller that stops the run here can continue."""

    token: str
    state: dict[str, Any] | None
    """The declared state at this point, unless it cannot be returned."""
    index: int = 0
    """The client keeps one token for each index, so a repeated index replaces a token."""


@dataclass(frozen=True)
class ApprovalRequest:
    """The run has paused, and a tool call waits for the caller's decision.

    If the caller approves, the call's `ToolCallStart` and `ToolCallResult` have the approval's id.
    """

    approval: PendingApproval


@dataclass(frozen=True)
class SideEffectStarting:
    """A side effect is about to begin. A middleware may raise `ProblemError` to prevent it."""


@dataclass(frozen=True)
class ApprovalsAbandoned:
    """The user sent a new message instead of a decision.

    A middleware raises `idempotency_key_reused` if another request has decided.
    """

    session_id: str
    ids: tuple[str, ...]


@dataclass(frozen=True)
class SessionChanged:
    """The turn so far, emitted before and after each side effect if checkpoints are on."""

    update: SessionUpdate
    state: dict[str, Any] | None
    """As in `ConversationCheckpoint`."""


type StreamEvent = (
    TextStart
    | TextDelta
    | TextEnd
    | ReasoningStart
    | ReasoningDelta
    | ReasoningEnd
    | ToolCallStart
    | ToolCallResult
    | ConversationCheckpoint
    | ApprovalRequest
)
type RunEvent = StreamEvent | SideEffectStarting | SessionChanged | ApprovalsAbandoned
