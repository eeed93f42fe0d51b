"""The routes of Chat Completions."""

from starlette.requests import Request
from starlette.responses import Response

from adk_function.context import RequestContext
from adk_function.protocols.base import (
    OBJECT_SCHEMA,
    SSE_EVENT_SCHEMA,
    ParsedRequest,
    Route,
    parse_json_body,
)
from adk_function.protocols.chat.encoder import ChatEncoder
from adk_function.protocols.chat.request import ChatRequest, parse_chat_request
from adk_function.protocols.encoding import EVENT_STREAM, JSON, build_json_response
from adk_function.protocols.shared.openai import ERROR_SCHEMAS, OpenAiAdapter
from adk_function.protocols.shared.threads import build_history_request


class ChatAdapter(OpenAiAdapter):
    """Parses a chat's messages into a new message and its history."""

    def list_routes(self) -> list[Route]:
        """List the routes for completions and for models."""
        completions = Route(
            "POST",
            "/v1/chat/completions",
            self.parse_request,
            "chat",
            "OpenAI's Chat Completions",
            ChatRequest,
            {JSON: {**OBJECT_SCHEMA, "required": ["choices"]}, EVENT_STREAM: SSE_EVENT_SCHEMA},
            ERROR_SCHEMAS,
        )
        summary = "The agent, as OpenAI's list of models"
        return [completions, Route("GET", "/v1/models", self.list_models, "listModels", summary)]

    async def list_models(self, request: Request, body: bytes, context: RequestContext) -> Response:
        """List the agent as the only model."""
        name = self.app.root.name
        model = {"id": name, "object": "model", "created": 0, "owned_by": "adk-function"}
        return build_json_response({"object": "list", "data": [model]})

    async def parse_request(
        self, request: Request, body: bytes, context: RequestContext
    ) -> ParsedRequest:
        """Parse a request for a completion."""
        chat = parse_chat_request(parse_json_body(request, body))
        self.validate_format(chat.response_format, "response_format")
        prefixes = context.settings.file_uri_prefixes
        return ParsedRequest(
            build_history_request(
                enumerate(chat.messages), prefixes, **chat.get_run_fields(request)
            ),
            ChatEncoder(request, chat, chat.model or self.app.root.name, context.request_id),
        )
