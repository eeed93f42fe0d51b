"""The ASGI app: it routes a request, parses it, runs the handler and writes the response."""

import asyncio
import copy
import gc
from contextlib import closing
from typing import NamedTuple

from google.adk.runners import Runner
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from adk_function.admission import MemoryBudget
from adk_function.background.queue import JobQueue
from adk_function.cancellation import build_disconnect_error
from adk_function.context import RequestContext, get_current_context
from adk_function.errors import ProblemError
from adk_function.middleware.stack import HandlerStack
from adk_function.models.reply import Failure, Outcome
from adk_function.models.run import RunResult
from adk_function.patches.event_loop import patch_event_loop
from adk_function.protocols import iter_adapter_classes
from adk_function.protocols.base import AppMetadata, ParsedRequest, ProtocolAdapter, Route
from adk_function.runtime.loader import AgentFolder
from adk_function.server.auth.discovery import (
    MCP_PATH,
    ResourceMetadataAdapter,
    build_challenge,
    has_authorization_server,
)
from adk_function.server.auth.end_user import EndUserMiddleware
from adk_function.server.auth.policy import AccessPolicy
from adk_function.server.auth.state import EndUserStateSchema
from adk_function.server.body import read_body
from adk_function.server.origins import add_cors, check_host, check_origin
from adk_function.server.pages import PagesAdapter
from adk_function.server.response_writer import ResponseWriter, RunResponseWriter
from adk_function.server.routes import MethodTable, build_route_table, build_router
from adk_function.server.watchdog import Watchdog
from adk_function.settings import Settings
from adk_function.telemetry.logs import log_request
from adk_function.telemetry.tracing import Tracing

ACCESS_ERROR_CODES = {"unauthenticated", "forbidden", "auth_unavailable"}
"""These keep their HTTP status in every protocol, since a client's HTTP layer handles them."""


class RouteMatch(NamedTuple):
    """The result of routing a request."""

    methods: MethodTable
    """Empty for an unknown path."""
    adapter: ProtocolAdapter
    route: Route | None
    """None for an unknown path or method."""

    @property
    def path(self) -> str | None:
        """The path as its routes spell it, or None for an unknown path."""
        return next((route.path for _, route in self.methods.values()), None)


