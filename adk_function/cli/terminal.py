"""Escaping untrusted text for a terminal."""

import re

CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
"""What a terminal interprets or hides: control codes, bidirectional overrides and Unicode tags."""


def escape_line(line: str) -> str:
    """Replace each control character in `line`, newlines included, with its escape sequence."""
    return CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), line)


def escape_text(text: str) -> str:
    """Escape the control characters in `text`, except its newlines."""
    return "\n".join(map(escape_line, text.split("\n")))
