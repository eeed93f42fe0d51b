"""Encoding a finished turn as a token that fits the response and the client's next request."""

import logging
from dataclasses import replace
from typing import NamedTuple

from google.adk.events import Event

from adk_function.context import RequestContext
from adk_function.conversation.checkpoints import CheckpointEncoder
from adk_function.conversation.eviction import evict_to_capacity
from adk_function.conversation.payload import ConversationPayload
from adk_function.conversation.replacement import TOKEN_OVERHEAD_BYTES, EarlierTokens
from adk_function.conversation.serialization import (
    encode_json_line,
    list_attachment_ids,
    to_stored_state,
)
from adk_function.conversation.state_diff import is_json_equal
from adk_function.conversation.turn import ConversationTurn
from adk_function.encryption import get_payload_capacity
from adk_function.errors import ProblemError
from adk_function.models.reply import Eviction, Failure, Outcome, Reply
from adk_function.models.run import RunResult, TokenMetadata
from adk_function.models.session import SessionUpdate
from adk_function.models.state import State

logger = logging.getLogger("adk_function")

ALWAYS_ALLOWED_STATE_BYTES = 10_000
"""A change of state that is this small may exceed the limit of the next request."""
HEADER_ENTRY_BYTES = 100
"""The allowance for one attachment's entries in the headers of a snapshot and of its child."""
EARLIER_TOKENS_FRACTION = 1 / 8
"""The most capacity that a snapshot leaves to the tokens before it, so that edits keep working."""


class TokenLimits(NamedTuple):
    """The payload capacity of a turn's new tokens, in bytes."""

    max_bytes: int
    """The limit of the response and of the conversation. Whole turns may be evicted to meet it."""
    next_request_bytes: int
    """The limit of the client's next request. Only attachments are evicted to meet it."""
    protected_ids: frozenset[str] = frozenset()


class EncodedTurn(NamedTuple):
    """A turn's token, and what was evicted from the conversation."""

    token: str
    evictions: dict[str, Eviction]
    metadata: TokenMetadata


