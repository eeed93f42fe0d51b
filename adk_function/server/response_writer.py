"""Writing one response, whole or as server-sent events, within the platform's size limits."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Send

from adk_function.context import RequestContext, ResponseBudget
from adk_function.errors import ProblemError
from adk_function.models.events import (
    ApprovalsAbandoned,
    RunEvent,
    SessionChanged,
    SideEffectStarting,
    ToolCallResult,
)
from adk_function.models.reply import Outcome
from adk_function.models.run import RunRequest, RunResult
from adk_function.protocols.encoding import EVENT_STREAM, ResponseEncoder, encode_sse
from adk_function.protocols.event_stream import EventStream

MAX_REPLY_BYTES = 32_000_000
MAX_STREAM_BYTES = 10_000_000
"""The platform's limits. It would truncate a longer response."""
ERROR_RESERVE_BYTES = 50_000
"""The capacity that is kept free for the error that reports a full stream."""
OVERSIZED_RESULT_NOTE = "This result is too large to show."
CHUNK_BYTES = 2**18
KEEP_ALIVE_SECONDS = 5
SLOW_READER_SECONDS = 3
"""How long after the deadline a slow reader may delay the end of its response."""
STREAM_HEADERS = {
    "content-type": f"{EVENT_STREAM}; charset=utf-8",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
}


class ResponseWriter:
    """Writes bytes to one ASGI connection.

    A stream opens with its first frame. Until then, a failure can still have its own HTTP status.
    """

    def __init__(self, request: Request, send: Send, context: RequestContext) -> None:
        self.request, self.send, self.context = request, send, context
        self.headers = {"x-request-id": context.request_id}
        """Added to the response."""
        self.stream_headers = dict(STREAM_HEADERS)
        self.sent_bytes = 0
        self.lock = asyncio.Lock()
        self.keep_alive_task: asyncio.Task[None] | None = None

    async def write_frames(self, frames: bytes, *, is_last: bool = False) -> None:
        """Write `frames` to the stream, and open it if they are the first."""
        is_first, self.sent_bytes = not self.sent_bytes, self.sent_bytes + len(frames)
        async with self.lock:
            if is_first:
                headers = MutableHeaders({**self.stream_headers, **self.get_headers()}).raw
                await self.send({"type": "http.response.start", "status": 200, "headers": headers})
                self.keep_alive_task = asyncio.create_task(self.send_keep_alives())
            body = {"type": "http.response.body", "body": frames, "more_body": not is_last}
            await self.send_in_chunks(body)

    async def finish_response(self, final_response: Response | bytes) -> None:
        """Send a whole response, or the last frames of the stream."""
        self.close()
        with suppress(TimeoutError):
            async with self.limit_write_time():
                if isinstance(final_response, bytes):
                    return await self.write_frames(final_response, is_last=True)
                final_response.headers.update(self.get_headers())
                await final_response(self.request.scope, self.request.receive, self.send_in_chunks)

    def close(self) -> None:
        """Stop sending keep-alive comments."""
        if self.keep_alive_task:
            self.keep_alive_task.cancel()
            self.keep_alive_task = None  # Its traceback would make a cycle that holds the session.

    async def send_in_chunks(self, message: Message) -> None:
        """Send an ASGI message in chunks, or the server would buffer a whole unread body."""
        body, start = message.get("body", b""), 0
        while len(body) - start > CHUNK_BYTES:
            chunk, start = body[start : start + CHUNK_BYTES], start + CHUNK_BYTES
            await self.send({**message, "body": chunk, "more_body": True})
        await self.send({**message, "body": body[start:]} if start else message)

    async def send_keep_alives(self) -> None:
        """Send a comment at intervals, so that no proxy closes the stream as idle."""
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await self.write_frames(b": keep-alive\n\n")

    def get_headers(self) -> dict[str, str]:
        """Return the headers that are added to the response."""
        is_replay = self.context.stats.is_replay
        return self.headers | ({"idempotent-replayed": "true"} if is_replay else {})

    def limit_write_time(self) -> asyncio.Timeout:
        """Return the timeout for writing to a caller that may have stopped reading."""
        remaining_seconds = max(self.context.cancel_scope.remaining_seconds, 0)
        return asyncio.timeout(remaining_seconds + SLOW_READER_SECONDS)


