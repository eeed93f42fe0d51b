"""The stream state that all protocols share, so that every item that starts also ends."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from adk_function.models.events import (
    ApprovalRequest,
    ConversationCheckpoint,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    StreamEvent,
    TextDelta,
    TextEnd,
    TextStart,
    ToolCallResult,
    ToolCallStart,
)
from adk_function.models.reply import Outcome, Reply
from adk_function.protocols.encoding import ResponseEncoder


class EventStream:
    """Turns a run's events into a well-formed sequence, and passes that to `encoder`.

    A message starts with its first text. It stays open until something else is shown, because the
    outcome may still add text to it.
    """

    def __init__(self, encoder: ResponseEncoder, request_id: str) -> None:
        self.encoder, self.request_id = encoder, request_id
        self.item_count = 0
        self.sent_messages: list[list[str]] = []
        """The deltas of each message that has started."""
        self.next_message: TextStart | None = None
        """The message that the next `TextDelta` starts."""
        self.is_skipping_message = False
        self.is_message_open = self.is_reasoning_open = False
        self.open_calls: dict[str, ToolCallStart] = {}
        self.checkpoint_index = 0

    def encode_event(self, event: StreamEvent) -> str:
        """Return the frames for `event`, and for the starts and ends that must precede it."""
        return "".join(map(self.encoder.encode_event, self.expand_event(event)))

    def encode_closing_events(self, outcome: Outcome) -> str:
        """Return the frames that end every open item. An unfinished tool call ends as an error."""
        return "".join(map(self.encoder.encode_event, self.iter_closing_events(outcome)))

    def iter_unsent_text(self, outcome: Outcome) -> Iterator[TextDelta]:
        """Yield the unsent text of `outcome`. Pass each delta to `encode_event` in turn."""
        texts, sent = self.encoder.list_texts(outcome), list(map("".join, self.sent_messages))
        # The last message that was sent may be the beginning of one of the texts.
        prefix = sent[-1] if sent and sent[-1] not in texts else ""
        sent_counts = Counter(sent)
        self.is_skipping_message = False
        for text in texts:
            sent_counts[text] -= 1
            if sent_counts[text] < 0 and (rest := text.removeprefix(prefix)):
                is_continuation = rest != text and self.is_message_open
                self.next_message = None if is_continuation else TextStart()
                yield TextDelta(rest if is_continuation or rest == text else rest.lstrip("\n"))
                prefix = ""

    def expand_event(self, event: StreamEvent) -> Iterator[StreamEvent]:
        """Yield `event`, after the events that make it valid."""
        match event:
            case TextStart():
                self.next_message = event
                self.is_skipping_message = not self.encoder.should_stream_message(event)
                return
            case TextDelta() if self.is_skipping_message:
                return
            case TextDelta(text):
                if self.next_message or not self.is_message_open:
                    yield from self.start_message(self.next_message or TextStart())
                    self.next_message = None
                self.sent_messages[-1].append(text)
            case ReasoningStart():
                yield from self.end_reasoning()
                return
            case ReasoningDelta() if not self.is_reasoning_open:
                yield from self.end_message()
                self.is_reasoning_open = True
                yield ReasoningStart(self.generate_item_id())
            case ToolCallStart(call_id, _, arguments):
                yield from self.end_reasoning()
                if arguments is not None:
                    yield from self.end_message()
                self.open_calls[call_id] = event
            case ToolCallResult(call_id) if not self.open_calls.pop(call_id, None):
                return
            case ConversationCheckpoint(index=index) if self.encoder.stores_token_on_message:
                if index != self.checkpoint_index:  # A message holds only one token.
                    yield from self.end_message()
                if index != self.checkpoint_index or not self.sent_messages:
                    yield from self.start_message(TextStart())
                self.checkpoint_index = index
        yield event

    def iter_closing_events(self, outcome: Outcome) -> Iterator[StreamEvent]:
        """Yield the end of every open item, and a message for the token if the client needs one."""
        yield from self.end_reasoning()
        for call in list(self.open_calls.values()):
            is_visible = call.arguments is not None
            yield ToolCallResult(call.id, call.name, is_error=True, is_visible=is_visible)
        self.open_calls.clear()
        if outcome.conversation and self.encoder.stores_token_on_message and not self.sent_messages:
            yield from self.start_message(TextStart())
        yield from self.end_message()
        if isinstance(outcome, Reply):
            yield from map(ApprovalRequest, outcome.pending_approvals or ())

    def start_message(self, start: TextStart) -> Iterator[StreamEvent]:
        """Start a message. An open message that has no text yet is used instead."""
        yield from self.end_reasoning()
        if self.is_message_open and not self.sent_messages[-1]:
            return
        yield from self.end_message()
        self.is_message_open = True
        self.sent_messages.append([])
        yield replace(start, id=self.generate_item_id())

    def end_message(self) -> Iterator[StreamEvent]:
        """End the open message, if there is one."""
        if self.is_message_open:
            self.is_message_open = False
            yield TextEnd()

    def end_reasoning(self) -> Iterator[StreamEvent]:
        """End the open block of reasoning, if there is one."""
        if self.is_reasoning_open:
            self.is_reasoning_open = False
            yield ReasoningEnd()

    def generate_item_id(self) -> str:
        """Return the id of the next message or block of reasoning."""
        self.item_count += 1
        return f"{self.request_id}-{self.item_count}"