class TurnEncoder:
    """Adds the token of `turn` to its outcome."""

    def __init__(
        self, turn: ConversationTurn, context: RequestContext, checkpoints: CheckpointEncoder | None
    ) -> None:
        self.turn, self.context, self.checkpoints = turn, context, checkpoints
        self.client, self.decoded = turn.client, turn.decoded

    def encode_result(self, outcome: Outcome, update: SessionUpdate) -> RunResult:
        """Add a token to `outcome`. A reply whose state cannot fit becomes `reply_too_large`."""
        update = update._replace(state=to_stored_state(update.state))
        encoded = None
        if isinstance(outcome, Reply) and not (encoded := self.encode_turn(outcome, update)):
            max_length = min(self.get_max_length(outcome), self.turn.get_request_budget(outcome))
            error = build_too_large_error(update.state, max(max_length, 0))
            outcome = self.context.build_failure(error)
            outcome.artifacts = None
        # After any other failure, the caller's own token is still complete.
        if isinstance(outcome, Failure) and outcome.has_partial_result and update.events:
            while not (encoded := self.encode_turn(outcome, update)):
                if not undo_largest_change(update.state, self.decoded.payload.state):
                    break
        if not encoded:
            return RunResult(outcome)
        evictions = [
            *self.client.evictions,
            *(self.decoded.missing_content | encoded.evictions).values(),
            *(outcome.conversation_dropped or ()),
        ]
        outcome.conversation, outcome.conversation_dropped = encoded.token, evictions or None
        if evictions:
            sizes = [(each.kind, each.bytes) for each in evictions]
            logger.warning("These kinds and sizes were evicted from the conversation: %s", sizes)
        return RunResult(outcome, token_metadata=encoded.metadata)

    def get_max_length(self, outcome: Outcome) -> int:
        """Return the longest allowed token. If `outcome` alone is too large, the server says so."""
        length = self.context.response_budget.get_max_token_length(outcome)
        return min(length, self.turn.max_length) if length > 0 else self.turn.max_length

    def encode_turn(self, outcome: Outcome, update: SessionUpdate) -> EncodedTurn | None:
        """Encode the turn in the way that suits the client. Return None if it cannot fit."""
        client, decoded, turn = self.client, self.decoded, self.turn
        payload = turn.build_payload(update, decoded.token_id, decoded.payload.state)
        payload.reported = list(decoded.missing_content)
        if self.checkpoints and self.checkpoints.last_token_id:
            payload.supersedes.append(self.checkpoints.last_token_id)
        limits = self.compute_limits(outcome, payload)
        if len(encode_json_line(payload.state)) > self.get_max_state_bytes(limits):
            return None
        encoded = None
        if client.is_incremental and decoded.is_current:
            encoded = self.encode_incremental(payload.copy_containers(), limits)
        if not encoded and client.can_replace_tokens and decoded.token_id:
            encoded = self.encode_with_snapshot_parent(payload.copy_containers(), limits)
        return encoded or self.encode_snapshot(payload, update, limits)

    def compute_limits(self, outcome: Outcome, payload: ConversationPayload) -> TokenLimits:
        """Compute the limits for the turn that ends with `outcome`, and whose payload is given."""
        budget = self.turn.get_request_budget(outcome)
        if self.checkpoints and not self.client.can_replace_checkpoints:
            budget -= self.checkpoints.sent_length
        # ADK needs the arguments and the thought signature of a call to resume it.
        is_paused = isinstance(outcome, Reply) and outcome.pending_approvals
        call_lines = (line for line in payload.events if b'"function_call":' in line)
        return TokenLimits(
            get_payload_capacity(self.get_max_length(outcome)),
            get_payload_capacity(budget),
            frozenset(list_attachment_ids(*call_lines) if is_paused else ()),
        )

    def get_max_state_bytes(self, limits: TokenLimits) -> int:
        """Return the largest change of state. It cannot be evicted, so it must fit both limits."""
        return min(limits.max_bytes, max(limits.next_request_bytes, ALWAYS_ALLOWED_STATE_BYTES))

    def encode_incremental(
        self, payload: ConversationPayload, limits: TokenLimits
    ) -> EncodedTurn | None:
        """Encode only this turn. Return None if the client should get a snapshot instead."""
        self.turn.omit_client_files(payload)
        for key in self.decoded.payload.attachments.keys() & payload.attachments.keys():
            del payload.attachments[key]
        evictions = fit_payload(payload, limits, [])
        capacity = limits.max_bytes
        if self.client.can_replace_tokens or self.client.request_bytes is None:
            # This client discards its earlier tokens after a snapshot, which frees their capacity.
            total = min(get_payload_capacity(self.turn.max_length), limits.next_request_bytes)
            capacity = min(capacity, total - get_payload_capacity(self.turn.request_token_length))
        if payload.size > capacity:
            return None
        return EncodedTurn(self.turn.encrypt_payload(payload), evictions, TokenMetadata())

    def encode_snapshot(
        self, payload: ConversationPayload, update: SessionUpdate, limits: TokenLimits
    ) -> EncodedTurn | None:
        """Encode the whole conversation as one token."""
        client, turn = self.client, self.turn
        snapshot = self.decoded.payload.copy_containers()
        snapshot.merge_child(
            replace(payload, state=["set", update.state], deleted_files=update.deleted_files)
        )
        if client.is_incremental:
            snapshot.supersedes = [*payload.supersedes, *filter(None, [self.decoded.token_id])]
        earlier_events = turn.remove_compacted_events(snapshot, update.events)
        standalone = snapshot.copy_containers()
        new_context = (each.model_dump_json() for each in client.context_to_store)
        standalone.context = list(dict.fromkeys([*snapshot.context, *new_context]))
        if client.is_incremental:
            turn.omit_client_files(snapshot)
        else:
            snapshot = standalone
        evictions = fit_payload(snapshot, limits, earlier_events)
        if snapshot.size > limits.max_bytes:
            return None
        standalone_token = None
        if client.needs_standalone_token and standalone != snapshot:
            capacity = get_payload_capacity(turn.max_length * client.token_copies)
            standalone.omitted |= evict_to_capacity(standalone, capacity, (), limits.protected_ids)
            standalone.omitted = {k: v for k, v in standalone.omitted.items() if k not in evictions}
            standalone_token = turn.encrypt_payload(standalone)
        cleared = dict.fromkeys(range(len(client.tokens)), "") if client.can_replace_tokens else {}
        metadata = TokenMetadata(
            is_snapshot=not snapshot.omitted,
            standalone_token=standalone_token,
            replaced_tokens=cleared,
        )
        return EncodedTurn(turn.encrypt_payload(snapshot), evictions, metadata)

    def encode_with_snapshot_parent(
        self, payload: ConversationPayload, limits: TokenLimits
    ) -> EncodedTurn | None:
        """Replace the previous answer's token with a snapshot, and encode this turn as its child.

        The client can then discard this turn, to regenerate it, and still has the conversation.
        """
        turn, decoded, earlier_tokens = self.turn, self.decoded, EarlierTokens(self.turn)
        turn.omit_client_files(payload)
        parent = decoded.payload.copy_containers()
        earlier_events = turn.remove_compacted_events(parent, [])
        parent.alias, parent.omitted = decoded.token_id, parent.omitted | decoded.missing_content
        parent.supersedes = list(earlier_tokens.payloads)[-1:]
        capacity = min(limits.max_bytes, limits.next_request_bytes)
        reserve = min(
            earlier_tokens.measure_without_attachments(), int(capacity * EARLIER_TOKENS_FRACTION)
        )
        # Evict from both together, so that the order of eviction is the same as in one snapshot.
        combined = replace(
            parent,
            events=parent.events + payload.events,
            files=parent.files + payload.files,
            attachments=parent.attachments | payload.attachments,
        )
        header_bytes = replace(payload, events=[], files=[], attachments={}).size
        reserve = (
            max(reserve, 0) + header_bytes + HEADER_ENTRY_BYTES * (len(combined.attachments) + 2)
        )
        reduced = limits._replace(
            max_bytes=limits.max_bytes - reserve,
            next_request_bytes=limits.next_request_bytes - reserve,
        )
        evictions = fit_payload(combined, reduced, earlier_events)
        parent.events = combined.events[: len(combined.events) - len(payload.events)]
        parent_ids = set(list_attachment_ids(*parent.events, *parent.files))
        parent.attachments = {k: a for k, a in combined.attachments.items() if k in parent_ids}
        own_ids = set(list_attachment_ids(*payload.events, *payload.files)) - parent_ids
        payload.attachments = {k: a for k, a in combined.attachments.items() if k in own_ids}
        # A client that regenerates this turn must be told about these evictions again.
        parent.omitted |= {key: each for key, each in evictions.items() if key not in own_ids}
        payload.reported = [*payload.reported, *(key for key in evictions if key not in own_ids)]
        if (size := parent.size + payload.size) > limits.max_bytes:
            return None
        replaced = {decoded.token_index: turn.encrypt_payload(parent)}
        replaced |= earlier_tokens.encode_replacements(capacity - size - 2 * TOKEN_OVERHEAD_BYTES)
        metadata = TokenMetadata(replaced_tokens=replaced)
        return EncodedTurn(turn.encrypt_payload(payload), evictions, metadata)