class Server:
    """Serves a Runner over HTTP. It is an ASGI app, so it can be mounted in a larger one.

    `runner` decides what runs. `agent` provides `RequestState` and the hooks.
    """

    def __init__(self, runner: Runner, agent: AgentFolder, settings: Settings) -> None:
        self.settings = settings
        self.access_policy: AccessPolicy | None = None
        client_state = agent.state
        if settings.auth_issuer or agent.authenticate_request:
            self.access_policy = AccessPolicy(settings, agent.authenticate_request)
            agent = copy.copy(agent)
            agent.state = EndUserStateSchema(agent.state, settings.client_state_keys)
            client_state = agent.state.build_client_schema()
        stack = HandlerStack(runner, agent, settings)
        self.handler = stack.handler
        self.queue = JobQueue(settings, agent.name, stack.validate_request, self)
        self.app = AppMetadata(runner.agent, agent, settings, self.queue, stack.store, routes=[])
        self.pages = PagesAdapter(self.app, client_state)
        adapters = [self.pages, *(adapter(self.app) for adapter in iter_adapter_classes())]
        table = build_route_table(adapters, settings.routes)
        if MCP_PATH in table and has_authorization_server(settings):
            table |= build_route_table([ResourceMetadataAdapter(self.app)], [])
        self.app.routes.extend(route for methods in table.values() for _, route in methods.values())
        self.router = add_cors(build_router(table, self.serve_request), settings.cors_origins)
        self.memory_budget = MemoryBudget()
        self.watchdog = Watchdog(settings.deadline_seconds)
        self.tracing = Tracing(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Route one request."""
        gc.enable()  # In case `main.py` disabled the collector and does not call `warm_up`.
        await self.router(scope, receive, send)

    async def serve_request(
        self, methods: MethodTable, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Serve one request to the path that has `methods`."""
        patch_event_loop(get_current_context)
        request = Request(scope, receive)
        context = RequestContext(self.settings, self.memory_budget, scope.get("root_path", ""))
        if execution_id := request.headers.get("function-execution-id"):
            context.log_labels["execution_id"] = execution_id
        method = "GET" if request.method == "HEAD" else request.method
        match = RouteMatch(methods, *methods.get(method, (self.pages, None)))
        writer = ResponseWriter(request, send, context)
        with context.set_as_current(), closing(writer):
            # Logs and spans precede the last write, after which the instance may get no CPU.
            with self.watchdog.watch_request():
                async with self.tracing.join_trace(request.headers):
                    final_response = await self.process_request(match, writer)
            await writer.finish_response(final_response)

    async def process_request(self, match: RouteMatch, writer: ResponseWriter) -> Response | bytes:
        """Parse, run and log a request. Return its response, or the last frames of its stream."""
        request, context = writer.request, writer.context
        parsed = await context.catch_failure(self.parse_request(match, writer))
        outcome: Outcome | None
        final_response: Response | bytes
        if isinstance(parsed, ParsedRequest):
            outcome, final_response = await self.run_request(parsed, writer)
        elif isinstance(parsed, Failure):
            outcome, final_response = parsed, self.encode_rejection(parsed, match, request)
        else:
            outcome, final_response = None, parsed
        context.reservation.set_reserved_bytes()
        failure = outcome if isinstance(outcome, Failure) else None
        if failure and failure.retry_after and not writer.sent_bytes:
            writer.headers["retry-after"] = str(failure.retry_after)
        log_request(
            context,
            route=f"{request.method} {match.route.path}" if match.route else "unknown route",
            session_id=parsed.request.session_id if isinstance(parsed, ParsedRequest) else None,
            failure=failure,
        )
        return final_response

    async def parse_request(
        self, match: RouteMatch, writer: ResponseWriter
    ) -> ParsedRequest | Response:
        """Check the caller, read the body, and call the route's endpoint. Raises `ProblemError`."""
        request, context, route = writer.request, writer.context, match.route
        policy = self.access_policy
        if request.method not in {"GET", "HEAD"}:
            check_host(request, self.settings)
            check_origin(request, self.settings, authenticates_users=policy is not None)
        if policy:
            await policy.admit_caller(request, match.path, context)
        if not match.methods:
            paths = dict.fromkeys(each.path for each in self.app.routes)
            raise ProblemError("not_found", f"The routes are: {', '.join(paths)}.")
        if not route:
            writer.headers["allow"] = ", ".join(match.methods)
            raise ProblemError("method_not_allowed", f"Use {' or '.join(match.methods)}.")
        body = b""
        if route.method != "GET":
            body = await read_body(request, context, match.adapter.body_too_large_hint)
        if policy:
            policy.check_body(request, route.path, body)
        return await route.endpoint(request, body, context)

    def encode_rejection(self, failure: Failure, match: RouteMatch, request: Request) -> Response:
        """Encode the failure of a request that did not reach the handler."""
        response = match.adapter.encode_error(failure, request)
        if failure.code in ACCESS_ERROR_CODES:
            response.status_code = failure.status
        if failure.code == "unauthenticated":
            response.headers["www-authenticate"] = build_challenge(
                request, match.path, self.settings
            )
        return response

    async def run_request(
        self, parsed: ParsedRequest, writer: ResponseWriter
    ) -> tuple[Outcome, Response | bytes]:
        """Run the handler until it returns or the caller disconnects, and encode its result."""
        context = writer.context
        run_writer = RunResponseWriter(writer, parsed.encoder, parsed.request)
        context.response_budget = run_writer
        listener = asyncio.create_task(cancel_on_disconnect(writer.request, context))
        try:
            handler = EndUserMiddleware(parsed.wrap_handler(self.handler))
            run = handler(parsed.request, context, run_writer.emit_event)
            result = await context.catch_failure(run)
        finally:
            listener.cancel()
        context.reservation.set_reserved_bytes()
        return await run_writer.encode_result(
            RunResult(result) if isinstance(result, Failure) else result
        )


async def cancel_on_disconnect(request: Request, context: RequestContext) -> None:
    """Cancel the run when its caller disconnects."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    context.cancel_scope.cancel(build_disconnect_error())
