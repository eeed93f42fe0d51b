"""The function's entry point. All but `handle` runs once, at cold start."""

import gc

gc.disable()  # Start-up makes almost no garbage; `warm_up` switches the collector back on.

from adk_function import NullSessionService, Server, configure, load_agent, open_services, warm_up

# isort: split
import functions_framework.aio
from google.adk.runners import Runner
from starlette.requests import Request
from starlette.types import ASGIApp

settings = configure(__file__)
agent = load_agent("agent")  # Keep the name a literal: `configure` looks here for its `.env`.
services = open_services(settings)

runner = Runner(
    app=agent.app,
    session_service=NullSessionService(),
    memory_service=services.memory,
    artifact_service=services.artifacts,
)
server = Server(runner, agent, settings)
warm_up()


@functions_framework.aio.http  # type: ignore[arg-type]
async def handle(request: Request) -> ASGIApp:
    """Return the server. The framework calls it as an ASGI app, which lets it stream."""
    return server
