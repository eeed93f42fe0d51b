"""Forward a stream's text-only chunks to the caller, without genai and ADK parsing each one.

This applies only if none of the author's code observes chunks. genai receives the forwarded text as
one merged chunk, so ADK assembles the same final response. If genai stops reading responses with
`iter_any`, or Gemini adds a field to its chunks, every chunk takes the usual path.
"""

import json
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, cast

import aiohttp
from google.genai.types import GenerateContentResponseUsageMetadata
from pydantic_core import from_json

from adk_function.models.stats import TextCallback
from adk_function.patches.gemini.active_call import ACTIVE_CALL, ActiveCall
from adk_function.patches.gemini.proxy import AttributeProxy

DATA_PREFIX = b"data: "
REPEATED_FIELDS = {"candidates", "usageMetadata", "modelVersion", "responseId", "createTime"}
"""Every chunk has these fields, and ADK keeps only their last values."""


async def forward_text(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Send `request`, and let a `TextForwarder` filter its stream. This is aiohttp middleware."""
    response, active = await send(request), ACTIVE_CALL.get()
    if active and active.call.on_text and response.content_type == "text/event-stream":
        forwarder = TextForwarder(active, active.call.on_text, response.content)
        proxy = AttributeProxy(response.content, iter_any=forwarder.iter_unforwarded_data)
        response.content = cast(aiohttp.StreamReader, proxy)
    return response


class TextForwarder:
    """Sits between one response and genai, which processes each event before it reads the next."""

    def __init__(
        self, active: ActiveCall, on_text: TextCallback, content: aiohttp.StreamReader
    ) -> None:
        self.active, self.on_text, self.content = active, on_text, content
        self.texts: list[str] = []
        """The forwarded texts that genai has not received."""
        self.last_chunk: dict[str, Any] = {}

    async def iter_unforwarded_data(self) -> AsyncIterator[bytes]:
        """Yield the stream, with each sequence of forwarded chunks merged into one."""
        is_inside_event = False
        async for lines in iter_line_batches(self.content.iter_any()):
            for line in lines:
                is_blank = line.isspace()
                if is_inside_event or not (is_blank or await self.forward_line(line)):
                    if self.texts:
                        yield self.pop_merged_event()
                    is_inside_event = not is_blank
                    yield line
            if self.texts and (usage := self.last_chunk.get("usageMetadata")):
                # The run may be cancelled before genai receives the merged chunk.
                self.active.call.tokens = GenerateContentResponseUsageMetadata.model_validate(
                    usage, extra="ignore"
                )
        if self.texts:
            yield self.pop_merged_event()

    async def forward_line(self, line: bytes) -> bool:
        """Forward the text of `line` if it is a text-only chunk. Return whether it was."""
        if not (self.active.has_sent_text and line.startswith(DATA_PREFIX)):
            return False
        try:
            chunk = from_json(line[len(DATA_PREFIX) :])
        except ValueError:
            return False
        if not (text := get_sole_text(chunk)):
            return False
        self.texts.append(text)
        self.last_chunk |= chunk
        self.active.forwarded_length += len(text)
        await self.on_text(text)
        return True

    def pop_merged_event(self) -> bytes:
        """Return one event with all of `texts`, and clear them."""
        chunk, self.last_chunk = self.last_chunk, {}
        chunk["candidates"][0]["content"]["parts"] = [{"text": "".join(self.texts)}]
        self.texts.clear()
        return DATA_PREFIX + json.dumps(chunk).encode() + b"\n\n"


def get_sole_text(chunk: Any) -> str | None:
    """Return the text of the JSON `chunk`, or None if it carries anything else."""
    match chunk:
        case {"candidates": [{"content": {"parts": [{"text": str(text)} as part]}} as candidate]}:
            has_other_fields = len(part) > 1 or not chunk.keys() <= REPEATED_FIELDS
            if not has_other_fields and len(candidate) == 1 + (candidate.get("index") == 0):
                return text
    return None


async def iter_line_batches(reads: AsyncIterable[bytes]) -> AsyncIterator[list[bytes]]:
    """Yield the lines that each of `reads` completes, with their line endings."""
    pending: list[bytes] = []
    async for data in reads:
        head, newline, tail = data.rpartition(b"\n")
        if newline:
            yield b"".join([*pending, head, newline]).splitlines(keepends=True)
            pending.clear()
        pending.append(tail)
    yield b"".join(pending).splitlines(keepends=True)
