"""The keys and the age limit of one agent's conversation tokens."""

import time
from collections.abc import Sequence

from adk_function.conversation.decoder import (
    DecodedConversation,
    build_invalid_token_error,
    decode_conversation,
)
from adk_function.encryption import TokenCipher
from adk_function.errors import ProblemError
from adk_function.models.session import SessionSnapshot
from adk_function.settings import Settings


class ConversationCodec:
    """Binds new tokens to the first of `agent_names`, and accepts tokens of any of them."""

    def __init__(self, settings: Settings, *agent_names: str) -> None:
        self.settings, self.agent_names = settings, agent_names

    def create_cipher(self, user_id: str | None) -> TokenCipher:
        """Create the cipher for the tokens of `user_id`. Raises `conversation_not_configured`."""
        if not (keys := self.settings.conversation_keys):
            detail = "Set AGENT_CONVERSATION_KEYS to a secret: see docs/conversations.md."
            raise ProblemError("conversation_not_configured", detail)
        return TokenCipher(keys, "conversation", *((name, user_id) for name in self.agent_names))

    def load_session(self, tokens: Sequence[str], user_id: str | None) -> SessionSnapshot:
        """Return the session that `tokens` hold. Raises `invalid_conversation`."""
        return self.read_session(decode_conversation(self.create_cipher(user_id), tokens))

    def read_session(self, decoded: DecodedConversation) -> SessionSnapshot:
        """Parse the session in `decoded`. Raises `invalid_conversation` if it is too old."""
        try:
            session = decoded.payload.to_session(decoded.resent_files)
        except ValueError:
            raise build_invalid_token_error() from None
        max_age = self.settings.conversation_max_age_seconds
        if max_age and all(time.time() - event.timestamp > max_age for event in session.events):
            detail = f'The last turn is over {max_age:g} seconds old. Start a "new" conversation.'
            raise ProblemError("invalid_conversation", detail)
        return session
