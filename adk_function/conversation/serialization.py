"""Events and files as lines of JSON, with their large values stored as attachments.

In a line, `"@data": ID` stands for the field `data`. An attachment is stored once, however many
lines name it. If it has been evicted, the model gets a note instead, and a saved file is empty.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from google.adk.events import Event
from pydantic_core import PydanticSerializationError, to_jsonable_python

from adk_function.hashing import hash_bytes
from adk_function.models.json_values import to_json_data
from adk_function.models.reply import Eviction, EvictionKind
from adk_function.models.session import SessionFile
from adk_function.models.state import State, strip_temp_keys

Json = dict[str, Any]

MIN_ATTACHMENT_BYTES = {"file": 1000, "tool_result": 1000, "turns": 50_000}
"""From this size on, a value of each kind is an attachment."""
LARGE_STATE_BYTES = 500
"""A larger value in an event's `state_delta` is kept only in the state, while it is current."""
UNTYPED_FIELDS = ("output", "metadata", "custom_metadata")
"""These may hold any object."""
BINARY_FIELDS = {"data", "thought_signature"}
ATTACHMENT_REFERENCE = re.compile(rb'"@\w+":"([0-9a-f]{32})"')
EVICTION_NOTE = "was left out of the conversation to save space."


class Attachment(NamedTuple):
    """A large value: a file's own bytes, or else JSON."""

    kind: EvictionKind
    name: str
    data: bytes

    def to_eviction(self) -> Eviction:
        """Describe this attachment as evicted."""
        return Eviction(kind=self.kind, name=self.name, bytes=len(self.data))


Attachments = dict[str, Attachment]
"""By id, with the most recently added last."""


def compute_attachment_id(data: bytes) -> str:
    """Return the digest by which lines refer to the attachment `data`."""
    return hash_bytes(data)[:32]


def write_line(model: Event | SessionFile, attachments: Attachments) -> bytes:
    """Encode an event or a file as a line, and add its large values to `attachments`."""
    excluded: Any = {**dict.fromkeys(UNTYPED_FIELDS, True), "actions": {"state_delta"}}
    fields = model.model_dump(
        exclude=excluded, exclude_defaults=True, exclude_none=True, warnings=False
    )
    for name in UNTYPED_FIELDS:
        if (value := getattr(model, name, None)) is not None:
            fields[name] = to_stored_value(value)
    if isinstance(model, Event):
        for key, value in to_stored_state(model.actions.state_delta).items():
            if len(encode_json_line(value)) < LARGE_STATE_BYTES:
                fields.setdefault("actions", {}).setdefault("state_delta", {})[key] = value
            else:
                fields.setdefault("large_state", []).append(key)
    for holder, field, kind, name in iter_attachable_fields(fields):
        if (value := holder.get(field)) is not None:
            data = value if field in BINARY_FIELDS else encode_json_line(value)
            if len(data) >= MIN_ATTACHMENT_BYTES[kind]:
                del holder[field]
                holder[f"@{field}"] = key = compute_attachment_id(data)
                attachments.pop(key, None)
                attachments[key] = Attachment(kind, name, data)
    return encode_json_line(fields)


def read_lines(lines: list[bytes], attachments: Attachments) -> list[Json]:
    """Return each line's fields, with its attachments."""
    parsed: list[Json] = json.loads(b"[" + b",".join(lines) + b"]")
    for line, fields in zip(lines, parsed, strict=True):
        if b'"@' in line:
            insert_attachments(fields, attachments)
    return parsed


