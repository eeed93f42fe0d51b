"""Replacing the tokens that a client keeps for earlier answers, after a snapshot.

A replacement has the id of the token that it replaces as its alias. So the client's tokens are
valid after each single replacement, wherever it stops reading the response.
"""

from adk_function.conversation.decoder import decode_token
from adk_function.conversation.payload import ConversationPayload
from adk_function.conversation.turn import ConversationTurn
from adk_function.encryption import get_payload_capacity

TOKEN_OVERHEAD_BYTES = -get_payload_capacity(0) + 1
"""The bytes that encryption adds to each payload."""


class EarlierTokens:
    """The request's tokens before the continued one. The user needs them to edit a message."""

    def __init__(self, turn: ConversationTurn) -> None:
        self.turn = turn
        self.payloads: dict[str, tuple[int, ConversationPayload]] = {}
        """The index and the payload of each token that can be decrypted, by id."""
        self.indexes = [i for i in range(len(turn.client.tokens)) if i != turn.decoded.token_index]
        for index in self.indexes:
            token = decode_token(turn.cipher, turn.client.tokens[index], index)
            if token.payload:
                token.payload.alias = token.id
                self.payloads[token.id] = index, token.payload

    def measure_without_attachments(self) -> int:
        """Return the payload capacity that all tokens need without their attachments."""
        payloads = (payload.copy_containers() for _, payload in self.payloads.values())
        return sum(measure_payload(omit_all_attachments(payload)) for payload in payloads)

    def encode_replacements(self, capacity: int) -> dict[int, str]:
        """Encrypt the tokens with the current key, within `capacity` bytes of payload.

        If they do not fit, their attachments are omitted. If they still do not, the oldest are
        cleared. Returns the new tokens by index.
        """
        if sum(measure_payload(payload) for _, payload in self.payloads.values()) > capacity:
            for _, payload in self.payloads.values():
                omit_all_attachments(payload)
        replacements, remaining = dict.fromkeys(self.indexes, ""), dict(self.payloads)
        for token_id in reversed(self.payloads):
            chain, ancestor_id = [], token_id
            while entry := remaining.pop(ancestor_id, None):  # A token is useless without these.
                chain.append(entry)
                ancestor_id = entry[1].parent or ""
            capacity -= sum(measure_payload(payload) for _, payload in chain)
            if capacity < 0:
                break
            replacements |= {index: self.turn.encrypt_payload(payload) for index, payload in chain}
        return replacements


def omit_all_attachments(payload: ConversationPayload) -> ConversationPayload:
    """Move every attachment of `payload` to `omitted`, and return `payload`."""
    payload.omit_attachments(list(payload.attachments))
    return payload


def measure_payload(payload: ConversationPayload) -> int:
    """Return the capacity that `payload` takes as a token of its own."""
    return payload.size + TOKEN_OVERHEAD_BYTES
