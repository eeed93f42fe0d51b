"""What OpenAI's two protocols share: request options, the answer's text, and errors."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from adk_function.errors import build_field_error, build_invalid_request_error
from adk_function.inspection.output_schema import get_output_schema
from adk_function.models.events import StreamEvent, TextDelta, TextStart
from adk_function.models.reply import Failure, Outcome, Reply, Usage
from adk_function.models.request import UserId
from adk_function.models.run import RunResult
from adk_function.models.validation import LenientPayload
from adk_function.protocols.base import OBJECT_SCHEMA, ProtocolAdapter, Schema, read_idempotency_key
from adk_function.protocols.encoding import JSON, Json, ResponseEncoder, build_json_response
from adk_function.protocols.shared.formats import AnswerFormat

ERROR_SCHEMAS: dict[str, Schema] = {JSON: {**OBJECT_SCHEMA, "required": ["error"]}}
EXTRA_FIELDS = Reply.model_fields.keys() - {"text", "output", "content", "usage", "conversation"}
"""The fields of a reply that these protocols have no equivalent of. They keep our names."""


class OpenAiRequest(LenientPayload):
    """The fields that both protocols' requests have."""

    model: str | None = Field(None, max_length=256)
    user: UserId | None = None
    safety_identifier: UserId | None = None
    state_delta: dict[str, Any] = Field(default_factory=dict)
    stream: bool = False

    def get_run_fields(self, request: Request) -> Json:
        """Return these fields, and the request's Idempotency-Key, as `RunRequest` fields."""
        return {
            "user_id": self.user or self.safety_identifier,
            "state_delta": self.state_delta,
            "streaming": self.stream,
            "idempotency_key": read_idempotency_key(request),
        }


class OpenAiAdapter(ProtocolAdapter):
    """Serves the agent as if it were one of OpenAI's models."""

    def validate_format(self, answer_format: AnswerFormat, *path: str) -> None:
        """Raise `invalid_request` for the field at `path`, unless the agent has this format."""
        if not answer_format.is_satisfied_by(get_output_schema(self.app.root)):
            detail = "The agent does not produce this format. GET /openapi.json shows its own."
            raise build_invalid_request_error(build_field_error(path, detail))

    def encode_error(self, failure: Failure, request: Request) -> Response:
        """Encode a rejection as an OpenAI error."""
        return build_error_response(failure, build_error_object(failure))


class OpenAiEncoder(ResponseEncoder, ABC):
    """Encodes all messages of a run as one text, with a blank line between them."""

    def __init__(self, request: Request, model: str, answer_format: AnswerFormat) -> None:
        self.model = model
        self.expects_json = answer_format.type != "text"
        self.created_at = int(time.time())
        # For a chat, LiteLLM asks OpenAI's SDK for raw responses.
        self.is_litellm = "x-stainless-raw-response" in request.headers or (
            "litellm" in request.headers.get("user-agent", "")
        )
        self.sent_deltas: list[str] = []
        self.separator = ""
        """What the next delta begins with."""

    @abstractmethod
    def build_body(self, result: RunResult) -> Json:
        """Build the response body for an outcome that has text."""

    @abstractmethod
    def convert_usage(self, usage: Usage) -> Json:
        """Return `usage` with this protocol's field names."""

    @abstractmethod
    def encode_delta(self, text: str) -> str:
        """Encode the next text of the stream."""

    def encode_event(self, event: StreamEvent) -> str:
        """Encode text. Other events open no stream, so that a later failure can still be a 400."""
        match event:
            case TextStart():
                self.separator = "\n\n" if self.sent_deltas else ""
            case TextDelta(text):
                text, self.separator = self.separator + text, ""
                frames = self.encode_delta(text)
                self.sent_deltas.append(text)
                return frames
        return ""

    def should_open_stream(self, outcome: Outcome) -> bool:
        """Whether the outcome has text. A truncated answer is not an error in these protocols."""
        return outcome.text is not None

    def should_stream_message(self, start: TextStart) -> bool:
        """Whether the client expects text. JSON waits, because the model may put it in a fence."""
        return not self.expects_json

    def list_texts(self, outcome: Outcome) -> list[str]:
        """List the validated output if the client expects JSON, and otherwise the messages."""
        if self.expects_json and isinstance(outcome, Reply) and outcome.output is not None:
            return [json.dumps(outcome.output, ensure_ascii=False)]
        return super().list_texts(outcome)

    def get_full_text(self, outcome: Outcome) -> str:
        """Return the text that was streamed, or the joined texts of `outcome` if none was."""
        return "".join(self.sent_deltas) or "\n\n".join(filter(None, self.list_texts(outcome)))

    def encode_response(self, result: RunResult) -> Response:
        """Encode an answer or an error."""
        outcome = result.outcome
        if isinstance(outcome, Reply) or outcome.text is not None:
            return build_json_response(self.build_body(result))
        return build_error_response(outcome, self.build_error(outcome))

    def build_error(self, failure: Failure) -> Json:
        """Build the OpenAI error object for the failure of a run."""
        error = build_error_object(failure)
        if failure.usage:
            error["usage"] = self.convert_usage(failure.usage)
        # LiteLLM retries every error that mentions a rate limit, even a 400.
        if self.is_litellm and failure.side_effects and failure.code == "model_rate_limited":
            error["code"] = "model_failed"
        return error


