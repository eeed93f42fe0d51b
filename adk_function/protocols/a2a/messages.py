"""A2A messages, in the formats of versions 1.0 and 0.3."""

import json
from typing import Any, Literal

from pydantic import Field

from adk_function.errors import build_continuation_error
from adk_function.models.messages import Part
from adk_function.models.reply import Outcome, Reply
from adk_function.models.request import RESUME_PARTS
from adk_function.models.validation import LenientPayload, build_validation_error, get_field_aliases
from adk_function.protocols.encoding import Json
from adk_function.protocols.shared.messages import (
    CallerFields,
    ForeignPart,
    build_inline_part,
    build_url_part,
    describe_failure,
)

PART_FIELDS = {"text", "output", "content"}
"""The reply fields that become message parts, as files do. All other fields become metadata."""

FILE_FIELDS = {
    "data": "raw",
    "uri": "url",
    "mime_type": "mediaType",
    "name": "filename",
    "display_name": "filename",
}
"""Maps this package's file field names to those of A2A 1.0."""
LEGACY_FILE_FIELDS = {"raw": "bytes", "url": "uri", "mediaType": "mimeType", "filename": "name"}


class A2AFile(LenientPayload):
    """A file, in version 0.3."""

    bytes: str | None = None
    uri: str | None = None
    mime_type: str | None = None
    name: str | None = None


class A2APart(ForeignPart):
    """Text, data or a file."""

    text: str | None = None
    data: Any = None
    raw: str | None = None
    url: str | None = None
    media_type: str | None = None
    filename: str | None = None
    file: A2AFile | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)

    def to_part(self, prefixes: list[str]) -> Part:
        """Convert to a `Part`.

        Data becomes JSON text. `prefixes` are the allowed file URI prefixes.
        """
        if isinstance(kind := self.metadata.get("adk_type"), str) and kind in RESUME_PARTS:
            raise build_continuation_error(kind)
        if self.text is not None:
            return Part(text=self.text)
        if self.data is not None:
            return Part(text=json.dumps(self.data, ensure_ascii=False))
        file = self.file or A2AFile(
            bytes=self.raw, uri=self.url, mime_type=self.media_type, name=self.filename
        )
        if file.uri:
            return build_url_part(file.uri, prefixes, file.mime_type, file.name)
        if file.bytes:
            return build_inline_part(file.bytes, file.mime_type, file.name)
        raise build_validation_error("Send text, data or a file.")


class A2AMessage(LenientPayload):
    """The caller's message."""

    role: Literal["ROLE_USER", "user", 1] = "ROLE_USER"
    """ProtoJSON may encode an enum value as its number."""
    parts: list[A2APart] = Field(fail_fast=True)
    context_id: str | None = Field(None, repr=False)
    task_id: str | None = None
    reference_task_ids: list[str] = Field(default_factory=list, fail_fast=True)


class A2AParams(LenientPayload):
    """The parameters of a call that sends a message."""

    message: A2AMessage
    configuration: dict[str, Any] = Field(default_factory=dict)
    metadata: CallerFields = Field(default_factory=CallerFields)


class A2AListParams(LenientPayload):
    """The parameters of a call that lists tasks."""

    page_size: int = Field(50, ge=1, le=100)


def build_custom_metadata(metadata: Json) -> Json | None:
    """Wrap the request's `metadata` as ADK's `to_a2a` does, but without `state_delta`.

    ADK copies the metadata to every event, which would leak `temp:` secrets into the conversation
    token.
    """
    filtered = {
        name: value
        for name, value in metadata.items()
        if name not in get_field_aliases("state_delta")
    }
    return {"a2a_metadata": filtered} if filtered else None


def build_result_message(outcome: Outcome, context_id: str, *, is_legacy: bool) -> Json:
    """Convert `outcome` to an A2A Message, in version 0.3 if `is_legacy`.

    A failure is described in the message's text.
    """
    fields = outcome.model_dump(mode="json", exclude={"conversation"})
    files = fields.pop("artifacts", [])
    if isinstance(outcome, Reply):
        parts: list[Json] = [{"text": outcome.full_text}]
        if not isinstance(outcome.output, str | None):
            parts.append({"data": outcome.output})
        files += [
            part["inline_data"] for part in fields["content"]["parts"] if "inline_data" in part
        ]
        metadata = {name: value for name, value in fields.items() if name not in PART_FIELDS}
    else:
        parts = [{"text": describe_failure(outcome)}]
        metadata = {"error": fields} | ({"usage": fields["usage"]} if outcome.usage else {})
    parts += (
        {FILE_FIELDS[name]: value for name, value in file.items() if name in FILE_FIELDS}
        for file in files
    )
    message = {"messageId": outcome.request_id, "contextId": context_id, "metadata": metadata}
    if is_legacy:
        return {
            **message,
            "kind": "message",
            "role": "agent",
            "parts": [*map(to_legacy_part, parts)],
        }
    return {"message": {**message, "role": "ROLE_AGENT", "parts": parts}}


def to_legacy_part(part: Json) -> Json:
    """Convert `part` to version 0.3, in which data must be an object."""
    if "text" in part:
        return {"kind": "text", **part}
    if "data" in part:
        data = part["data"]
        return {"kind": "data", "data": data if isinstance(data, dict) else {"value": data}}
    return {
        "kind": "file",
        "file": {LEGACY_FILE_FIELDS[name]: value for name, value in part.items()},
    }
