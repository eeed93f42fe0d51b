"""Converting Markdown to mrkdwn, which is Slack's markup, and splitting it into messages.

Slack reads `<...>` as a mention or a link. All text is escaped here, and the only such sequences
in the output are links with a scheme in `LINK_PREFIXES`, so the output cannot notify anybody.
"""

import re
from textwrap import indent
from xml.sax.saxutils import escape

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

MAX_MESSAGE_LENGTH = 3_000
"""Slack's limit for the text of a section block."""
MAX_LINK_LENGTH = 2_500
MAX_COLUMN_WIDTH = 40
LINK_PREFIXES = ("https://", "http://", "mailto:")
BARE_URL = re.compile(r"(https?://(?:[^\s<>|()]|\([^\s<>|()]*\))+(?<![.,;:!?'\"\]]))")
FENCE = "```"
EMPHASIS_MARKERS = {"strong": "*", "heading": "*", "em": "_", "s": "~"}
PARSER = MarkdownIt("js-default")


def convert_markdown(markdown: str) -> str:
    """Return `markdown` as mrkdwn. If it is nested too deeply to parse, it is only escaped."""
    tokens = PARSER.parse(markdown)
    # The parser discards the content below its nesting limit.
    if all(token.level < PARSER.options["maxNesting"] - 1 for token in tokens):
        try:
            return render_node(SyntaxTreeNode(tokens))
        except RecursionError:
            pass
    return escape_text(markdown)


def escape_text(text: str) -> str:
    """Escape Slack's control characters, and break up backticks that would form a code fence."""
    return re.sub(r"`(?=``)|(?<=``)`(?=`)", "`\N{ZERO WIDTH SPACE}", escape(text))


def render_node(node: SyntaxTreeNode, open_markers: str = "") -> str:
    """Render `node`. `open_markers` holds the enclosing emphasis markers, which cannot nest."""

    def render_children(separator: str, marker: str = "") -> str:
        return separator.join(render_node(child, open_markers + marker) for child in node.children)

    match node.type:
        case "text":
            pieces = enumerate(BARE_URL.split(node.content))
            return "".join(
                format_link(s, s) if index % 2 else escape_text(s) for index, s in pieces
            )
        case "softbreak" | "hardbreak":
            return "\n"
        case "code_inline":
            return f"`{escape_text(node.content)}`"
        case "fence" | "code_block":
            return format_code_block(node.content)
        case "link" | "image":
            url = node.attrs["href" if node.type == "link" else "src"]
            return format_link(str(url), get_plain_text(node))
        case "strong" | "heading" | "em" | "s":
            marker = EMPHASIS_MARKERS[node.type]
            text = render_children("", marker)
            if marker in open_markers:
                return text
            return "\n".join(line and f"{marker}{line}{marker}" for line in text.split("\n"))
        case "bullet_list" | "ordered_list":
            return render_list(node)
        case "list_item":
            return render_children("\n")
        case "blockquote":
            return prefix_lines(render_children("\n\n"), "> ")
        case "table":
            return render_table(node)
        case "hr":
            return "\N{BOX DRAWINGS LIGHT HORIZONTAL}" * 10
    return render_children("\n\n" if node.is_root else "")


def render_list(node: SyntaxTreeNode) -> str:
    """Render a list as indented lines, because mrkdwn has no list syntax."""
    items = (
        (f"{number}. " if node.type == "ordered_list" else "\N{BULLET} ")
        + prefix_lines(render_node(item), "    ").removeprefix("    ")
        for number, item in enumerate(node.children, int(node.attrs.get("start", 1)))
    )
    return "\n".join(item.rstrip() for item in items)


def prefix_lines(mrkdwn: str, prefix: str) -> str:
    """Add `prefix` to each line outside code blocks, whose content must stay unchanged."""
    pieces = mrkdwn.split(FENCE)
    pieces[::2] = [indent(piece, prefix) for piece in pieces[::2]]
    return FENCE.join(pieces)


def render_table(node: SyntaxTreeNode) -> str:
    """Render a table as aligned columns in a code block, because mrkdwn has no table syntax."""
    rows = [
        [get_plain_text(cell, include_urls=True) for cell in row.children]
        for section in node.children
        for row in section.children
    ]
    widths = [min(max(map(len, column)), MAX_COLUMN_WIDTH) for column in zip(*rows, strict=True)]
    lines = (" | ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
    return format_code_block("\n".join(lines))


def get_plain_text(node: SyntaxTreeNode, *, include_urls: bool = False) -> str:
    """Return the text in `node` without markup. With `include_urls`, a URL follows its label."""
    if not node.children:
        return " " if node.type.endswith("break") else node.content
    text = "".join(get_plain_text(child, include_urls=include_urls) for child in node.children)
    url = node.attrs.get("href") or node.attrs.get("src")
    return f"{text} ({url})" if include_urls and url and url != text else text


def format_code_block(code: str) -> str:
    """Return `code` between fences. Slack would show a language name as code, so there is none."""
    return f"{FENCE}\n{escape_text(code.removesuffix('\n'))}\n{FENCE}"


def format_link(url: str, label: str) -> str:
    """Return a link. A `url` that is too long or has another scheme is returned as text."""
    has_label = label not in {"", url}
    link = f"<{escape_text(url)}|{escape_text(label)}>" if has_label else f"<{escape_text(url)}>"
    if url.lower().startswith(LINK_PREFIXES) and measure_length(link) <= MAX_LINK_LENGTH:
        return link
    return escape_text(f"{label} ({url})" if has_label else url)


def measure_length(text: str) -> int:
    """Return the number of UTF-16 code units in `text`, in which an emoji counts twice."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def split_mrkdwn(mrkdwn: str) -> list[str]:
    """Split `mrkdwn` into messages. A code block that is split is closed and then reopened."""
    messages, start, is_in_code = [], 0, False
    while start < len(mrkdwn):
        end = find_split_index(mrkdwn, start)
        piece, start = mrkdwn[start:end], end
        opening = f"{FENCE}\n" if is_in_code else ""
        is_in_code ^= piece.count(FENCE) % 2 == 1
        closing = f"\n{FENCE}" if is_in_code else ""
        if piece.replace(FENCE, "").strip():
            messages.append(opening + piece.strip("\n") + closing)
    return messages


def find_split_index(mrkdwn: str, start: int) -> int:
    """Return the end of the message that begins at `start`, outside any link or entity."""
    max_length = MAX_MESSAGE_LENGTH - 2 * len(f"{FENCE}\n")
    window = mrkdwn[start : start + max_length]
    while (excess := measure_length(window) - max_length) > 0:
        window = window[: -((excess + 1) // 2)]
    if start + len(window) == len(mrkdwn):
        return len(mrkdwn)
    for separator in ("\n\n", "\n", " "):
        if (index := window.rfind(separator, len(window) // 2)) >= 0:
            window = window[: index + len(separator)]
            break
    for opening, closing in ("<>", "&;"):
        if (index := window.rfind(opening)) > window.rfind(closing):
            # A link at the start always fits in one message, so the message ends after it.
            window = window[:index] or mrkdwn[start : mrkdwn.index(closing, start) + 1]
    return start + len(window)
