"""Classify model responses, and merge the metadata of streamed chunks."""

from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic import BaseModel

NORMAL_FINISH_REASONS = {
    None,
    types.FinishReason.STOP,
    types.FinishReason.FINISH_REASON_UNSPECIFIED,
}
MALFORMED_CALLS = {"MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"}
NO_CONTENT = "MODEL_RETURNED_NO_CONTENT"
"""ADK's error code for a model that finished without content."""


def has_stopped_early(response: LlmResponse) -> bool:
    """Return whether `response` reports a block, truncation or another error."""
    return response.finish_reason not in NORMAL_FINISH_REASONS or response.error_code not in {
        None,
        NO_CONTENT,
    }


def is_empty_response(response: LlmResponse) -> bool:
    """Return whether `response` finished normally with only thoughts and whitespace."""
    return not (has_stopped_early(response) or has_content(response.content))


def has_content(content: types.Content | None) -> bool:
    """Return whether `content` has anything other than thoughts and whitespace."""
    return any(
        (part.text or "").strip()
        or part.function_call
        or part.function_response
        or part.inline_data
        or part.file_data
        or part.executable_code
        or part.code_execution_result
        for part in (content and content.parts) or ()
        if not part.thought
    )


def merge_chunk_metadata(response: LlmResponse, chunks: list[LlmResponse]) -> None:
    """Set the merged metadata of `chunks` on `response`. ADK keeps only that of the last chunk."""
    for name in ("grounding_metadata", "citation_metadata", "logprobs_result"):
        if values := [value for chunk in chunks if (value := getattr(chunk, name))]:
            setattr(response, name, merge_metadata(values))


def merge_metadata[Metadata: BaseModel](chunks: list[Metadata]) -> Metadata:
    """Concatenate the list fields of `chunks`. A chunk may repeat the sources of earlier chunks."""
    merged = type(chunks[0])()
    may_repeat = not isinstance(merged, types.LogprobsResult)
    for chunk in chunks:
        for name, value in chunk:
            if isinstance(value, list):
                accumulated = getattr(merged, name) or []
                is_repeat = may_repeat and value[: len(accumulated)] == accumulated
                accumulated += value[len(accumulated) :] if is_repeat else value
                value = accumulated
            if value is not None:
                setattr(merged, name, value)
    return merged
