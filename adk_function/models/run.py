"""The input and the output of a handler. Both hold only data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from adk_function.models.approvals import ApprovalDecision
from adk_function.models.delivery import Delivery
from adk_function.models.messages import Blob, Message, Turn
from adk_function.models.reply import Eviction, Outcome
from adk_function.models.session import SessionSnapshot, SessionUpdate

NO_MESSAGE = Message.model_construct(parts=[])


@dataclass(frozen=True, kw_only=True)
class ConversationInput:
    """The conversation that a request continues or starts."""

    tokens: tuple[str, ...] = ()
    """Oldest first. A request with none starts a conversation."""
    is_incremental: bool = False
    """The client sends every earlier token back, so a new token need hold only its own turn."""
    earlier_context: tuple[Turn, ...] = ()
    """The system messages that precede the last token. No token holds them."""
    resent_files: tuple[Blob, ...] = ()
    """The files of the user's messages that precede the last token."""
    resends_files: bool = False
    """The client sends its files again with every request, so a token holds only their digests."""
    request_bytes: int | None = None
    """The size of this request, if the client will send all of it again with the next one."""
    token_copies: int = 1
    """How many copies of each token the client sends back."""
    can_replace_tokens: bool = False
    """The response can replace the tokens that the client keeps for earlier answers."""
    needs_standalone_token: bool = False
    """The response also needs a snapshot token that holds the bytes of the user's files."""
    context_to_store: tuple[Turn, ...] = ()
    """The system messages that a token must hold if the client does not send them again."""
    evictions: tuple[Eviction, ...] = ()
    """What the request refers to but does not contain in a usable form."""
    emits_checkpoints: bool = False
    can_replace_checkpoints: bool = False
    """The client keeps only the latest checkpoint token of each index."""


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """One run of the agent. Every protocol parses its requests into this type."""

    message: Message
    """With `approvals`, this is `NO_MESSAGE`."""
    message_path: tuple[str | int, ...] = ("new_message",)
    """Where the message is in the request's JSON, for errors."""
    approvals: tuple[ApprovalDecision, ...] = ()
    supports_approvals: bool = False
    """The protocol can return pending approvals, and take decisions."""
    history: tuple[Turn, ...] = ()
    state_delta: Mapping[str, Any] = frozendict()
    echoed_state: Mapping[str, Any] | None = None
    """State that the agent wrote and a front end sent back. Unless this is None, the reply's
    `state_delta` holds every declared key."""
    user_id: str | None = None
    session_id: str | None = None
    """A label for logs."""
    streaming: bool = False
    idempotency_key: str | None = None
    conversation: ConversationInput | None = None
    delivery: Delivery | None = None
    """The event that asks for this run."""
    custom_metadata: dict[str, Any] | None = None
    """The `custom_metadata` of ADK's `RunConfig`."""

    requires_stored_outcome: bool = False
    """Set by `OnReplyMiddleware`: a final outcome must be stored before it is delivered."""
    session: SessionSnapshot | None = None
    """Set by `ConversationMiddleware`: the session to continue."""


class TokenMetadata(BaseModel, frozen=True):
    """What an encoder needs to know about a new token. Idempotency records store it."""

    is_snapshot: bool = False
    """The token needs no earlier token, and no file of an earlier message."""
    standalone_token: str | None = None
    """Set for `needs_standalone_token`, if it differs from the outcome's token."""
    replaced_tokens: dict[int, str] = {}
    """Set for `can_replace_tokens`: new tokens, by the index in `ConversationInput.tokens` of the
    token that each replaces. An empty string clears a token."""


@dataclass(frozen=True)
class RunResult:
    """The outcome of a run."""

    outcome: Outcome
    session_update: SessionUpdate | None = None
    """Set by the executor, and consumed by `ConversationMiddleware`."""
    token_metadata: TokenMetadata = TokenMetadata()  # noqa: RUF009