def insert_attachments(fields: Json, attachments: Attachments) -> None:
    """Replace each reference in `fields` with its attachment, or with a note if that is evicted."""
    is_saved_file = "part" in fields
    for holder, field, *_ in iter_attachable_fields(fields):
        if attachment := attachments.get(key := holder.pop(f"@{field}", "")):
            holder[field] = (
                attachment.data if field in BINARY_FIELDS else json.loads(attachment.data)
            )
        elif key and is_saved_file and field != "thought_signature":
            fields["part"] = {}  # It loads as a missing file, and keeps its version number.
            return
        elif key and field not in BINARY_FIELDS:
            text = f"[This {EVICTION_NOTE}]"
            holder[field] = {"note": text} if field in {"args", "response"} else text
    for part in list_parts(fields):
        if note := build_file_note(part, fields):
            part.clear()
            part["text"] = note
        result = part.get("function_response", {})
        for media in list(result.get("parts", ())):
            if note := build_file_note(media, fields):
                result["parts"].remove(media)
                result.setdefault("response", {})["note"] = note


def read_events(lines: list[bytes], attachments: Attachments, state: State) -> list[Event]:
    """Read events. The last one that set a large state value gets it back from the state."""
    events, overwritten = [], set[str]()
    for fields in reversed(read_lines(lines, attachments)):
        large = fields.pop("large_state", ())
        # Another version of ADK may have written fields that this one lacks.
        events.append(event := Event.model_validate(fields, extra="ignore"))
        if (delta := event.actions.state_delta) or large:
            delta |= {key: state[key] for key in large if key in state and key not in overwritten}
            overwritten.update(delta, large)
    return events[::-1]


def list_attachment_ids(*lines: bytes) -> list[str]:
    """List the ids of the attachments that these lines name."""
    return [key.decode() for line in lines for key in ATTACHMENT_REFERENCE.findall(line)]


def iter_attachable_fields(fields: Json) -> Iterator[tuple[Json, str, EvictionKind, str]]:
    """Yield each field that can be an attachment: its object and key, and its kind and name."""
    author = fields.get("author", "")
    yield fields, "output", "tool_result", author
    for part in list_parts(fields):
        result = part.get("function_response", {})
        for blob in filter(None, (p.get("inline_data") for p in (part, *result.get("parts", ())))):
            yield blob, "data", "file", get_file_name(blob, fields)
        yield part, "thought_signature", "file", "thought signature"
        yield result, "response", "tool_result", result.get("name", "")
        yield part.get("function_call", {}), "args", "turns", author
        yield part, "text", "file" if "part" in fields else "turns", fields.get("name") or author


def list_parts(fields: Json) -> list[Json]:
    """List the parts of an event, or the one part of a file."""
    return [fields["part"]] if "part" in fields else fields.get("content", {}).get("parts", [])


def get_file_name(blob: Json, fields: Json) -> str:
    """Return a file's saved name, its display name, or else its media type."""
    return str(fields.get("name") or blob.get("display_name") or blob.get("mime_type"))


def build_file_note(part: Json, fields: Json) -> str | None:
    """Return the note for a part whose file has been evicted."""
    blob = part.get("inline_data")
    return (
        f"[The file {get_file_name(blob, fields)} {EVICTION_NOTE}]"
        if blob and "data" not in blob
        else None
    )


def to_stored_state(state: State) -> State:
    """Return the state without its `temp:` keys, as JSON data."""
    return {key: to_stored_value(value) for key, value in strip_temp_keys(state).items()}


def to_stored_value(value: Any) -> Any:
    """Convert a value as ADK's database sessions do: what has no JSON form becomes its `str`."""
    with suppress(ValueError, PydanticSerializationError):
        return to_jsonable_python(value, serialize_unknown=True)
    with suppress(ValueError, RecursionError):
        return to_json_data(value)  # It has bytes that are not UTF-8.
    return f"<{type(value).__name__} that holds itself or is nested too deep>"


def encode_json_line(value: Any) -> bytes:
    """Encode `value` as JSON on one line."""
    text = json.dumps(
        value,
        ensure_ascii=False,
        separators=(",", ":"),
        default=lambda other: to_jsonable_python(other, bytes_mode="base64", fallback=str),
    )
    return text.encode(errors="replace")
