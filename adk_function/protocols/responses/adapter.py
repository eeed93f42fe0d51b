"""The route of the Responses API."""

from functools import cached_property

from starlette.requests import Request
from starlette.responses import Response

from adk_function.context import RequestContext
from adk_function.inspection.tree import list_nodes, list_tools
from adk_function.models.reply import Failure
from adk_function.protocols.base import (
    OBJECT_SCHEMA,
    SSE_EVENT_SCHEMA,
    ParsedRequest,
    Route,
    parse_json_body,
)
from adk_function.protocols.encoding import EVENT_STREAM, JSON
from adk_function.protocols.responses.encoder import ResponsesEncoder
from adk_function.protocols.responses.request import ResponsesRequest, parse_responses_request
from adk_function.protocols.responses.resource import build_request_fields
from adk_function.protocols.shared.openai import (
    ERROR_SCHEMAS,
    OpenAiAdapter,
    build_error_object,
    build_error_response,
)


class ResponsesAdapter(OpenAiAdapter):
    """Parses input items into a new message and the conversation that it continues."""

    body_too_large_hint = (
        "Remove files from the user's messages, the oldest first. If that is not enough, remove "
        "all messages before the last reasoning item, and the id of each item that has "
        "encrypted_content. Reasoning items may be removed only if they precede a response that "
        "had sealed_whole: true."
    )

    @cached_property
    def tool_names(self) -> set[str]:
        """The names of the tools that the agents declare, and of ADK's transfer tool."""
        tools = (tool for node in list_nodes(self.app.root) for tool in list_tools(node))
        names = {getattr(tool, "name", None) or getattr(tool, "__name__", "") for tool in tools}
        return names | {"transfer_to_agent"}

    def list_routes(self) -> list[Route]:
        """List `POST /v1/responses`."""
        route = Route(
            "POST",
            "/v1/responses",
            self.parse_request,
            "responses",
            "OpenAI's Responses API",
            ResponsesRequest,
            {JSON: {**OBJECT_SCHEMA, "required": ["output"]}, EVENT_STREAM: SSE_EVENT_SCHEMA},
            ERROR_SCHEMAS,
        )
        return [route]

    async def parse_request(
        self, request: Request, body: bytes, context: RequestContext
    ) -> ParsedRequest:
        """Parse a request for a response."""
        data = parse_json_body(request, body)
        settings = context.settings
        parsed = parse_responses_request(data, self.tool_names, has_approvals=settings.approvals)
        self.validate_format(parsed.text.format, "text", "format")
        run_request = parsed.to_run_request(request, len(body), settings.file_uri_prefixes)
        fields = build_request_fields(parsed, data, self.app.root)
        encoder = ResponsesEncoder(request, parsed, run_request, fields, context.request_id)
        return ParsedRequest(run_request, encoder)

    def encode_error(self, failure: Failure, request: Request) -> Response:
        """Encode a rejection. Like every error on this route, it has an `output`."""
        return build_error_response(failure, build_error_object(failure) | {"output": []})
