"""The MCP route: it dispatches JSON-RPC messages, and stores no session."""

from functools import cached_property, partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from adk_function.context import RequestContext, generate_id
from adk_function.errors import ProblemError
from adk_function.models.messages import Message
from adk_function.models.reply import Failure
from adk_function.models.run import RunRequest
from adk_function.models.validation import translate_validation_errors
from adk_function.protocols.base import (
    OBJECT_SCHEMA,
    SSE_EVENT_SCHEMA,
    AppMetadata,
    ParsedRequest,
    ProtocolAdapter,
    Route,
    parse_json_body,
    read_idempotency_key,
)
from adk_function.protocols.encoding import EVENT_STREAM, JSON, Json, build_json_response
from adk_function.protocols.mcp.cancellation import CallRegistry, CancellationMiddleware
from adk_function.protocols.mcp.encoder import McpEncoder
from adk_function.protocols.mcp.tool import Tool, ToolCall
from adk_function.protocols.mcp.versions import (
    BATCH_VERSION,
    SESSION_HEADER,
    STATELESS_VERSION,
    VERSION_HEADER,
    VERSIONS,
    resolve_version,
)
from adk_function.protocols.shared import json_rpc
from adk_function.protocols.shared.json_rpc import UNPARSED_CALL, RpcCall, RpcError
from adk_function.protocols.shared.messages import describe_failure
from adk_function.settings import is_loopback_host

MAX_BATCH_SIZE = 20
CAPABILITIES: Json = {"tools": {}}
CACHE_HINTS = {"ttlMs": 60_000, "cacheScope": "private"}
"""Only a deployment changes the tool. A shared cache would bypass the function's access control."""


