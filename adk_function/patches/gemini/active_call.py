"""The state that a patched model shares with the HTTP middleware below genai."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from adk_function.models.stats import ModelCall


@dataclass
class ActiveCall:
    """An agent's model call while it runs."""

    call: ModelCall
    files: dict[bytes, bytes] = field(default_factory=dict)
    """The large files of the request, by their placeholders in its JSON."""
    has_sent_text: bool = False
    """The caller has received text that is not blank, so the call will not be retried."""
    forwarded_length: int = 0
    """The number of characters that have gone to the caller, and have yet to come out of ADK."""

    async def send_text(self, text: str) -> None:
        """Pass the text of a chunk from ADK to `call.on_text`, except for what was forwarded."""
        unsent_text = text[self.forwarded_length :]
        self.forwarded_length -= len(text) - len(unsent_text)
        if unsent_text and self.call.on_text:
            self.has_sent_text |= not unsent_text.isspace()
            await self.call.on_text(unsent_text)


ACTIVE_CALL: ContextVar[ActiveCall | None] = ContextVar("active_call", default=None)
