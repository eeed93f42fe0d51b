"""Which web pages may call the function: CORS, and the checks of `Origin` and `Host`."""

import re

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp

from adk_function.errors import ProblemError
from adk_function.settings import Settings, is_deployed, is_loopback_host

EXPOSED_HEADERS = (
    "idempotent-replayed",
    "mcp-protocol-version",
    "mcp-session-id",
    "retry-after",
    "www-authenticate",
    "x-request-id",
    "x-should-retry",
    "x-vercel-ai-ui-message-stream",
)


def add_cors(app: ASGIApp, origins: list[str]) -> ASGIApp:
    """Wrap `app` so that pages on `origins` can call it. With no origins, return it unchanged."""
    if not origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=("GET", "POST", "DELETE"),
        allow_headers=("*",),  # Client libraries and `authenticate_request` have their own.
        allow_credentials=True,
        expose_headers=EXPOSED_HEADERS,
    )


def check_host(request: Request, settings: Settings) -> None:
    """Raise `forbidden` if a server that is not deployed is called by a foreign host name.

    A web page could otherwise resolve its own name to this machine (DNS rebinding). A server that
    serves only `/events` is exempt, because webhooks reach it through a tunnel.
    """
    if is_deployed() or is_webhook_server(settings):
        return
    host = request.headers.get("host", "localhost").lower()
    if not (is_local_host(host, request) or host in map(get_origin_host, settings.cors_origins)):
        raise ProblemError(
            "forbidden",
            "Outside Cloud Run, the Host header must be localhost or a loopback address. To use "
            "another host name, add its origin to AGENT_CORS_ORIGINS.",
        )


def check_origin(request: Request, settings: Settings, *, authenticates_users: bool) -> None:
    """Raise `forbidden` if a foreign web page sent `request`.

    A deployed function that does not authenticate users is behind IAM, which no page can pass.
    Its caller is a back end, which may forward a browser's `Origin`.
    """
    origin = request.headers.get("origin")
    if origin is None or (origin := origin.lower()) in settings.cors_origins:
        return
    if is_deployed():
        is_allowed = not authenticates_users or origin == f"https://{request.url.netloc.lower()}"
    else:
        is_allowed = is_local_host(get_origin_host(origin), request)
    if not is_allowed:
        detail = "A page on this Origin may not call the function. Add it to AGENT_CORS_ORIGINS."
        raise ProblemError("forbidden", detail)


def is_webhook_server(settings: Settings) -> bool:
    """Whether `/events` is the only route that runs the agent."""
    return set(settings.routes) - {"/health"} == {"/events"}


def get_origin_host(origin: str) -> str:
    """Return the host and port of `origin`. They are empty for the origin `null`."""
    return origin.partition("://")[2]


def is_local_host(host: str, request: Request) -> bool:
    """Whether `host` is a loopback host, or the name by which an in-process client calls.

    A test client puts that name in the scope's `server`, where a socket has its IP address.
    """
    server_name = (request.scope.get("server") or [""])[0].lower()
    is_in_process = re.fullmatch(r"[\d.]*|.*[:/].*", server_name) is None
    return is_loopback_host(host) or (is_in_process and host.partition(":")[0] == server_name)
