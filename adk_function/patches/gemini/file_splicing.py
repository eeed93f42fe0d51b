"""Write a request's large files to the connection in blocks, past genai's JSON serializer.

genai would hold three base64 copies of each file, and scan one for characters to escape. Instead,
its JSON gets a random placeholder for each file, which `FileSplicer` replaces. Placeholders are
used only after a request of the same client has passed through the `FileSplicer`.
"""

import re
import secrets
from collections.abc import Iterator
from typing import Any

import aiohttp
import pybase64
from aiohttp.abc import AbstractStreamWriter

from adk_function.patches.gemini.active_call import ACTIVE_CALL

MIN_FILE_BYTES = 2**15
BLOCK_BYTES = 3 * 2**15
"""A multiple of three, so that only the last block has base64 padding."""
PLACEHOLDER = re.compile(rb"(<file [0-9a-f]{32}>)")


def encode_file(data: bytes, files: dict[bytes, bytes] | None) -> str:
    """Return `data` in base64 or, if it is large and `files` is given, its new key in `files`."""
    if files is None or len(data) < MIN_FILE_BYTES:
        return pybase64.b64encode_as_string(data, altchars=b"-_")
    placeholder = f"<file {secrets.token_hex(16)}>"
    files[placeholder.encode()] = data
    return placeholder


class FileSplicer:
    """The aiohttp middleware of one genai client that replaces placeholders with their files."""

    def __init__(self) -> None:
        self.is_verified = False
        """genai has sent a request through this middleware, with a body that it can edit."""

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Send `request` with the files of the active call."""
        if isinstance(request.body, aiohttp.BytesPayload):
            self.is_verified = True
            if (active := ACTIVE_CALL.get()) and active.files:
                segments = PLACEHOLDER.split(await request.body.as_bytes())
                await request.update_body(SplicedBody(segments, active.files))
        return await send(request)


class SplicedBody(aiohttp.Payload):
    """A body of `segments`, in which each key of `files` stands for that file in base64."""

    _autoclose = True  # It holds no resource.

    def __init__(self, segments: list[bytes], files: dict[bytes, bytes]) -> None:
        super().__init__(segments, content_type="application/json")
        self.segments, self.files = segments, files

    @property
    def size(self) -> int:
        """The length of the body in bytes."""
        return sum(
            (len(file) + 2) // 3 * 4 if (file := self.files.get(segment)) else len(segment)
            for segment in self.segments
        )

    def iter_blocks(self) -> Iterator[bytes]:
        """Yield the body in blocks."""
        for segment in self.segments:
            if file := self.files.get(segment):
                for start in range(0, len(file), BLOCK_BYTES):
                    yield pybase64.b64encode(memoryview(file)[start : start + BLOCK_BYTES], b"-_")
            else:
                yield segment

    async def write(self, writer: AbstractStreamWriter) -> None:
        """Write the body to `writer`."""
        for block in self.iter_blocks():
            await writer.write(block)

    def decode(self, *args: Any, **kwargs: Any) -> str:
        """Return the body as text."""
        return b"".join(self.iter_blocks()).decode(*args, **kwargs)
