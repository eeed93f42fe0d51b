"""Deciding which requests need an end user, and which need none."""

from collections.abc import Callable
from typing import Any

from starlette.requests import Request

from adk_function.background.queue import extract_job_data
from adk_function.context import RequestContext
from adk_function.errors import ProblemError
from adk_function.server.auth.authenticator import Authenticator
from adk_function.server.auth.discovery import METADATA_PATHS
from adk_function.server.auth.end_user import restrict_settings
from adk_function.settings import Settings

EVENTS_PATH = "/events"
OPEN_PATHS = {
    "/health",
    "/.well-known/agent-card.json",
    "/a2a/conversation/.well-known/agent-card.json",
    *METADATA_PATHS,
    EVENTS_PATH,
}
"""Every other path needs an end user, including that of an added protocol."""


class AccessPolicy:
    """The rules of a server that has authentication on. `hook` is `authenticate_request`."""

    def __init__(self, settings: Settings, hook: Callable[..., Any] | None) -> None:
        self.settings = settings
        self.authenticator = Authenticator(settings, hook)

    async def admit_caller(
        self, request: Request, path: str | None, context: RequestContext
    ) -> None:
        """Set the context's principal, unless the route at `path` is open.

        Raises `ProblemError` if the caller is not an accepted end user.
        """
        if path not in OPEN_PATHS:
            async with context.cancel_scope.enforce_deadline():
                context.principal = await self.authenticator.authenticate_request(request)
            context.settings = restrict_settings(self.settings, context.principal)

    def check_body(self, request: Request, path: str, body: bytes) -> None:
        """Raise `forbidden` for an event that is not a job, unless `AGENT_ROUTES` names the route.

        The route itself rejects a job that this function did not encrypt.
        """
        is_restricted = path == EVENTS_PATH and EVENTS_PATH not in self.settings.routes
        if is_restricted and extract_job_data(request.headers, body) is None:
            raise ProblemError(
                "forbidden",
                "With authentication on, /events accepts only this function's background jobs. To "
                "accept other events, verify their sender in map_event and list /events in "
                "AGENT_ROUTES.",
            )
