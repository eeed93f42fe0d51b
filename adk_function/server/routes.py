"""Starlette's router, filled with the routes of all protocols."""

from collections.abc import Awaitable, Callable

from starlette import routing
from starlette.types import Receive, Scope, Send

from adk_function.errors import SetupError
from adk_function.protocols.base import ProtocolAdapter, Route

type MethodTable = dict[str, tuple[ProtocolAdapter, Route]]
"""The adapter and the route of each HTTP method of one path."""
type Serve = Callable[[MethodTable, Scope, Receive, Send], Awaitable[None]]


class PathApp:
    """The ASGI app for one path."""

    def __init__(self, serve: Serve, methods: MethodTable) -> None:
        self.serve, self.methods = serve, methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one request."""
        await self.serve(self.methods, scope, receive, send)


def build_route_table(
    adapters: list[ProtocolAdapter], enabled_paths: list[str]
) -> dict[str, MethodTable]:
    """Return the methods of each path: of all paths, or only of `enabled_paths` and `/health`."""
    table: dict[str, MethodTable] = {}
    for adapter in adapters:
        for route in adapter.list_routes():
            table.setdefault(route.path, {})[route.method] = adapter, route
    enabled = set(enabled_paths) or set(table)
    if unknown := enabled - table.keys():
        raise SetupError(f"AGENT_ROUTES: there is no route {', '.join(sorted(unknown))}.")
    return {path: methods for path, methods in table.items() if path in {*enabled, "/health"}}


def build_router(table: dict[str, MethodTable], serve: Serve) -> routing.Router:
    """Route each path with or without a trailing slash. An unknown path gets an empty table."""
    routes = [
        routing.Route(variant, PathApp(serve, methods))
        for path, methods in table.items()
        for variant in {path, f"{path.rstrip('/')}/"}
    ]
    return routing.Router(routes, redirect_slashes=False, default=PathApp(serve, {}))
