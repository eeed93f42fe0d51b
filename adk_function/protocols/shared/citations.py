"""The sources of an answer, and the text spans that each source supports."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from adk_function.models.reply import Reply
from adk_function.protocols.encoding import Json


def iter_sources(reply: Reply) -> Iterator[tuple[int, str, str]]:
    """Yield the index, URL and title of each source that has a URL."""
    for index, chunk in enumerate((reply.grounding_metadata or {}).get("grounding_chunks", ())):
        source: Json = next(iter(chunk.values()), {})  # A web page, document or map location.
        if url := source.get("uri"):
            yield index, url, source.get("title") or url


def build_citations(reply: Reply, displayed_text: str) -> list[Json]:
    """Build a citation for each span of `displayed_text` that a source supports.

    A source without spans is cited for the whole answer. `displayed_text` may contain other
    messages around the answer, or be the answer in another format.
    """
    spans, offset = get_supported_spans(reply), displayed_text.rfind(reply.text)
    citations: list[Json] = []
    for index, url, title in iter_sources(reply):
        for start, end in spans.get(index, [(0, len(reply.text))]):
            position = (
                offset + start if offset >= 0 else displayed_text.rfind(reply.text[start:end])
            )
            start, end = (
                (position, position + end - start) if position >= 0 else (0, len(displayed_text))
            )
            citations.append({"url": url, "title": title, "start_index": start, "end_index": end})
    return sorted(citations, key=lambda citation: citation["start_index"])


def get_supported_spans(reply: Reply) -> dict[int, list[tuple[int, int]]]:
    """Map each source index to the spans that it supports, converted from bytes to characters."""
    spans: dict[int, list[tuple[int, int]]] = {}
    for support in (reply.grounding_metadata or {}).get("grounding_supports", ()):
        span = support["segment"].get("start_index", 0), support["segment"]["end_index"]
        for index in support["grounding_chunk_indices"]:
            spans.setdefault(index, []).append(span)
    encoded = reply.text.encode()
    boundaries = sorted(
        {
            0,
            *(
                boundary
                for source_spans in spans.values()
                for span in source_spans
                for boundary in span
            ),
        }
    )
    lengths = (
        len(encoded[start:end].decode(errors="ignore")) for start, end in pairwise(boundaries)
    )
    char_offsets = dict(zip(boundaries, accumulate(lengths, initial=0), strict=True))
    return {
        index: [(char_offsets[start], char_offsets[end]) for start, end in source_spans]
        for index, source_spans in spans.items()
    }
