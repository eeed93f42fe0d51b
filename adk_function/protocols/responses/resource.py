"""The response object of the Responses API, and its output items."""

from typing import Any

from google.adk.agents import LlmAgent
from google.adk.workflow import BaseNode
from google.genai import types
from pydantic_core import to_json

from adk_function.models.reply import Usage
from adk_function.protocols.encoding import Json
from adk_function.protocols.responses.items import REASONING_ID_PREFIX
from adk_function.protocols.responses.request import ResponsesRequest

MAX_ECHO_BYTES = 2**16
"""A longer request field is echoed as null. Its copies would displace the conversation token."""
DEFAULT_SAMPLING = {"temperature": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
"""The schema requires numbers. These are the API's defaults, as the model's own are unknown."""


def build_request_fields(parsed: ResponsesRequest, data: Json, root: BaseNode) -> Json:
    """Build the fields of a response that depend only on the request and on the agent `root`.

    `data` is the JSON of `parsed`. The encoder replaces the fields that the outcome determines.
    """
    return {
        "object": "response",
        "model": parsed.model or root.name,
        "completed_at": None,
        "usage": None,
        "error": None,
        "incomplete_details": None,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "max_tool_calls": None,
        "previous_response_id": limit_echo(parsed.previous_response_id, str),
        "instructions": limit_echo(data.get("instructions"), str),
        "metadata": limit_echo(data.get("metadata"), dict) or {},
        "safety_identifier": None,
        "prompt_cache_key": None,
        "text": {"format": build_text_format(parsed, data)},
        "reasoning": None,
        "top_logprobs": 0,
        "truncation": "disabled",
        "store": False,
        "background": False,
        "service_tier": "default",
        **build_generation_fields(root),
    }


def limit_echo(value: Any, expected_type: type) -> Any:
    """Return `value` if it has `expected_type` and fits in `MAX_ECHO_BYTES`, or else None."""
    is_valid = isinstance(value, expected_type) and len(to_json(value)) <= MAX_ECHO_BYTES
    return value if is_valid else None


def build_text_format(parsed: ResponsesRequest, data: Json) -> Json:
    """Build the requested format. Open Responses allows only null as its `schema`."""
    if parsed.text.format.type != "json_schema":
        return {"type": parsed.text.format.type}
    requested = data["text"]["format"]
    return {
        "type": "json_schema",
        "name": limit_echo(requested.get("name"), str) or "output",
        "description": limit_echo(requested.get("description"), str),
        "schema": None,
        "strict": requested.get("strict") is True,
    }


def build_generation_fields(root: BaseNode) -> Json:
    """Build the sampling parameters and the token limit of `root`. A request cannot set them."""
    config = root.generate_content_config if isinstance(root, LlmAgent) else None
    config = config or types.GenerateContentConfig()
    sampling = config.model_dump(include=set(DEFAULT_SAMPLING), exclude_none=True)
    return {**DEFAULT_SAMPLING, **sampling, "max_output_tokens": config.max_output_tokens}


def build_message_item(item_id: str, status: str, content: list[Json]) -> Json:
    """Build the assistant's message item."""
    item = {"type": "message", "id": item_id, "role": "assistant"}
    return {**item, "status": status, "content": content}


def build_text_part(text: str, citations: list[Json]) -> Json:
    """Build the part of a message item."""
    annotations = [{"type": "url_citation", **citation} for citation in citations]
    return {"type": "output_text", "text": text, "annotations": annotations, "logprobs": []}


def build_token_item(token: str) -> Json:
    """Build the reasoning item for `token`. Clients send back its id, its content or both."""
    item = {"type": "reasoning", "id": REASONING_ID_PREFIX + token, "encrypted_content": token}
    return {**item, "summary": []}


def convert_usage(usage: Usage) -> Json:
    """Return `usage` with a response's field names."""
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.thinking_tokens},
        "total_tokens": usage.total_tokens,
    }
