"""Record the intermediate messages of a run, and select those that the reply includes."""

import mimetypes
from typing import Literal, NamedTuple

from google.adk.events import Event
from google.adk.workflow import Workflow

from adk_function.inspection.streaming import StreamingPolicy
from adk_function.inspection.terminal_scopes import TerminalScope
from adk_function.models.messages import Blob, Turn
from adk_function.models.reply import AgentMessage, Artifact
from adk_function.runtime.answer import Author, get_visible_turn, is_root_output

type MessageKind = Literal["message", "tool_call_text", "callback_message", "node_message"]


def classify_message(event: Event, *, from_agent: bool, is_callback_message: bool) -> MessageKind:
    """Return the kind of message in `event`.

    `is_callback_message` is whether an `after_agent` callback produced the event.
    """
    if is_callback_message:
        return "callback_message"
    if not from_agent:
        return "node_message"
    return "tool_call_text" if event.get_function_calls() else "message"


class TranscriptEntry(NamedTuple):
    """One message."""

    author: Author
    kind: MessageKind
    text: str


class Transcript:
    """Records all messages, and tracks those that no later step may have redacted or rejected."""

    def __init__(self, policy: StreamingPolicy) -> None:
        self.policy = policy
        self.entries: list[TranscriptEntry] = []
        self.recent_entries: list[TranscriptEntry] = []
        """The entries since the last step that may have redacted or rejected earlier ones."""
        self.media: dict[Author, list[Blob]] = {}
        self.scope: TerminalScope | None = None
        """The terminal scope that the run is currently in."""
        self.author = Author("")
        """The most recently active author."""
        self.ended_on_router = self.has_output = False

    def enter_author(self, author: Author) -> TerminalScope | None:
        """Make `author` the active author and return its terminal scope.

        An agent that was created at run time inherits the current scope.
        """
        scope = self.policy.terminal_scopes.get(author.name, self.scope)
        if author.is_parallel_to(self.author) and not scope:
            return None
        if (
            self.scope
            and self.scope != scope
            and self.scope.kind == "custom"
            and self.recent_entries
        ):
            self.hide_earlier_messages(self.recent_entries[-1].author)
        self.scope, self.author = scope, author
        return scope

    def add_event(self, event: Event, author: Author, kind: MessageKind) -> str:
        """Record `event` and return its text."""
        turn = get_visible_turn(event.content) or Turn(role="model")
        if kind != "callback_message":
            self.hide_replaced_messages(event, author, turn)
        if turn.files:
            parallel_media = {
                other: files for other, files in self.media.items() if other.is_parallel_to(author)
            }
            self.media = parallel_media | {author: turn.files}
        if not turn.text.strip():
            return ""
        # Text sent with a tool call, such as `exit_loop`, does not replace a message.
        if kind != "node_message":
            self.recent_entries = [
                entry
                for entry in self.recent_entries
                if entry.author != author or kind not in {"message", entry.kind}
            ]
        self.recent_entries.append(TranscriptEntry(author, kind, turn.text))
        self.entries.append(self.recent_entries[-1])
        return turn.text

    def hide_replaced_messages(self, event: Event, author: Author, turn: Turn) -> None:
        """Update the scope, and hide the earlier messages that `event` may have replaced."""
        scope = self.enter_author(author)
        if event.output is not None or turn.parts:
            self.has_output |= is_root_output(event)
        if scope and scope.kind != "node":
            self.ended_on_router = False
            return
        is_router = event.actions.route is not None
        # A node that forwards a message unchanged has redacted nothing.
        is_new = event.output is not None and all(
            entry.text != event.output for entry in self.recent_entries
        )
        if is_router or is_new or event.actions.skip_summarization or (turn.parts and not scope):
            self.hide_earlier_messages(author)
        if is_router or event.node_info.output_for:
            self.ended_on_router = is_router

    def hide_earlier_messages(self, author: Author) -> None:
        """Remove the recent messages of all authors except `author` and those parallel to it."""
        self.recent_entries = [
            entry
            for entry in self.recent_entries
            if entry.author == author or entry.author.is_parallel_to(author)
        ]

    def get_messages(self) -> list[AgentMessage] | None:
        """Return the reply's `messages`.

        By default they are included only if the final response may be a status instead of the
        result.
        """
        is_in_agent_scope = self.scope is not None and self.scope.kind != "node"
        is_output_missing = isinstance(self.policy.root, Workflow) and not self.has_output
        default_entries = self.recent_entries if is_in_agent_scope or is_output_missing else []
        visible_entries = {True: self.entries, False: [], None: default_entries}[
            self.policy.show_steps
        ]
        return [
            AgentMessage(author=entry.author.name, text=entry.text) for entry in visible_entries
        ] or None

    def get_earlier_media(self, answer: Turn) -> list[Artifact]:
        """Return the run's latest files, unless `answer` has files or a router ended the run."""
        return [
            Artifact(
                name=file.display_name
                or f"{author.name}-{number}{mimetypes.guess_extension(file.mime_type) or ''}",
                version=0,
                mime_type=file.mime_type,
                data=file.data,
            )
            for author, files in self.media.items()
            for number, file in enumerate(files, 1)
            if not (answer.files or self.ended_on_router)
        ]
