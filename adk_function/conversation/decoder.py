"""Decoding a request's tokens into one conversation."""

from collections.abc import Sequence
from typing import NamedTuple

from adk_function.conversation.payload import ConversationPayload
from adk_function.conversation.serialization import Attachment, Attachments, compute_attachment_id
from adk_function.encryption import TokenCipher
from adk_function.errors import ProblemError
from adk_function.models.messages import Blob
from adk_function.models.reply import Eviction

TOKEN_ID_LENGTH = 24
"""A token begins with its random salt, so this many characters identify it."""


class DecodedToken(NamedTuple):
    """One token of a request. A token that cannot be decrypted has no payload."""

    id: str
    token_index: int
    payload: ConversationPayload | None
    is_current: bool = False


class DecodedConversation(NamedTuple):
    """The conversation that a turn continues."""

    payload: ConversationPayload
    """A snapshot, merged from the continued token and its ancestors."""
    token_id: str | None = None
    token_index: int = 0
    """The index of the continued token among the request's tokens."""
    is_current: bool = False
    """The token and its ancestors use the current key, so a new token may be their child."""
    resent_files: Attachments = {}  # noqa: RUF012
    """The omitted attachments that the request has supplied."""

    @property
    def missing_content(self) -> dict[str, Eviction]:
        """What the tokens omit and the request does not supply, by attachment id."""
        return {k: each for k, each in self.payload.omitted.items() if k not in self.resent_files}


def decode_token(cipher: TokenCipher, token: str, token_index: int) -> DecodedToken:
    """Decrypt and parse one token."""
    token_id = token[:TOKEN_ID_LENGTH]
    if decrypted := cipher.decrypt_token(token):
        try:
            payload = ConversationPayload.parse_plaintext(decrypted.payload)
        except ValueError:
            return DecodedToken(token_id, token_index, None)
        return DecodedToken(payload.alias or token_id, token_index, payload, decrypted.is_current)
    return DecodedToken(token_id, token_index, None)


def decode_conversation(
    cipher: TokenCipher, tokens: Sequence[str], resent_files: Sequence[Blob] = ()
) -> DecodedConversation:
    """Merge the newest of `tokens` with its ancestors. Raises `invalid_conversation`.

    The newest is the last that no other token names as older, so the order of `tokens` matters only
    between branches of a conversation.
    """
    decoded = [decode_token(cipher, token, index) for index, token in enumerate(tokens)]
    older_ids = {i for *_, p, _ in decoded if p for i in (p.parent, *p.supersedes)}
    newest = next((each for each in reversed(decoded) if each.id not in older_ids), decoded[-1])
    by_id = {each.id: each for each in decoded}
    chain: list[ConversationPayload] = []
    token_id: str | None = newest.id
    is_current = True
    while token_id is not None:
        if not (token := by_id.pop(token_id, None)):
            raise build_missing_parent_error()
        if not token.payload:
            raise build_invalid_token_error()
        chain.append(token.payload)
        token_id, is_current = token.payload.parent, is_current and token.is_current
    snapshot = chain.pop()
    for child in reversed(chain):
        snapshot.merge_child(child)
    snapshot.alias, snapshot.supersedes = None, []
    files = match_resent_files(snapshot.omitted, resent_files)
    return DecodedConversation(snapshot, newest.id, newest.token_index, is_current, files)


def match_resent_files(omitted: dict[str, Eviction], files: Sequence[Blob]) -> Attachments:
    """Return those of `files` that have the digest of an omitted attachment."""
    sizes = {each.bytes for each in omitted.values()}
    candidates = {compute_attachment_id(f.data): f.data for f in files if len(f.data) in sizes}
    return {
        key: Attachment(each.kind, each.name, candidates[key])
        for key, each in omitted.items()
        if key in candidates
    }


def build_invalid_token_error() -> ProblemError:
    """Build the error for a token that is not a conversation of this user."""
    return ProblemError(
        "invalid_conversation",
        'Send "new", or the exact token from an earlier reply, with the same user_id. This one is '
        "damaged, belongs to another user, has an unknown key, or is from a newer version.",
    )


def build_missing_parent_error() -> ProblemError:
    """Build the error for an incremental token that came without its ancestors."""
    return ProblemError(
        "invalid_conversation",
        "The conversation token of an earlier answer is missing. Send every earlier answer with "
        "its token, or start a new conversation.",
    )
