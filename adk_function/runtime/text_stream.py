"""Emitting an invocation's text as it is generated."""

from adk_function.handler import Emit
from adk_function.models.events import TextDelta, TextStart
from adk_function.runtime.transcript import Transcript, TranscriptEntry


class TextEmitter:
    """Emits text events, in the order in which the reply lists its `messages`."""

    def __init__(self, emit: Emit, transcript: Transcript) -> None:
        self.emit, self.transcript = emit, transcript
        self.open_author: str | None = None
        """The author of the open message."""
        self.emitted_entries: list[TranscriptEntry] = []

    async def emit_text(self, author: str, text: str) -> None:
        """Emit the next text of a message by `author`, unless it must wait for the result."""
        if not text:
            return
        if self.open_author != author:
            if (entries := self.list_preceding_entries(author)) is None:
                return
            self.open_author = author
            for entry in entries:
                self.emitted_entries.append(entry)
                await self.emit(TextStart(entry.author.name, is_intermediate=True))
                await self.emit(TextDelta(entry.text))
            await self.emit(TextStart(author))
        await self.emit(TextDelta(text))

    def list_preceding_entries(self, author: str) -> list[TranscriptEntry] | None:
        """List the unsent messages that the reply will show before the next one by `author`.

        Return None if that is not known yet. A Workflow's last node may still give an output that
        hides the messages of the nodes before it.
        """
        transcript, scope = self.transcript, self.transcript.scope
        if transcript.policy.show_steps is not None or not scope or scope.name != author:
            return []
        entries = [
            entry for entry in transcript.recent_entries if entry not in self.emitted_entries
        ]
        if scope.kind == "node" and any(entry.author.name != author for entry in entries):
            return None
        return entries

    async def end_message(self, author: str, text: str) -> None:
        """Close the message of `author`. With `show_steps`, emit it if it was not streamed."""
        if self.open_author == author:
            self.emitted_entries += self.transcript.recent_entries[-1:] if text else []
        elif self.transcript.policy.show_steps:
            await self.emit_text(author, text)
        self.open_author = None
