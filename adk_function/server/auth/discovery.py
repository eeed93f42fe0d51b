"""Telling a client how to authenticate: RFC 6750's challenge, and RFC 9728's metadata for MCP."""

from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from adk_function.context import RequestContext
from adk_function.protocols.base import ProtocolAdapter, Route
from adk_function.protocols.encoding import build_json_response
from adk_function.protocols.shared.urls import get_public_url
from adk_function.settings import IAP_ISSUER, Settings

MCP_PATH = "/mcp"
METADATA_PATH = "/.well-known/oauth-protected-resource"
METADATA_PATHS = (METADATA_PATH + MCP_PATH, METADATA_PATH)
"""A client that has seen no challenge tries these, in this order."""


class ResourceMetadataAdapter(ProtocolAdapter):
    """Serves the protected resource metadata of the MCP route."""

    def list_routes(self) -> list[Route]:
        """List the metadata at both of its paths."""
        operation_ids = ("mcpResourceMetadata", "resourceMetadata")
        return [
            Route("GET", path, self.get_metadata, operation_id, "Where MCP clients get a token")
            for path, operation_id in zip(METADATA_PATHS, operation_ids, strict=True)
        ]

    async def get_metadata(
        self, request: Request, body: bytes, context: RequestContext
    ) -> Response:
        """Name the issuer whose tokens the MCP route accepts."""
        metadata = {
            "resource": get_public_url(request, MCP_PATH),
            "authorization_servers": [context.settings.auth_issuer],
            "bearer_methods_supported": ["header"],
        }
        return build_json_response(metadata)


def has_authorization_server(settings: Settings) -> bool:
    """Whether clients get their tokens from the issuer. IAP adds its own to each request."""
    return settings.auth_issuer not in (None, IAP_ISSUER)


def build_challenge(request: Request, path: str | None, settings: Settings) -> str:
    """Build the `WWW-Authenticate` header of a 401 response from the route at `path`."""
    parameters = ['error="invalid_token"'] if "authorization" in request.headers else []
    if path == MCP_PATH and has_authorization_server(settings):
        url = quote(get_public_url(request, METADATA_PATHS[0]), safe=":/[]")
        parameters.append(f'resource_metadata="{url}"')
    return f"Bearer {', '.join(parameters)}".strip()
