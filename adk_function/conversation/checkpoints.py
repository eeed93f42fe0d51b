"""Encoding the checkpoint tokens of a turn that the caller may stop."""

from dataclasses import dataclass, field
from itertools import takewhile

from adk_function.conversation.decoder import TOKEN_ID_LENGTH
from adk_function.conversation.eviction import evict_to_capacity
from adk_function.conversation.payload import ConversationPayload
from adk_function.conversation.serialization import encode_json_line, to_stored_state
from adk_function.conversation.state_diff import compute_change
from adk_function.conversation.turn import ConversationTurn
from adk_function.encryption import get_payload_capacity
from adk_function.models.events import ConversationCheckpoint, SessionChanged
from adk_function.models.reply import Eviction
from adk_function.models.session import SessionFile, SessionUpdate
from adk_function.models.state import State

ATTACHMENT_BUDGET_FRACTION = 0.25
"""The fraction of the response's capacity up to which checkpoint tokens hold large values."""
SMALL_VALUE_BYTES = 1000
"""A smaller change of state is in every checkpoint, whatever the budget."""
MAX_REPLACED_LENGTH = 16_000
"""A checkpoint token is replaced by the next while it is shorter, and otherwise is its parent.
The client then keeps few tokens, and their total length is still linear in the turn."""


@dataclass
class CheckpointParent:
    """The token that the next checkpoint extends, and how much of the turn it holds."""

    token_id: str | None
    update: SessionUpdate
    attachment_ids: set[str] = field(default_factory=set)
    omitted_state_ids: set[str] = field(default_factory=set)


class CheckpointEncoder:
    """Encodes each `SessionChanged` as an incremental token. None is ever skipped."""

    def __init__(self, turn: ConversationTurn, max_response_length: int) -> None:
        self.turn, decoded = turn, turn.decoded
        empty_update = SessionUpdate(decoded.payload.state, [], [], [])
        self.parent = CheckpointParent(
            decoded.token_id, empty_update, set(decoded.payload.attachments)
        )
        self.index = 0
        self.last_token_id: str | None = None
        self.sent_length = 0
        self.budget = min(
            int(max_response_length * ATTACHMENT_BUDGET_FRACTION), turn.get_request_budget()
        )

    def encode_checkpoint(self, change: SessionChanged) -> ConversationCheckpoint:
        """Encode the turn so far. Large values are omitted once the budget is short."""
        parent, free_length = self.parent, self.budget - self.sent_length
        capacity = get_payload_capacity(free_length // 2)
        state = to_stored_state(change.update.state)
        omitted_state = revert_large_changes(state, parent.update.state, capacity)
        payload = self.build_payload(change.update._replace(state=state))
        payload.omitted |= omitted_state | evict_to_capacity(payload, capacity)
        payload.reported = list(parent.omitted_state_ids - omitted_state.keys())
        token = self.turn.encrypt_payload(payload)
        self.sent_length += len(token)
        self.last_token_id = token[:TOKEN_ID_LENGTH]

        public_state = change.state
        if (state_bytes := len(encode_json_line(public_state))) > max(capacity, SMALL_VALUE_BYTES):
            public_state, state_bytes = None, 0
        self.sent_length += state_bytes
        checkpoint = ConversationCheckpoint(token, public_state, self.index)
        max_replaced_length = min(MAX_REPLACED_LENGTH, free_length // 100)
        if len(token) > max_replaced_length or not self.turn.client.can_replace_checkpoints:
            self.index += 1
            parent.token_id, parent.update = self.last_token_id, change.update._replace(state=state)
            parent.attachment_ids.update(payload.attachments)
            parent.omitted_state_ids = set(omitted_state)
        return checkpoint

    def build_payload(self, update: SessionUpdate) -> ConversationPayload:
        """Build the payload of what `update` adds to the parent."""
        parent = self.parent
        old_events = parent.update.events
        pairs = zip(old_events, update.events, strict=False)
        shared_count = len(list(takewhile(lambda pair: pair[0].id == pair[1].id, pairs)))
        difference = SessionUpdate(
            update.state,
            update.events[shared_count:],
            list_new_files(parent.update.files, update.files),
            update.deleted_files[len(parent.update.deleted_files) :],
        )
        payload = self.turn.build_payload(difference, parent.token_id, parent.update.state)
        payload.retracted_events = len(old_events) - shared_count
        self.turn.omit_client_files(payload)
        for key in parent.attachment_ids & payload.attachments.keys():
            del payload.attachments[key]
        return payload


def revert_large_changes(state: State, previous: State, capacity: int) -> dict[str, Eviction]:
    """Give keys of `state` their `previous` values, the largest change first, until the rest fits.

    Returns an eviction for each such key.
    """
    sizes = {
        key: len(encode_json_line(compute_change(previous.get(key), value)))
        for key, value in state.items()
        if value != previous.get(key)
    }
    evictions, total_bytes = {}, sum(sizes.values())
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if total_bytes > capacity and sizes[key] > SMALL_VALUE_BYTES:
            total_bytes -= sizes[key]
            name = f"the change to the state key {key}"
            evictions[f"state:{key}"] = Eviction(kind="tool_result", name=name, bytes=sizes[key])
            if key in previous:
                state[key] = previous[key]
            else:
                del state[key]
    return evictions


def list_new_files(old: list[SessionFile], current: list[SessionFile]) -> list[SessionFile]:
    """List the file versions of `current` that are not in `old`."""
    old_ids = set(map(id, old))
    return [file for file in current if id(file) not in old_ids]
