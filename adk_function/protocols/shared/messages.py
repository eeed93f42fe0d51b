"""Converting other protocols' messages to ours, and describing a failure as a message."""

import mimetypes
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from pydantic import Field, field_validator

from adk_function.errors import (
    build_continuation_error,
)
from adk_function.models.messages import Blob, ContextTurn, FileData, Part, Turn
from adk_function.models.reply import Failure
from adk_function.models.request import (
    UserId,
    check_item_counts,
    reject_resume_fields,
)
from adk_function.models.validation import (
    LenientPayload,
    build_validation_error,
    list_child_objects,
    translate_validation_errors,
)

CONTEXT_LABEL = "Context from the calling application:\n"


class CallerFields(LenientPayload):
    """The fields of our own request that another protocol carries in its free-form object."""

    user_id: UserId | None = None
    state_delta: dict[str, Any] = Field(default_factory=dict)


class ForeignPart(LenientPayload):
    """A part of a message in another protocol."""

    @abstractmethod
    def to_part(self, prefixes: list[str]) -> Part:
        """Convert to our type. A file's URI must be under one of the prefixes."""


class TextPart(ForeignPart):
    """A note that replaces a part of a message."""

    text: str

    def to_part(self, prefixes: list[str]) -> Part:
        """Convert to our type."""
        return Part(text=self.text)


class ChatTurn[AnyPart: ForeignPart](LenientPayload):
    """A message with a role, whose content is a string or a list of parts."""

    role: str
    content: list[AnyPart] = Field(default_factory=list, fail_fast=True)

    @field_validator("role", mode="before")
    @classmethod
    def _normalize_role(cls, role: Any) -> Any:
        return role.lower() if isinstance(role, str) else role

    @field_validator("content", mode="before", json_schema_input_type=str | list[dict[str, Any]])
    @classmethod
    def _accept_text(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


def convert_parts(
    parts: Sequence[ForeignPart], prefixes: list[str], *path: str | int
) -> list[Part]:
    """Convert the parts at this path of a request."""
    converted = []
    for index, part in enumerate(parts):
        with translate_validation_errors(*path, index):
            converted.append(part.to_part(prefixes))
    return converted


def check_raw_messages(data: Any) -> None:
    """Reject parsed JSON that has tool calls, tool results or too many messages."""
    if not isinstance(data, dict):
        return
    reject_resume_fields(data)
    messages = list_child_objects("messages", data)
    for message in messages:
        if str(message.get("role")).lower() in {"tool", "function"}:
            raise build_continuation_error("A tool message")
        if any(map(message.get, ("tool_calls", "toolCalls", "function_call"))):
            raise build_continuation_error("A message with tool calls")
    check_item_counts(len(messages), len(list_child_objects("content", *messages)))


def convert_message(index: int, message: ChatTurn[Any], prefixes: list[str], field: str) -> Turn:
    """Convert a message. A system message becomes a turn of the user, labelled as context."""
    parts_field = type(message).model_fields["content"].alias or "content"
    parts = convert_parts(message.content, prefixes, field, index, parts_field)
    if message.role == "assistant":
        return Turn(role="model", parts=parts)
    if message.role == "user" or all(part.is_blank for part in parts):
        return Turn(role="user", parts=parts)
    return ContextTurn(role="user", parts=[Part(text=CONTEXT_LABEL), *parts])


def build_inline_part(data: str, mime_type: str | None, name: str | None = None) -> Part:
    """Build a part from base64 `data`. Without `mime_type`, the type is guessed from `name`."""
    if not (mime_type := mime_type or mimetypes.guess_type(name or "")[0]):
        raise build_validation_error("Give the file's media type, or a name that shows it.")
    fields = {"mime_type": mime_type, "data": data, "display_name": name or None}
    return Part(inline_data=Blob.model_validate(fields))


def build_url_part(
    url: str, prefixes: list[str], mime_type: str | None = None, name: str | None = None
) -> Part:
    """Build a part from a data URL, or from a URI under one of `prefixes`."""
    if url[:5].lower() == "data:":
        head, _, data = url[5:].partition(",")
        if not head.lower().endswith(";base64"):
            raise build_validation_error("Send a data URL in the form data:TYPE;base64,...")
        return build_inline_part(data, head.lower().removesuffix(";base64") or mime_type, name)
    file = FileData(file_uri=url, mime_type=mime_type or None, display_name=name or None)
    file.validate_uri(prefixes)
    return Part(file_data=file)


def build_file_part(data: str, prefixes: list[str], name: str | None) -> Part:
    """Build a part from `data`, which is a URL or bare base64."""
    is_url = ":" in data[:10]
    return (
        build_url_part(data, prefixes, name=name) if is_url else build_inline_part(data, None, name)
    )


def describe_failure(failure: Failure) -> str:
    """Tell a calling model what failed and whether anything was done, after any partial answer."""
    notice = f"The request failed ({failure.code}): {failure.detail}"
    if failure.side_effects:
        tools = ", ".join(failure.tools_started) or "The agent's code"
        notice += f" {tools} may have taken effect already. Do not repeat it without checking."
    else:
        notice += " This request changed nothing."
    return "\n\n".join(filter(None, [failure.text, notice]))
