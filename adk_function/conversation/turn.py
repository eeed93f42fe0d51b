"""One turn of a conversation: building its payloads, and the limits on their tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from google.adk.events import Event
from pydantic_core import to_json

from adk_function.conversation.compaction import find_compacted_events
from adk_function.conversation.decoder import DecodedConversation
from adk_function.conversation.payload import ConversationPayload
from adk_function.conversation.serialization import to_stored_state
from adk_function.conversation.state_diff import compute_change
from adk_function.encryption import TokenCipher
from adk_function.models.run import ConversationInput, RunRequest
from adk_function.models.session import SessionUpdate

MAX_TOKEN_LENGTH = 8 * 2**20
"""For one token, and for all tokens of a client that can discard them. It fits in a stream."""
RESERVED_BODY_FRACTION = 1 / 8
"""The fraction of the body limit that attachments leave free, for the text of later turns."""


@dataclass
class ConversationTurn:
    """What the encoders of a turn's final token and of its checkpoint tokens share."""

    request: RunRequest
    client: ConversationInput
    cipher: TokenCipher
    decoded: DecodedConversation
    decoded_events: list[Event]
    overlap_size: int
    """The `overlap_size` of the app's compaction."""
    max_body_bytes: int

    @property
    def max_length(self) -> int:
        """The limit on a conversation's length. A request has capacity for a message as large."""
        return min(MAX_TOKEN_LENGTH, self.max_body_bytes // 2 // self.client.token_copies)

    @cached_property
    def request_token_length(self) -> int:
        """The total length of the request's tokens."""
        return sum(map(len, self.client.tokens))

    @cached_property
    def uploaded_files(self) -> set[bytes]:
        """The new files that the client will send again with its next request."""
        turns = (*self.request.history, self.request.message) if self.client.resends_files else ()
        return {file.data for turn in turns for file in turn.files}

    def get_request_budget(self, response_data: Any = None) -> int:
        """Return the total length of the new tokens that the client's next request has room for.

        The client will also send `response_data` back. A client that cannot discard tokens gets
        at most half of the remaining capacity for each turn, so that later turns have some.
        """
        if self.client.request_bytes is None:
            return self.max_length
        free_bytes = self.max_body_bytes - self.client.request_bytes - len(to_json(response_data))
        unreserved_bytes = free_bytes - int(self.max_body_bytes * RESERVED_BODY_FRACTION)
        if self.client.can_replace_tokens:
            return unreserved_bytes + self.request_token_length
        return min(unreserved_bytes, free_bytes // 2) // self.client.token_copies

    def build_payload(
        self, update: SessionUpdate, parent_id: str | None, parent_state: Any
    ) -> ConversationPayload:
        """Build the payload that adds `update` to a parent. Without one, it has all state."""
        decoded, state = self.decoded.payload, to_stored_state(update.state)
        payload = ConversationPayload(
            decoded.id,
            decoded.user_id,
            compute_change(parent_state, state) if parent_id else state,
            parent_id,
            list(update.deleted_files) if parent_id else [],
            rejected_parts=list(update.rejected_parts),
        )
        payload.add_items(update.events, update.files)
        return payload

    def omit_client_files(self, payload: ConversationPayload) -> None:
        """Replace each attachment that the client will send again with its digest."""
        payload.omit_attachments(
            [
                key
                for key, attachment in payload.attachments.items()
                if key in self.decoded.resent_files
                or (self.uploaded_files and attachment.data in self.uploaded_files)
            ]
        )

    def remove_compacted_events(
        self, snapshot: ConversationPayload, new_events: list[Event]
    ) -> list[Event]:
        """Remove from `snapshot` the events that a summary covers. Return the past ones that stay.

        `snapshot.events` are the lines of the decoded events, followed by those of `new_events`.
        """
        removed, unread = find_compacted_events(
            [*self.decoded_events, *new_events], self.overlap_size
        )
        lines = [(i, line) for i, line in enumerate(snapshot.events) if i not in removed]
        snapshot.events = [line for _, line in lines]
        snapshot.retain_attachments([line for index, line in lines if index not in unread])
        return [event for index, event in enumerate(self.decoded_events) if index not in removed]

    def encrypt_payload(self, payload: ConversationPayload) -> str:
        """Return the token of `payload`."""
        return self.cipher.encrypt_payload(b"".join(payload.serialize_chunks()))