def fit_payload(
    payload: ConversationPayload, limits: TokenLimits, earlier_events: list[Event]
) -> dict[str, Eviction]:
    """Evict content from `payload` to meet both limits, and return the evictions."""
    evictions = evict_to_capacity(payload, limits.max_bytes, earlier_events, limits.protected_ids)
    if limits.next_request_bytes < limits.max_bytes:
        evictions |= evict_to_capacity(payload, limits.next_request_bytes, (), limits.protected_ids)
    return evictions


def find_largest_key(state: State) -> str:
    """Return the key that has the largest value."""
    return max(state, key=lambda key: len(encode_json_line(state[key])))


def undo_largest_change(state: State, previous: State) -> bool:
    """Restore or remove the changed key that is largest. Return False if no key has changed."""
    changed = {
        key: value
        for key, value in state.items()
        if key not in previous or not is_json_equal(value, previous[key])
    }
    if changed:
        del state[key := find_largest_key(changed)]
        state |= {key: previous[key]} if key in previous else {}
    return bool(changed)


def build_too_large_error(state: State, max_length: int) -> ProblemError:
    """Build the error for a conversation that exceeds `max_length` after every eviction."""
    hint = "Do less in one turn, or ask without streaming."
    if state and len(encode_json_line(state)) > get_payload_capacity(max_length) / 2:
        hint = f"Keep less in the state key {find_largest_key(state)!r}."
    detail = f"The conversation cannot fit in {max_length} characters. {hint}"
    return ProblemError("reply_too_large", detail)
