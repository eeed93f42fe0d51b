"""Parse a caller's JSON, and estimate its memory cost before parsing."""

import codecs
from typing import Any, NamedTuple

from pydantic_core import from_json

from adk_function.errors import ProblemError

MAX_DEPTH = 200
"""pydantic's nesting limit."""
MAX_VALUES = 500_000

DELIMITERS = b'",[{'
NON_DELIMITERS = bytes(set(range(256)) - set(DELIMITERS))
BLOCK_BYTES = 2**16


class JsonSize(NamedTuple):
    """The size of a JSON text. The contents of strings count only toward `length`."""

    length: int
    values: int = 0
    """The number of strings, commas and opening brackets."""
    objects: int = 0

    @classmethod
    def measure(cls, text: bytes) -> JsonSize:
        """Measure a JSON text without parsing it."""
        blocks = (text[start : start + BLOCK_BYTES] for start in range(0, len(text), BLOCK_BYTES))
        # Skip blocks without delimiters, such as base64. A search is much faster than the next
        # steps.
        condensed = b"".join(
            block if any(byte in block for byte in DELIMITERS + b"\\") else b"-" for block in blocks
        )
        unescaped = condensed.replace(b"\\\\", b"").replace(b'\\"', b"")
        segments = unescaped.translate(None, NON_DELIMITERS).split(b'"', 2 * MAX_VALUES)
        structure = b"".join(segments[::2])
        return cls(len(text), len(segments) // 2 + len(structure), structure.count(b"{"))

    @property
    def estimated_bytes(self) -> int:
        """The estimated memory, in bytes, that a run needs to hold and forward this text."""
        return 5 * self.length + 100 * self.values + 4000 * self.objects


def parse_json(body: bytes) -> Any:
    """Parse `body`, or raise `invalid_json` with the cause and position but none of the content."""
    try:
        return from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise ProblemError("invalid_json", describe_parse_error(body, str(error))) from None


def describe_parse_error(body: bytes, parser_message: str) -> str:
    """Return the error detail for a `body` that the parser rejected with `parser_message`."""
    if not body.strip():
        return "The body is empty. Send JSON."
    if body.startswith(b"\x1f\x8b"):
        return "The body is compressed with gzip. Send it without Content-Encoding."
    if b"\0" in body[:4]:
        return "The body is in UTF-16, or is not text. Send JSON in UTF-8."
    if parser_message.startswith("recursion limit"):
        return f"The JSON is nested too deep. The limit is {MAX_DEPTH} levels."
    if parser_message.startswith("invalid unicode"):
        return f"The body is not UTF-8: {parser_message}."
    return f"The body is not valid JSON: {parser_message}."
