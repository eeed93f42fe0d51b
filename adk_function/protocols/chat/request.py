"""The body of a Chat Completions request."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from adk_function.models.messages import Part
from adk_function.models.validation import (
    LenientPayload,
    build_validation_error,
    translate_validation_errors,
)
from adk_function.protocols.shared.formats import AnswerFormat
from adk_function.protocols.shared.messages import (
    ChatTurn,
    ForeignPart,
    build_file_part,
    build_inline_part,
    build_url_part,
    check_raw_messages,
)
from adk_function.protocols.shared.openai import (
    OpenAiRequest,
    iter_tool_choice_errors,
    reject_fields,
)


class ImageUrl(LenientPayload):
    """An image, as a data URL or an allowed URI."""

    url: str


class Audio(LenientPayload):
    """A recording, in base64."""

    data: str
    format: str


class File(LenientPayload):
    """A file, as a data URL or in base64."""

    file_data: str
    filename: str | None = None


class ChatPart(ForeignPart):
    """One part of a message. `type` names the field that holds it."""

    type: Literal["text", "refusal", "image_url", "input_audio", "file"]
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | None = None
    input_audio: Audio | None = None
    file: File | None = None

    def to_part(self, prefixes: list[str]) -> Part:
        """Convert to our type."""
        match getattr(self, self.type):
            case ImageUrl(url=url):
                return build_url_part(url, prefixes)
            case Audio(data=data, format=kind):
                return build_inline_part(data, f"audio/{kind.lower()}")
            case File(file_data=data, filename=name):
                return build_file_part(data, prefixes, name)
            case str(text):
                return Part(text=text)
        raise build_validation_error(f"Give this part its {self.type}.")


class ChatMessage(ChatTurn[ChatPart]):
    """One message of a chat."""

    role: Literal["system", "developer", "user", "assistant"]


class StreamOptions(LenientPayload):
    """What a stream should hold besides the answer."""

    include_usage: bool = False


class ResponseFormat(AnswerFormat):
    """The format that the client requests."""

    json_schema: dict[str, Any] = Field(default_factory=dict)

    @property
    def requested_schema(self) -> Any:
        """The client's JSON Schema."""
        return self.json_schema.get("schema")


class ChatRequest(OpenAiRequest):
    """A request for a completion. Other fields are unused: the agent's settings apply."""

    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    response_format: ResponseFormat = Field(default_factory=ResponseFormat)


def parse_chat_request(data: Any) -> ChatRequest:
    """Validate parsed JSON. Raises `ProblemError`."""
    check_raw_messages(data)
    if isinstance(data, dict):
        reject_fields(iter_unsupported_fields(data))
    with translate_validation_errors():
        return ChatRequest.model_validate(data)


def iter_unsupported_fields(data: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each field that would change what the answer means, with the reason."""
    yield from iter_tool_choice_errors(data)
    if data.get("conversation") is not None:
        yield "conversation", "This protocol cannot carry one. Use /v1/responses or POST /."
    if data.get("n") not in (None, 1):
        yield "n", "A run gives one answer. Send 1, or leave this field out."
    if data.get("modalities") not in (None, [], ["text"]):
        yield "modalities", "The answer is text."
    for name in ("audio", "logprobs", "web_search_options"):
        if data.get(name) not in (None, False):
            yield name, "The agent does not provide this. Leave this field out."
