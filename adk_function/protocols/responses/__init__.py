"""OpenAI's Responses API. Each response carries its token in a reasoning item."""

from adk_function.protocols.responses.adapter import ResponsesAdapter

ADAPTER = ResponsesAdapter
