"""The plaintext of a conversation token. This is a stored format.

Format 3 is `v3`, a JSON header line, one line for each event and for each version of a file, and
then the bytes of the attachments. The header's keys are the fields of `ConversationPayload`.

Format 2 is the same with `v2`, and without the fields that follow `attachments`. Format 1 is a JSON
line with the state and the files, and then a line with a list of events for each turn.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Self

from google.adk.events import Event

from adk_function.conversation.serialization import (
    Attachment,
    Attachments,
    encode_json_line,
    list_attachment_ids,
    read_events,
    read_lines,
    write_line,
)
from adk_function.conversation.state_diff import apply_change
from adk_function.models.json_parsing import JsonSize
from adk_function.models.reply import Eviction
from adk_function.models.session import SessionFile, SessionSnapshot

FORMAT_PREFIX = b"v3"
READABLE_PREFIXES = (b"v2", FORMAT_PREFIX)


@dataclass
class ConversationPayload:
    """A whole conversation (a snapshot), or what was added to the token `parent`."""

    id: str
    """The session's id."""
    user_id: str
    state: Any
    """The state. With a `parent`, the change to the parent's state."""
    parent: str | None = None
    deleted_files: list[str] = field(default_factory=list)
    events: list[bytes] = field(default_factory=list)
    files: list[bytes] = field(default_factory=list)
    attachments: Attachments = field(default_factory=dict)

    omitted: dict[str, Eviction] = field(default_factory=dict)
    """What the token lacks and the caller has not been told about, by attachment id. The next
    request either resends it, or gets it reported as evicted."""
    reported: list[str] = field(default_factory=list)
    """The ids in the ancestors' `omitted` that have now been reported."""
    retracted_events: int = 0
    """How many of the parent's last events were provisional, and are replaced by `events`."""
    supersedes: list[str] = field(default_factory=list)
    """The ids of tokens that are older than this one, but are not its ancestors."""
    alias: str | None = None
    """The id of the token that this one replaces, by which children name it as their parent."""
    rejected_parts: list[str] = field(default_factory=list)
    """The digests of the parts that the model has rejected."""
    context: list[str] = field(default_factory=list)
    """The caller's system messages as JSON, for a client that sends each only once."""

    def serialize_chunks(self) -> list[bytes]:
        """Return the plaintext in chunks: all lines, and then each attachment."""
        header = {name: value for name, value in vars(self).items() if value or name == "state"} | {
            "events": len(self.events),
            "files": len(self.files),
            "attachments": [[k, a.kind, a.name, len(a.data)] for k, a in self.attachments.items()],
        }
        lines = [FORMAT_PREFIX + encode_json_line(header), *self.events, *self.files, b""]
        return [b"\n".join(lines), *(attachment.data for attachment in self.attachments.values())]

    @property
    def size(self) -> int:
        """The length of the plaintext, in bytes."""
        return sum(map(len, self.serialize_chunks()))

    @property
    def estimated_bytes(self) -> int:
        """The memory that a run on this conversation is likely to need."""
        lines, *attachments = self.serialize_chunks()
        results = (a.data for a in self.attachments.values() if a.kind == "tool_result")
        size = JsonSize.measure(b"".join([lines, *results]))
        return size._replace(length=len(lines) + sum(map(len, attachments))).estimated_bytes

    @classmethod
    def parse_plaintext(cls, data: bytes) -> Self:
        """Parse any released format. Raises `ValueError` for another."""
        if not data.startswith(READABLE_PREFIXES):
            return cls.parse_format_1(data)
        header = json.loads(data[len(FORMAT_PREFIX) : (header_end := data.index(b"\n"))])
        lines_end = offset = len(data) - sum(size for *_, size in header["attachments"])
        lines, attachments = data[header_end:lines_end].split(b"\n")[1:-1], {}
        for key, kind, name, size in header["attachments"]:
            attachments[key] = Attachment(kind, name, data[offset : (offset := offset + size)])
        parsed = {
            "events": lines[: header["events"]],
            "files": lines[header["events"] :],
            "attachments": attachments,
            "omitted": {key: Eviction(**each) for key, each in header.get("omitted", {}).items()},
        }
        return cls(**header | parsed)

    @classmethod
    def parse_format_1(cls, data: bytes) -> Self:
        """Parse and convert the first format."""
        header, *turns = map(json.loads, data.split(b"\n"))
        payload = cls(header["id"], header["user_id"], header["state"])
        payload.add_items(
            [Event.model_validate(event, extra="ignore") for turn in turns for event in turn],
            [SessionFile.model_validate(file, extra="ignore") for file in header["files"]],
        )
        return payload

    def copy_containers(self) -> Self:
        """Return a copy whose lines and attachments can be changed. The state is shared."""
        names = ("events", "files", "attachments", "omitted", "rejected_parts", "context")
        return replace(self, **{name: getattr(self, name).copy() for name in names})

    def add_items(self, events: list[Event], files: list[SessionFile]) -> None:
        """Add events, and versions of files."""
        self.events += [write_line(event, self.attachments) for event in events]
        self.files += [write_line(file, self.attachments) for file in files]

    def merge_child(self, child: ConversationPayload) -> None:
        """Apply `child`, an incremental payload whose parent this one is."""
        self.state = apply_change(self.state, child.state)
        self.events[len(self.events) - child.retracted_events :] = child.events
        if child.deleted_files:
            self.files = [f for f in self.files if json.loads(f)["name"] not in child.deleted_files]
        self.files += child.files
        for key in list_attachment_ids(*child.events, *child.files):
            if attachment := self.attachments.pop(key, None) or child.attachments.get(key):
                self.attachments[key] = attachment
        for key in (*child.reported, *child.attachments):
            self.omitted.pop(key, None)
        self.omitted |= child.omitted
        self.rejected_parts += child.rejected_parts
        self.context += child.context

    def retain_attachments(self, events: list[bytes]) -> None:
        """Remove every attachment that neither `events` nor the files refer to."""
        if self.attachments or self.omitted:
            used = set(list_attachment_ids(*events, *self.files))
            self.attachments = {key: a for key, a in self.attachments.items() if key in used}
            self.omitted = {key: each for key, each in self.omitted.items() if key in used}

    def omit_attachments(self, keys: list[str]) -> None:
        """Move the attachments `keys` to `omitted`."""
        for key in keys:
            self.omitted[key] = self.attachments.pop(key).to_eviction()

    def to_session(self, resent_files: Attachments) -> SessionSnapshot:
        """Parse the session in a snapshot. `resent_files` are the omitted files of the request."""
        attachments = self.attachments | resent_files
        events = read_events(self.events, attachments, self.state)
        files = [
            SessionFile.model_validate(fields, extra="ignore")
            for fields in read_lines(self.files, attachments)
        ]
        rejected_parts = tuple(self.rejected_parts)
        return SessionSnapshot(self.id, self.user_id, self.state, events, files, rejected_parts)
