"""The base class of response encoders, and JSON and server-sent events."""

import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.responses import Response

from adk_function.models.events import StreamEvent, TextStart
from adk_function.models.reply import Failure, Outcome, Reply
from adk_function.models.run import RunResult

type Json = dict[str, Any]

JSON = "application/json"
JSON_IN_UTF8 = f"{JSON}; charset=utf-8"
PROBLEM_JSON = "application/problem+json"
EVENT_STREAM = "text/event-stream"
UNICODE_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")
"""JSON does not escape these, and some stream parsers end a line at them."""


class ResponseEncoder:
    """Encodes the response to one request. The default is our own JSON, with no stream events.

    Only `encode_event` may change an encoder's state. The writer calls the other methods
    repeatedly, to measure a result and to replace one that is too large.
    """

    max_response_bytes: int | None = None
    """The largest whole response that the client can read, if below the platform's limit."""
    token_copies = 1
    """How many times the response contains the conversation token."""
    event_copies = 1
    """How many times the stream contains an event's data, including the repeats at its end."""
    describes_media = False
    """The client shows only text, so an answer without text lists the names of its media."""
    stores_token_on_message = False
    """The client keeps tokens on assistant messages, so a turn without text needs an empty one."""

    stream_headers: Mapping[str, str] = frozendict()
    max_resent_bytes = sys.maxsize
    """The size of the files that the answer may show, since the client then sends them back with
    every later request. The writer sets it before the run."""

    def encode_response(self, result: RunResult) -> Response:
        """Encode `result` as a whole response."""
        if isinstance(result.outcome, Reply):
            return build_reply_response(result.outcome)
        return build_problem_response(result.outcome)

    def encode_event(self, event: StreamEvent) -> str:
        """Encode `event` as frames. The stream opens with the first frame."""
        return ""

    def encode_stream_end(self, result: RunResult) -> str:
        """Encode the last frames of the stream. Every message and tool call has ended before."""
        return encode_sse(
            result.outcome, "result" if isinstance(result.outcome, Reply) else "error"
        )

    def should_open_stream(self, outcome: Outcome) -> bool:
        """Whether to stream `outcome`, with the status 200, even if no frame has preceded it."""
        return isinstance(outcome, Reply)

    def should_stream_message(self, start: TextStart) -> bool:
        """Whether the client gets this message as it is generated."""
        return True

    def list_texts(self, outcome: Outcome) -> list[str]:
        """List the messages that the client must have been sent when the stream ends."""
        if isinstance(outcome, Failure):
            return [outcome.text or ""]
        if self.describes_media and not outcome.full_text.strip():
            return [f"[{file.display_name or file.mime_type}]" for file in outcome.content.files]
        return outcome.texts

    def estimate_size(self, outcome: Outcome) -> int:
        """Return the most bytes that `outcome` adds to the response, without its token."""
        return len(to_json(outcome)) + len(to_json(self.list_texts(outcome)))

    def get_max_token_length(self, remaining_bytes: int) -> int:
        """Return the length of the longest conversation token that fits in `remaining_bytes`."""
        return remaining_bytes // self.token_copies


def build_json_response(value: Any, status: int = 200) -> Response:
    """Build a response from JSON data or a pydantic model."""
    return Response(to_json(value), status, media_type=JSON_IN_UTF8)


def build_reply_response(reply: Reply) -> Response:
    """Build the response for `reply`. Its token, which may have megabytes, needs no escaping."""
    if not reply.conversation:
        return build_json_response(reply)
    head = to_json(reply, exclude={"conversation"})[:-1]
    body = b'%b,"conversation":"%b"}' % (head, reply.conversation.encode())
    return Response(body, media_type=JSON_IN_UTF8)


def build_problem_response(failure: Failure) -> Response:
    """Build an RFC 9457 response. Its media type has no charset, so the body is ASCII."""
    body = failure.model_dump_json(ensure_ascii=True)
    return Response(body, failure.status, media_type=PROBLEM_JSON)


def encode_sse(value: Any, event_name: str | None = None) -> str:
    """Encode JSON data or a pydantic model as one server-sent event."""
    is_model = isinstance(value, BaseModel)
    data = value.model_dump_json() if is_model else json.dumps(value, ensure_ascii=False)
    if not data.isascii():
        data = UNICODE_LINE_BREAKS.sub(lambda match: f"\\u{ord(match[0]):04x}", data)
    return f"event: {event_name}\ndata: {data}\n\n" if event_name else f"data: {data}\n\n"
