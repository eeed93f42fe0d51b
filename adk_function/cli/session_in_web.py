"""ADK's web UI with one session in it. The session and its files are only ever in memory."""

import asyncio
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import uvicorn
from google.adk.artifacts import InMemoryArtifactService
from google.adk.cli.fast_api import get_fast_api_app
from google.adk.cli.service_registry import get_service_registry
from google.adk.evaluation.local_eval_sets_manager import LocalEvalSetsManager
from google.adk.sessions import InMemorySessionService
from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import Response

from adk_function.cli.run import HOST, require_free_port
from adk_function.models.session import SessionSnapshot

SCHEME = "inspected"
WARNING = """
Warning: a message that you send there runs the agent's real tools as this customer. So does
a saved eval case, each time that it runs, and it holds what the customer wrote. Ctrl-C stops the
server, which stores nothing except those cases.
"""


def serve_session(session: SessionSnapshot, agent_directory: Path, port: int) -> None:
    """Run the app of `adk web` with `session` in it, until a signal arrives."""
    require_free_port(port)
    asyncio.run(register_services(session, agent_directory.name))
    app = get_fast_api_app(
        agents_dir=str(agent_directory.parent),
        session_service_uri=f"{SCHEME}://",
        artifact_service_uri=f"{SCHEME}://",
        memory_service_uri="memory://",
        web=True,
        bind_host=HOST,
        port=port,
    )

    @app.middleware("http")
    async def complete_saved_case(request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = await call_next(request)
        is_saving = request.url.path.endswith(("/add_session", "/add-session"))
        if is_saving and response.status_code == 200:
            add_caller_state(session, agent_directory, request.path_params["eval_set_id"])
        return response

    query = urlencode(
        {"app": agent_directory.name, "userId": session.user_id, "session": session.id}
    )
    print(f"{WARNING}\nOpen http://{HOST}:{port}/dev-ui/?{query}", flush=True)
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: sys.exit())
    with delete_new_eval_results(agent_directory):
        uvicorn.run(app, host=HOST, port=port, log_level="warning")


async def register_services(session: SessionSnapshot, app_name: str) -> None:
    """Register in-memory services that hold the session and its files."""
    sessions, artifacts = InMemorySessionService(), InMemoryArtifactService()
    identifiers: Any = {"app_name": app_name, "user_id": session.user_id, "session_id": session.id}
    await sessions.create_session(**identifiers, state=session.state)
    # Appending the events would apply each one's `state_delta` again.
    sessions.sessions[app_name][session.user_id][session.id].events = list(session.events)
    for file in session.files:
        await artifacts.save_artifact(
            **identifiers, filename=file.name, artifact=file.part, custom_metadata=file.metadata
        )
    get_service_registry().register_session_service(SCHEME, lambda uri, **_: sessions)
    get_service_registry().register_artifact_service(SCHEME, lambda uri, **_: artifacts)


def add_caller_state(session: SessionSnapshot, agent_directory: Path, eval_set_id: str) -> None:
    """Add the caller's state to the newest eval case, if it was saved from this session.

    ADK saves a case with no state, so a gold customer's turns would be replayed as anyone's.
    """
    manager = LocalEvalSetsManager(str(agent_directory.parent))
    eval_set = manager.get_eval_set(agent_directory.name, eval_set_id)
    assert eval_set  # ADK has just added the case to it.
    case = eval_set.eval_cases[-1]
    invocation_ids = {turn.invocation_id for turn in case.conversation or ()}
    if case.session_input and any(
        event.invocation_id in invocation_ids for event in session.events
    ):
        case.session_input.state |= get_caller_state(session)
        manager.update_eval_case(agent_directory.name, eval_set_id, case)


def get_caller_state(session: SessionSnapshot) -> dict[str, Any]:
    """Return the state that the agent never wrote, and the first turn's values for the rest."""
    agent_keys = {
        key for e in session.events if e.author != "user" for key in e.actions.state_delta
    }
    initial_state = next((e.actions.state_delta for e in session.events if e.author == "user"), {})
    return initial_state | {
        key: value for key, value in session.state.items() if key not in agent_keys
    }


@contextmanager
def delete_new_eval_results(agent_directory: Path) -> Iterator[None]:
    """On exit, delete the results of evals that were run in the UI. They hold whole sessions."""
    history_directory = agent_directory / ".adk" / "eval_history"
    existing_files = set(history_directory.glob("*"))
    try:
        yield
    finally:
        for file in set(history_directory.glob("*")) - existing_files:
            file.unlink()
