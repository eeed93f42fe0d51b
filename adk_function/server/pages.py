"""The routes that describe the function, and run no agent."""

from starlette.requests import Request
from starlette.responses import Response

from adk_function.context import RequestContext
from adk_function.models.state import StateSchema
from adk_function.protocols.base import AppMetadata, ProtocolAdapter, Route
from adk_function.protocols.encoding import build_json_response
from adk_function.protocols.shared.security import describe_end_user_scheme
lazy from adk_function.server.openapi import build_openapi_document


class PagesAdapter(ProtocolAdapter):
    """Answers each of its routes without a run. `state` has the keys that callers may know."""

    def __init__(self, app: AppMetadata, state: StateSchema) -> None:
        super().__init__(app)
        self.state = state

    def list_routes(self) -> list[Route]:
        """List the pages."""
        return [
            Route("GET", "/", self.get_index, "about", "What this is"),
            Route("GET", "/health", self.get_health, "health", "Answers without calling the model"),
            Route("GET", "/openapi.json", self.get_openapi, "openapi", "This document"),
        ]

    async def get_index(self, request: Request, body: bytes, context: RequestContext) -> Response:
        """Describe the function, with an example request."""
        page = {
            "about": "A stateless ADK agent. POST it JSON that carries the whole conversation.",
            "example": {"new_message": "Hello", "conversation": "new"},
            "state_keys": self.state.keys,
            "routes": [f"{route.method} {route.path}" for route in self.app.routes],
        }
        return build_json_response(page)

    async def get_health(self, request: Request, body: bytes, context: RequestContext) -> Response:
        """Report that the instance is running."""
        return build_json_response({"status": "ok"})

    async def get_openapi(self, request: Request, body: bytes, context: RequestContext) -> Response:
        """Return the OpenAPI document of the enabled routes."""
        scheme = describe_end_user_scheme(self.app.agent, context.settings)
        return build_json_response(build_openapi_document(self.app, self.state.model, scheme))