class RunResponseWriter(ResponseBudget):
    """Encodes one run's events and result for `writer`, and enforces the size limits."""

    def __init__(
        self, writer: ResponseWriter, encoder: ResponseEncoder, request: RunRequest
    ) -> None:
        self.writer, self.encoder, self.is_streaming = writer, encoder, request.streaming
        self.context = writer.context
        writer.stream_headers.update(encoder.stream_headers)
        self.result_capacity = MAX_STREAM_BYTES // 2
        """The bytes of the stream that tool results may still take."""
        if request.conversation and (request_bytes := request.conversation.request_bytes):
            # This client resends what it is shown, which must never make a request too large.
            max_body_bytes = self.context.settings.max_body_bytes
            encoder.max_resent_bytes = (max_body_bytes - request_bytes) // 4
            self.result_capacity = min(encoder.max_resent_bytes // 2, max_body_bytes // 32)
        self.stream = EventStream(encoder, self.context.request_id)
        self.reserved_bytes = ERROR_RESERVE_BYTES
        """The capacity that the end of the stream needs, for an error and for repeated data."""
        self.is_full = False

    async def emit_event(self, event: RunEvent) -> None:
        """Stream `event`. If the stream has no capacity for it, cancel the run."""
        if isinstance(event, SideEffectStarting | SessionChanged | ApprovalsAbandoned):
            return
        if not self.is_streaming or self.is_full:
            return
        # This precedes encoding, because an encoder treats each event that it encodes as sent.
        size = len(encode_sse(vars(event)).encode(errors="replace"))
        if isinstance(event, ToolCallResult) and event.result is not None:
            if size > self.result_capacity:
                event, size = replace(event, result={"note": OVERSIZED_RESULT_NOTE}), 0
            self.result_capacity -= size
        total_size = size * self.encoder.event_copies
        if self.writer.sent_bytes + self.reserved_bytes + total_size > MAX_STREAM_BYTES:
            self.is_full = True
            return self.context.cancel_scope.cancel(build_reply_too_large_error())
        self.reserved_bytes += total_size - size
        await self.write_text(self.stream.encode_event(event))

    async def write_text(self, frames: str) -> None:
        """Write `frames` to the stream, unless there are none."""
        if frames:
            await self.writer.write_frames(frames.encode(errors="replace"))

    def get_max_token_length(self, outcome: Outcome | None = None) -> int:
        """Return the length of the longest conversation token that fits beside `outcome`."""
        capacity = self.encoder.max_response_bytes or MAX_REPLY_BYTES
        if self.is_streaming:
            capacity = MAX_STREAM_BYTES - self.writer.sent_bytes
        outcome_bytes = self.encoder.estimate_size(outcome) if outcome else 0
        remaining_bytes = capacity - ERROR_RESERVE_BYTES - outcome_bytes
        return self.encoder.get_max_token_length(remaining_bytes)

    async def encode_result(self, result: RunResult) -> tuple[Outcome, Response | bytes]:
        """Return the outcome that the caller gets, and its response or the stream's last frames.

        That outcome is `reply_too_large` if `result` does not fit.
        """
        outcome = result.outcome
        if self.should_stream(outcome):
            with suppress(TimeoutError):
                async with self.writer.limit_write_time():
                    if self.encoder.should_open_stream(outcome):
                        for delta in self.stream.iter_unsent_text(outcome):
                            await self.emit_event(delta)
                    await self.write_text(self.stream.encode_closing_events(outcome))
        if not self.is_full and (final_response := self.encode_within_limit(result)) is not None:
            return outcome, final_response
        failure = self.context.build_failure(build_reply_too_large_error())
        failure.artifacts, failure.tools_started = None, outcome.tools_started
        if failure.side_effects:  # Only the token tells the next turn about them.
            fields = outcome.model_dump(include={"conversation"})
            fields["conversation_dropped"] = outcome.conversation_dropped
            with_token = replace(result, outcome=failure.model_copy(update=fields))
            if (final_response := self.encode_within_limit(with_token)) is not None:
                return with_token.outcome, final_response
        return failure, self.encode_within_limit(RunResult(failure)) or b""

    def should_stream(self, outcome: Outcome) -> bool:
        """Whether `outcome` ends a stream, rather than being a whole response."""
        is_open = self.writer.sent_bytes > 0
        return is_open or (self.is_streaming and self.encoder.should_open_stream(outcome))

    def encode_within_limit(self, result: RunResult) -> Response | bytes | None:
        """Encode `result`, or return None if it does not fit."""
        if self.should_stream(result.outcome):
            frames = self.encoder.encode_stream_end(result).encode(errors="replace")
            return frames if self.writer.sent_bytes + len(frames) <= MAX_STREAM_BYTES else None
        response = self.encoder.encode_response(result)
        limit = self.encoder.max_response_bytes or MAX_REPLY_BYTES
        return response if len(response.body) <= limit else None


def build_reply_too_large_error() -> ProblemError:
    """Build the error for a response that would exceed the platform's limit."""
    return ProblemError(
        "reply_too_large",
        f"A reply may have {MAX_REPLY_BYTES} bytes, or {MAX_STREAM_BYTES} when it is streamed (4 "
        "MiB over A2A). Ask for less or without streaming, or set AGENT_ARTIFACT_URI for files.",
    )
