"""Collect an answer's grounding sources, Search suggestions, citations and log probabilities."""

from typing import Any

from google.adk.events import Event
from google.genai import types

from adk_function.models.json_values import to_json_data
from adk_function.models.messages import get_text

Json = dict[str, Any]

ANSWER_METADATA_FIELDS = {"citation_metadata", "logprobs_result", "avg_logprobs"}


class SourceCollector:
    """Collects the `grounding_metadata` of a run's events."""

    def __init__(self) -> None:
        self.groundings: list[tuple[types.GroundingMetadata, types.Content | None]] = []
        self.events_with_metadata: list[Event] = []

    def add_event(self, event: Event, *, is_unedited: bool) -> None:
        """Record the metadata of `event`.

        `is_unedited` is whether its text is the model's original. Duplicates are skipped, because
        ADK may repeat the sources of an agent that is called as a tool.
        """
        # Log probabilities contain the tokens, so they would reveal text that a callback redacted.
        if is_unedited and any(getattr(event, name) is not None for name in ANSWER_METADATA_FIELDS):
            self.events_with_metadata.append(event)
        metadata = event.grounding_metadata
        if metadata and not any(metadata == known for known, _ in self.groundings):
            self.groundings.append((metadata, event.content))

    def get_answer_metadata(self, text: str) -> Json:
        """Return the citations and log probabilities of the message that `text` starts with."""
        for event in reversed(self.events_with_metadata):
            if (event_text := get_text(event.content)) and text.startswith(event_text):
                return dict(
                    to_json_data(
                        event.model_dump(include=ANSWER_METADATA_FIELDS, exclude_none=True)
                    )
                )
        return {}

    def get_grounding_metadata(self, text: str) -> Json | None:
        """Merge all grounding metadata in genai's format, with offsets relative to `text`."""
        merged: Json = {}
        for metadata, content in self.groundings:
            fields: Json = to_json_data(metadata.model_dump(mode="json", exclude_none=True))
            index_offset = len(merged.get("grounding_chunks", ()))
            answer = text.encode()
            supports = fields.pop("grounding_supports", [])
            if supports := [
                support
                for support in supports
                if relocate_segment(support.get("segment", {}), content, answer)
            ]:
                fields["grounding_supports"] = supports
            for support in supports:
                indices = support.get("grounding_chunk_indices", ())
                support["grounding_chunk_indices"] = [index_offset + index for index in indices]
            merge_grounding_fields(merged, fields)
        return {name: value for name, value in merged.items() if value} or None


def merge_grounding_fields(merged: Json, fields: Json) -> None:
    """Merge the `fields` of one search into `merged`, in place."""
    for name, value in fields.items():
        if name not in merged:
            merged[name] = value
        elif isinstance(value, list):
            merged[name] += value
        elif name == "search_entry_point":  # Each search's suggestions must be shown.
            html = (entry.get("rendered_content", "") for entry in (merged[name], value))
            merged[name] = {"rendered_content": "".join(html)}


def relocate_segment(segment: Json, content: types.Content | None, answer: bytes) -> bool:
    """Set the offsets of `segment` to its UTF-8 byte range in `answer`.

    Gemini's offsets are relative to one part of `content`, which need not be the answer. Returns
    False if `answer` does not contain the segment's text, so that a segment cannot reveal text that
    a callback redacted.
    """
    start, end = segment.get("start_index", 0), segment.get("end_index", 0)
    parts = ((content and content.parts) or [])[segment.get("part_index", 0) :]
    part_text = (parts[0].text or "") if parts else ""
    segment_bytes = (
        segment.get("text", "").encode() or part_text.encode(errors="replace")[start:end]
    )
    offset = answer.find(segment_bytes, start)
    if offset < 0:
        offset = answer.find(segment_bytes)
    if not segment_bytes or offset < 0:
        return False
    if offset != start or segment.get("part_index"):
        segment.pop("part_index", None)
        segment["start_index"] = offset
    segment["end_index"] = offset + len(segment_bytes)
    return True