class McpAdapter(ProtocolAdapter):
    """Serves the agent as one tool."""

    def __init__(self, app: AppMetadata) -> None:
        super().__init__(app)
        self.registry = CallRegistry(app.store)

    @cached_property
    def tool(self) -> Tool:
        """The root agent as a tool. The first request builds its schema."""
        return Tool(self.app.root)

    def list_routes(self) -> list[Route]:
        """List `POST /mcp`."""
        route = Route(
            "POST",
            "/mcp",
            self.parse_request,
            "mcp",
            "MCP, with the agent as its one tool",
            body_schema=RpcCall,
            response_schemas={JSON: {"type": ["object", "array"]}, EVENT_STREAM: SSE_EVENT_SCHEMA},
            error_schemas={JSON: {**OBJECT_SCHEMA, "required": ["error"]}},
            other_statuses={202: "A notification", 403: "The Origin is not allowed"},
        )
        return [route]

    async def parse_request(
        self, request: Request, body: bytes, context: RequestContext
    ) -> ParsedRequest | Response:
        """Parse a call of the tool, and answer any other message."""
        validate_origin(request, context)
        data, call = parse_json_body(request, body), UNPARSED_CALL
        try:
            if isinstance(data, list):
                return await self.parse_batch(data, request, context)
            call = parse_call(data)
            result = await self.dispatch_call(call, request, context, is_batched=False)
        except RpcError as error:
            return build_json_response(error.build_response(call), error.status)
        if isinstance(result, ParsedRequest):
            return result
        response = build_json_response(result) if result else Response(status_code=202)
        if result and call.method == "initialize":
            response.headers[SESSION_HEADER] = generate_id()
        return response

    async def parse_batch(
        self, items: list[Any], request: Request, context: RequestContext
    ) -> ParsedRequest | Response:
        """Answer each message of a batch. An HTTP request runs the agent at most once."""
        if request.headers.get(VERSION_HEADER, BATCH_VERSION) != BATCH_VERSION:
            raise build_request_error(f"Only MCP {BATCH_VERSION} has batches. Send one message.")
        if not 1 <= len(items) <= MAX_BATCH_SIZE:
            raise build_request_error(f"A batch must have 1 to {MAX_BATCH_SIZE} messages.")
        responses: list[Json] = []
        run: ParsedRequest | None = None
        for item in items:
            call = UNPARSED_CALL
            try:
                call = parse_call(item)
                if call.method == "initialize" or (run and call.method == "tools/call"):
                    raise build_request_error(
                        "This call was not run: a batch may have one tools/call and no initialize. "
                        "Send it in its own request."
                    )
                result = await self.dispatch_call(call, request, context, is_batched=True)
            except RpcError as error:
                result = error.build_response(call)
            if isinstance(result, ParsedRequest):
                assert isinstance(result.encoder, McpEncoder)
                run, result.encoder.batch_responses = result, responses
            elif result:
                responses.append(result)
        return run or (build_json_response(responses) if responses else Response(status_code=202))

    async def dispatch_call(
        self, call: RpcCall, request: Request, context: RequestContext, *, is_batched: bool
    ) -> ParsedRequest | Json | None:
        """Return the run or the response for `call`, or None for a notification.

        Raises `RpcError`, or `ProblemError` if a cancellation cannot be stored.
        """
        session_id = request.headers.get(SESSION_HEADER)
        if call.id is None:
            if session_id and call.method == "notifications/cancelled":
                key = self.registry.compute_key(session_id, call.params.get("requestId"), context)
                await self.registry.cancel_call(key, context)
            return None
        encoder = McpEncoder(call, resolve_version(call, request.headers), self.tool)
        if call.method != "tools/call":
            return encoder.build_message(self.build_method_result(encoder))
        try:
            parsed = self.parse_tool_call(encoder, request, is_batched=is_batched)
        except ProblemError as error:
            if not is_batched:
                request.state.mcp_encoder = encoder
                raise
            return encoder.build_tool_message(context.build_failure(error))
        if not session_id:  # Call ids are unique only within a session.
            return parsed
        key = self.registry.compute_key(session_id, call.id, context)
        middleware = partial(
            CancellationMiddleware,
            registry=self.registry,
            key=key,
            on_cancelled=encoder.omit_result,
        )
        return parsed._replace(wrap_handler=middleware)

    def build_method_result(self, encoder: McpEncoder) -> Json:
        """Build the result of any request but `tools/call`. Raises `RpcError`."""
        is_stateless = encoder.version == STATELESS_VERSION
        match encoder.call.method:
            case "server/discover" if is_stateless:
                return {"supportedVersions": VERSIONS, "capabilities": CAPABILITIES, **CACHE_HINTS}
            case "initialize" if not is_stateless:
                result = {"protocolVersion": encoder.version, "capabilities": CAPABILITIES}
                return {**result, "serverInfo": encoder.build_server_info()}
            case "ping" if not is_stateless:
                return {}
            case "tools/list":
                hints = CACHE_HINTS if is_stateless else {}
                return {"tools": [self.tool.build_definition()], **hints}
        methods = "server/discover" if is_stateless else "initialize, ping"
        message = f"In MCP {encoder.version}, the methods are {methods}, tools/list and tools/call."
        # After a handshake, 404 would tell the client that its session has ended.
        raise RpcError(json_rpc.METHOD_NOT_FOUND, message, status=404 if is_stateless else 200)

    def parse_tool_call(
        self, encoder: McpEncoder, request: Request, *, is_batched: bool
    ) -> ParsedRequest:
        """Parse `tools/call`. Raises `RpcError` for another tool, or `ProblemError`."""
        if encoder.call.params.get("name") != (name := self.app.root.name):
            raise RpcError(json_rpc.INVALID_PARAMS, f"The only tool is {name}.")
        with translate_validation_errors("params"):
            params = ToolCall.model_validate(encoder.call.params)
        with translate_validation_errors("params", "arguments", "message"):
            message = Message(content=params.arguments.message)
        encoder.progress_token = params.meta.progress_token
        accepts_stream = EVENT_STREAM in request.headers.get("accept", "").lower()
        run_request = RunRequest(
            message=message,
            user_id=params.meta.user_id,
            state_delta=params.meta.state_delta,
            idempotency_key=read_idempotency_key(request),
            streaming=accepts_stream and encoder.progress_token is not None and not is_batched,
        )
        return ParsedRequest(run_request, encoder)

    def encode_error(self, failure: Failure, request: Request) -> Response:
        """Encode a rejected tool call as its result, and any other failure as a JSON-RPC error."""
        if encoder := getattr(request.state, "mcp_encoder", None):
            return build_json_response(encoder.build_tool_message(failure))
        code = json_rpc.PARSE_ERROR if failure.code == "invalid_json" else json_rpc.INVALID_REQUEST
        error = RpcError(code, describe_failure(failure))
        return build_json_response(error.build_response(UNPARSED_CALL), failure.status)


def validate_origin(request: Request, context: RequestContext) -> None:
    """Raise `forbidden` for a foreign Origin. MCP requires this check wherever the server runs."""
    origin = request.headers.get("origin")
    if origin is None or origin.lower() in context.settings.cors_origins:
        return
    scheme, _, host = origin.lower().partition("://")
    if scheme not in {"http", "https"} or not is_loopback_host(host):
        raise ProblemError("forbidden", "The request's Origin is not in AGENT_CORS_ORIGINS.")


def parse_call(data: Any) -> RpcCall:
    """Validate one JSON-RPC message. Raises `RpcError`."""
    try:
        return RpcCall.model_validate(data)
    except ValueError:
        raise build_request_error("Send a JSON-RPC 2.0 request or notification.") from None


def build_request_error(message: str) -> RpcError:
    """Build the error for a message or a batch that is not a valid request."""
    return RpcError(json_rpc.INVALID_REQUEST, message, status=400)