def reject_fields(errors: Iterable[tuple[str, str]]) -> None:
    """Raise `invalid_request` if there are any `errors`, each a field's name and the reason."""
    if field_errors := [build_field_error([name], reason) for name, reason in errors]:
        raise build_invalid_request_error(*field_errors)


def iter_tool_choice_errors(data: Json) -> Iterator[tuple[str, str]]:
    """Yield each field that forces a call of the client's tools, with the reason to reject it."""
    for name in ("tool_choice", "function_call"):
        choice = data.get(name)
        if isinstance(choice, dict) and isinstance(choice.get("allowed_tools", choice), dict):
            choice = choice.get("allowed_tools", choice).get("mode", "required")
        if choice not in (None, "auto", "none"):
            yield name, "The agent runs its own tools and cannot call yours. Send auto or none."


def get_extra_fields(outcome: Outcome) -> Json:
    """Return the fields of `outcome` that are added to OpenAI's."""
    return outcome.model_dump(mode="json", include=EXTRA_FIELDS)


def get_media_fields(outcome: Outcome) -> Json:
    """Return the answer's `images` and other `files`, in the form of a chat request's parts."""
    fields: Json = {}
    for file in outcome.content.files if isinstance(outcome, Reply) else ():
        url = "data:{mime_type};base64,{data}".format(**file.model_dump(mode="json"))
        if file.mime_type.lower().startswith("image/"):
            fields.setdefault("images", []).append({"type": "image_url", "image_url": {"url": url}})
        else:
            named_file = {"file_data": url, "filename": file.display_name}
            fields.setdefault("files", []).append({"type": "file", "file": named_file})
    return fields


def get_error_status(failure: Failure) -> int:
    """Return the HTTP status. After a side effect it is 400, which no client retries."""
    return 400 if failure.side_effects else failure.status


def build_error_object(failure: Failure) -> Json:
    """Convert `failure` to OpenAI's error object, with our other fields added."""
    excluded = {"type", "title", "status", "detail", "conversation"}
    return {
        "message": failure.detail,
        "type": "server_error" if get_error_status(failure) >= 500 else "invalid_request_error",
        "param": failure.errors[0].pointer[1:].replace("/", ".") if failure.errors else None,
        **failure.model_dump(mode="json", exclude=excluded),
    }


def build_error_response(failure: Failure, error: Json) -> Response:
    """Build the HTTP response for the error object `error`, which describes `failure`."""
    response = build_json_response({"error": error}, get_error_status(failure))
    response.headers["x-should-retry"] = str(failure.retryable).lower()
    return response
