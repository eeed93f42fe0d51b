"""The message models that callers send and receive: a safe subset of genai's `Content`."""

import mimetypes
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

import pybase64
from google.genai import types
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    TypeAdapter,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from adk_function.models.validation import Payload, build_validation_error, declare_optional_field

MIME_TYPE = re.compile(r"^[\w.+-]+/[\w.+-]+ *(;[ -~]*)?$")
LENIENT_BASE64 = TypeAdapter(bytes, config=ConfigDict(val_json_bytes="base64"))

# Copying these is several times faster than genai's constructors, which matters for history.
EMPTY_PART, EMPTY_CONTENT = types.Part(), types.Content()


def decode_base64(value: object) -> bytes:
    """Decode base64 that is standard or URL-safe, padded or not, on one line or wrapped."""
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str):
        raise build_validation_error("Send a base64 string.")
    with suppress(ValueError):  # Fast path for standard base64.
        return pybase64.b64decode(value, validate=True)
    try:
        return LENIENT_BASE64.validate_python("".join(value.split()))
    except ValueError:
        raise build_validation_error("This is not base64.") from None


Base64 = Annotated[
    bytes,
    BeforeValidator(decode_base64),
    PlainSerializer(lambda data: pybase64.b64encode_as_string(data), when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
MimeType = Annotated[str, Field(pattern=MIME_TYPE.pattern, max_length=255)]
FileName = Annotated[str, Field(max_length=1024)]


class Blob(Payload):
    """An inline file."""

    mime_type: MimeType
    data: Base64
    display_name: FileName | None = declare_optional_field()

    @model_validator(mode="after")
    def _reject_empty_data(self) -> Self:
        if not self.data:
            raise build_validation_error("The data is empty.")
        return self


class FileData(Payload):
    """A file that the model provider reads by URI, with the function's identity."""

    file_uri: str = Field(min_length=1, max_length=4096)
    mime_type: MimeType | None = declare_optional_field()
    display_name: FileName | None = declare_optional_field()

    @model_validator(mode="after")
    def _guess_mime_type(self) -> Self:
        self.mime_type = self.mime_type or mimetypes.guess_type(self.file_uri.partition("?")[0])[0]
        return self

    def validate_uri(self, prefixes: Sequence[str]) -> None:
        """Require the URI to be under one of `prefixes`, by whole segments and without `..`."""
        segments = re.split(r"[/\\?#;]", re.sub(r"\s", "", unquote(self.file_uri)))
        has_allowed_prefix = any(
            f"{self.file_uri}/".startswith(f"{prefix.rstrip('/')}/") for prefix in prefixes
        )
        if ".." in segments or not has_allowed_prefix:
            raise build_validation_error(
                "The model would read this URI with the function's identity. Send the file's "
                "bytes, or a URI under AGENT_FILE_URI_PREFIXES."
            )


class Part(Payload):
    """One of `text`, `inline_data` and `file_data`."""

    text: str | None = declare_optional_field()
    inline_data: Blob | None = declare_optional_field()
    file_data: FileData | None = declare_optional_field()
    thought_signature: Base64 | None = declare_optional_field()

    @model_validator(mode="after")
    def _require_one_field(self) -> Self:
        if (self.text, self.inline_data, self.file_data).count(None) != 2:
            raise build_validation_error("Send one of text, inline_data and file_data.")
        return self

    @property
    def is_blank(self) -> bool:
        """Whether this is a text part that is empty or only whitespace."""
        return self.text is not None and (not self.text or self.text.isspace())

    def to_genai(self) -> types.Part:
        """Convert to genai's type."""
        fields: dict[str, Any] = {"text": self.text}
        if self.thought_signature is not None:
            fields["thought_signature"] = self.thought_signature
        if self.inline_data:
            fields["inline_data"] = types.Blob(**vars(self.inline_data))
        if self.file_data:
            fields["file_data"] = types.FileData(**vars(self.file_data))
        return EMPTY_PART.model_copy(update=fields)


class Turn(Payload):
    """One message, with either `content` or `parts`. `assistant` is accepted for `model`."""

    role: Literal["user", "model"]
    content: str | None = declare_optional_field()
    parts: list[Part] = Field(default_factory=list, fail_fast=True)

    @field_validator("role", mode="before")
    @classmethod
    def _normalize_role(cls, role: Any) -> Any:
        role = role.lower() if isinstance(role, str) else role
        return "model" if role == "assistant" else role

    @model_validator(mode="after")
    def _convert_content_to_parts(self) -> Self:
        if self.content is not None:
            if self.parts:
                raise build_validation_error("Send either content or parts.")
            self.parts, self.content = [Part(text=self.content)], None
        return self

    @property
    def text(self) -> str:
        """The text of all parts."""
        return "".join(part.text or "" for part in self.parts)

    @property
    def files(self) -> list[Blob]:
        """The inline files of all parts."""
        return [part.inline_data for part in self.parts if part.inline_data]

    @property
    def is_blank(self) -> bool:
        """Whether the message has no file and only blank text."""
        return all(part.is_blank for part in self.parts)

    def to_genai(self) -> types.Content:
        """Convert to genai's type."""
        parts = [
            part.to_genai() for part in self.parts if part.text != "" or part.thought_signature
        ]
        return EMPTY_CONTENT.model_copy(update={"role": self.role, "parts": parts})


class ContextTurn(Turn):
    """Context from the calling application. It applies only to the request that contains it."""


class Message(Turn):
    """The user's new message."""

    role: Literal["user"] = "user"

    @model_validator(mode="after")
    def _reject_blank(self) -> Self:
        if self.is_blank:
            raise build_validation_error("The message is empty or blank.")
        return self


def normalize_mime_type(mime_type: str | None) -> str:
    """Return `mime_type`, or `application/octet-stream` if it would not be valid in a request."""
    if mime_type and len(mime_type) <= 255 and MIME_TYPE.fullmatch(mime_type):
        return mime_type
    return "application/octet-stream"


def get_text(content: types.Content | None) -> str:
    """Return the text of genai's content, without thoughts."""
    parts = (content and content.parts) or ()
    return "".join(part.text for part in parts if part.text and not part.thought)


def get_reasoning(content: types.Content | None) -> str:
    """Return the text of the thoughts in genai's content."""
    parts = (content and content.parts) or ()
    return "".join(part.text for part in parts if part.text and part.thought)
