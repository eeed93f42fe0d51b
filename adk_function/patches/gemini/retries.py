"""Retry a failed Gemini call. Only the model call is repeated, never the run or a tool.

genai's own retries know neither the delay that Gemini requests nor the deadline, and do not cover
failures inside an HTTP 200 response: a malformed function call, an empty response and an
interrupted stream. This module wraps genai's methods, which run below ADK's context caching, so a
retry does not create a second cache.
"""

import asyncio
import random
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import aiohttp
import httpx
from google.auth import exceptions as auth_exceptions
from google.genai import errors, types

from adk_function.cancellation import CancelScope
from adk_function.exception_info import get_retry_delay, is_transient_status
from adk_function.models.llm_response import MALFORMED_CALLS, has_content
from adk_function.models.messages import get_reasoning, get_text
from adk_function.models.stats import ModelCall, TextCallback


@dataclass
class RetryPolicy:
    """The number of attempts, and the backoff between them in seconds."""

    attempts: int = 4
    initial_delay: float = 0.5
    jitter: float = 0.25
    min_attempt_seconds: float = 1
    """A failed request is not retried unless this much time remains after the delay."""
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep


HTTP_RETRIES = RetryPolicy()
CONNECTION_ERRORS = (
    OSError,
    aiohttp.ClientConnectionError,
    aiohttp.ClientPayloadError,
    httpx.TransportError,
    auth_exceptions.TransportError,
    auth_exceptions.TimeoutError,
)

type Chunk = types.GenerateContentResponse
type Chunks = AsyncGenerator[Chunk]


@dataclass
class RetryHandler:
    """Runs the attempts of one model call."""

    call: ModelCall
    cancel_scope: CancelScope
    retry_on_error: bool
    """Whether to retry exceptions. False if the user configured retries or supplied a client."""
    on_reasoning: TextCallback | None
    """Receives the thoughts of each streamed chunk, before the chunk is buffered."""

    async def generate_response(
        self, send: Callable[..., Awaitable[Chunk]], **request: Any
    ) -> Chunk:
        """Call `send` with retries and return the response of the final attempt."""

        async def start_attempt() -> Chunks:
            yield await send(**request)

        [response] = [
            chunk async for chunk in self.iter_final_attempt(start_attempt, is_streamed=False)
        ]
        return response

    async def stream_response(
        self, send: Callable[..., Awaitable[Chunks]], **request: Any
    ) -> Chunks:
        """Call the streaming `send` with retries and return the chunks of the final attempt."""

        async def start_attempt() -> Chunks:
            has_started = has_finished = False
            async with aclosing(await send(**request)) as chunks:
                async for chunk in chunks:
                    has_started |= bool(chunk.candidates)
                    has_finished |= any(c.finish_reason for c in chunk.candidates or ())
                    if self.on_reasoning and (thoughts := get_reasoning(get_content(chunk))):
                        await self.on_reasoning(thoughts)
                    yield chunk
            if has_started and not has_finished:  # ADK would treat it as a complete response.
                raise ConnectionError("The model's stream ended before its answer did.")

        return self.iter_final_attempt(start_attempt, is_streamed=self.call.is_streamed)

    async def iter_final_attempt(
        self, start_attempt: Callable[[], Chunks], *, is_streamed: bool
    ) -> Chunks:
        """Yield the chunks of the final attempt.

        Each attempt is buffered until it succeeds or, if `is_streamed`, produces text. The caller
        sees streamed text immediately, so that attempt cannot be retried.
        """
        call = self.call
        for attempt_index in range(HTTP_RETRIES.attempts):
            buffered: list[Chunk] = []
            can_retry = attempt_index + 1 < HTTP_RETRIES.attempts
            delay = 0.0
            try:
                async with aclosing(start_attempt()) as chunks:
                    async for chunk in chunks:
                        call.tokens = chunk.usage_metadata or call.tokens
                        buffered.append(chunk)
                        can_retry = can_retry and not (is_streamed and has_text(chunk))
                        while buffered and not can_retry:
                            yield buffered.pop(0)
            except Exception as error:
                if not (can_retry and self.retry_on_error and is_transient_error(error)):
                    raise
                delay = compute_delay(error, attempt_index)
                if delay + HTTP_RETRIES.min_attempt_seconds > self.cancel_scope.remaining_seconds:
                    raise
            else:
                if not (
                    can_retry and is_malformed_or_empty(buffered, may_be_empty=call.may_be_empty)
                ):
                    for chunk in buffered:
                        yield chunk
                    return
            call.failed_attempts.append(call.tokens)
            call.tokens = None
            await HTTP_RETRIES.sleep(delay)


def compute_delay(error: Exception, attempt_index: int) -> float:
    """Return the exponential backoff, or the delay that `error` requests if that is longer."""
    backoff: float = HTTP_RETRIES.initial_delay * 2**attempt_index
    return max(backoff, get_retry_delay(error) or 0) + random.uniform(0, HTTP_RETRIES.jitter)


def get_content(chunk: Chunk) -> types.Content | None:
    """Return the content of the first candidate, which is the only one that ADK reads."""
    return next((c.content for c in chunk.candidates or () if not c.index), None)


def has_text(chunk: Chunk) -> bool:
    """Return whether `chunk` contains non-blank text."""
    return bool(get_text(get_content(chunk)).strip())


def is_malformed_or_empty(chunks: list[Chunk], *, may_be_empty: bool) -> bool:
    """Return whether a response is malformed or empty. A retry usually fixes both."""
    candidates = [candidate for chunk in chunks for candidate in chunk.candidates or ()]
    reasons = {candidate.finish_reason for candidate in candidates}
    if reasons & MALFORMED_CALLS:
        return True
    if may_be_empty or any(has_content(candidate.content) for candidate in candidates):
        return False
    is_blocked = any(c.prompt_feedback and c.prompt_feedback.block_reason for c in chunks)
    return reasons <= {None, types.FinishReason.STOP} and not is_blocked


def is_transient_error(error: Exception) -> bool:
    """Return whether `error` is a transient HTTP status, a timeout or a failed connection."""
    if isinstance(error, errors.APIError):
        return is_transient_status(error.code or 0)
    return isinstance(error, CONNECTION_ERRORS)
