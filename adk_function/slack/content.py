"""Extracting the text of a Slack message, including its blocks and attachments."""

import re
from typing import Any
from xml.sax.saxutils import unescape

from adk_function.slack.api import JsonObject

CONTENT_SUBTYPES = {None, "bot_message", "file_share", "me_message", "thread_broadcast"}
TEXT_FIELDS = (
    *("author_name", "pretext", "title", "title_link", "text", "alt_text", "fields"),
    *("elements", "rows", "blocks", "message_blocks", "message", "footer"),
)
"""The fields of a block or an attachment that hold visible content, in display order."""
INLINE_CONTAINERS = {"rich_text_section", "rich_text_preformatted", "rich_text_quote"}
CONTROL_SEQUENCE = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
CODE_OR_BOLD = re.compile(r"(?s)(```.*?```|`[^`\n]*`)|(?<![\w*])\*([^\s*][^*\n]*)\*(?![\w*])")


def has_content(message: JsonObject) -> bool:
    """Return whether somebody wrote `message`, as opposed to a notice such as `pinned_item`."""
    return message.get("subtype") in CONTENT_SUBTYPES


def extract_text(message: JsonObject) -> str:
    """Return what a reader sees in `message`. A user mention stays in the form `<@U123>`."""
    text = decode_mrkdwn(message.get("text") or "")
    blocks = message.get("blocks") or []
    if text and not message.get("bot_id"):  # Slack derives a person's `text` from these blocks.
        blocks = [block for block in blocks if block.get("type") != "rich_text"]
    block_text = render_element(blocks)
    # An app's `text` is either a copy of its blocks or a separate summary.
    if block_text and remove_formatting(text) in remove_formatting(block_text):
        text = ""
    attachments = [
        render_element(attachment) or render_element(attachment.get("fallback"))
        for attachment in message.get("attachments") or ()
    ]
    return "\n\n".join(filter(None, [text, block_text, *attachments])).strip()


def render_element(element: Any) -> str:
    """Return the text of a block, an attachment, one of their elements, or a list of those."""
    match element:
        case str():
            return decode_mrkdwn(element)
        case list():
            return "\n".join(filter(None, map(render_element, element)))
        case {"type": "text" | "raw_text" | "markdown", "text": str(text)}:
            return text
        case {"type": "link", "url": url}:
            return format_link(url, element.get("text"))
        case {"type": "user", "user_id": user_id}:
            return f"<@{user_id}>"
        case {"type": "channel", "channel_id": channel_id}:
            return f"#{channel_id}"
        case {"type": "emoji", "name": name}:
            return f":{name}:"
        case {"type": "table", "rows": rows}:
            return "\n".join(" | ".join(map(render_element, row)) for row in rows)
        case {"type": kind, "elements": children} if kind in INLINE_CONTAINERS:
            return "".join(map(render_element, children))
        case {"value": value} if "type" not in element:  # A field of an attachment.
            return decode_mrkdwn(f"{element.get('title') or ''}: {value}".removeprefix(": "))
        case dict():
            return render_element([element.get(name) for name in TEXT_FIELDS])
    return ""


def decode_mrkdwn(mrkdwn: str) -> str:
    """Replace Slack's control sequences, other than user mentions, and its three entities."""

    def decode_sequence(match: re.Match[str]) -> str:
        target, label = match.groups()
        match target[0]:
            case "@":
                return f"<{target}>"
            case "#":
                return f"#{label or target[1:]}"
            case "!":
                return label or f"@{target[1:]}"
        return format_link(target, label) if ":" in target else match[0]

    return unescape(CONTROL_SEQUENCE.sub(decode_sequence, mrkdwn))


def format_link(url: str, label: str | None) -> str:
    """Return a Markdown link, or only the address if Slack linked it automatically."""
    is_automatic = label in {url, url.partition(":")[2].removeprefix("//")}
    return (label or url) if is_automatic or not label else f"[{label}]({url})"


def remove_formatting(text: str) -> str:
    """Return only the letters and digits of `text`."""
    return re.sub(r"[\W_]+", "", text)


def restore_bold(text: str) -> str:
    """Convert mrkdwn's `*bold*` to Markdown, because a model imitates its earlier answers."""
    return CODE_OR_BOLD.sub(lambda match: match[1] or f"**{match[2]}**", text)
