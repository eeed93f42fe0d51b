"""The base class of protocol adapters, and the parsing that they all need."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from google.adk.workflow import BaseNode
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from adk_function.background.queue import JobQueue
from adk_function.context import RequestContext
from adk_function.errors import ProblemError, build_field_error, build_invalid_request_error
from adk_function.handler import Handler
from adk_function.idempotency.store import IdempotencyStore
from adk_function.models.json_parsing import parse_json
from adk_function.models.reply import Failure
from adk_function.models.run import RunRequest
from adk_function.protocols.encoding import (
    JSON,
    PROBLEM_JSON,
    Json,
    ResponseEncoder,
    build_problem_response,
)
from adk_function.runtime.loader import AgentFolder
from adk_function.settings import Settings

type Schema = type[BaseModel] | Json
"""A pydantic model, or a JSON Schema."""

IDEMPOTENCY_KEY_PATTERN = r'^(?:[ !#-~]{1,255}|"[ !#-~]{1,255}")$'
OBJECT_SCHEMA = {"type": "object"}
SSE_EVENT_SCHEMA = {
    "type": "object",
    "properties": {"event": {"type": "string"}, "data": {"type": "string"}},
}


class ParsedRequest(NamedTuple):
    """A run to execute, and the encoder of its response."""

    request: RunRequest
    encoder: ResponseEncoder
    wrap_handler: Callable[[Handler], Handler] = lambda handler: handler
    """Adds the protocol's own middleware, for this request only."""


class Route(NamedTuple):
    """A method and a path, their endpoint, and their part of the OpenAPI document."""

    method: str
    path: str
    endpoint: Callable[[Request, bytes, RequestContext], Awaitable[ParsedRequest | Response]]
    """Takes the request, its body and its context. It may raise `ProblemError`."""
    operation_id: str
    summary: str
    body_schema: Schema | None = None
    response_schemas: Mapping[str, Schema] = frozendict({JSON: OBJECT_SCHEMA})
    """By media type."""
    error_schemas: Mapping[str, Schema] = frozendict({PROBLEM_JSON: Failure})
    accepts_idempotency_key: bool = True
    other_statuses: Mapping[int, str] = frozendict()


class AppMetadata(NamedTuple):
    """What one server serves."""

    root: BaseNode
    """The Runner's root agent."""
    agent: AgentFolder
    """The source of the state schema and of the hooks."""
    settings: Settings
    queue: JobQueue
    store: IdempotencyStore
    routes: list[Route]


class ProtocolAdapter(ABC):
    """Parses one protocol's requests. One instance serves all requests, so it keeps no state."""

    body_too_large_hint = ""
    """Tells this protocol's client what to remove from a body that is too large."""

    def __init__(self, app: AppMetadata) -> None:
        self.app = app

    @abstractmethod
    def list_routes(self) -> list[Route]:
        """List the routes that this protocol serves."""

    def encode_error(self, failure: Failure, request: Request) -> Response:
        """Encode the failure of a request that was rejected before it had an encoder."""
        return build_problem_response(failure)


def parse_json_body(request: Request, body: bytes) -> Any:
    """Parse `body`. Raises `unsupported_media_type` or `invalid_json`."""
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != JSON:
        raise ProblemError("unsupported_media_type", f"Send the header Content-Type: {JSON}.")
    return parse_json(body)


def read_idempotency_key(request: Request) -> str | None:
    """Read the Idempotency-Key header. The IETF draft quotes the key, and most clients do not."""
    values = request.headers.getlist("idempotency-key")
    if not values:
        return None
    if len(values) == 1 and re.fullmatch(IDEMPOTENCY_KEY_PATTERN, values[0]):
        return values[0].strip('"')
    detail = "Send one Idempotency-Key header, of 1 to 255 printable ASCII characters."
    raise build_invalid_request_error(build_field_error([], detail))
