"""A session service that stores nothing."""

import copy
import uuid
from typing import Any

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse
lazy from google.adk.cli.service_registry import ServiceRegistry, get_service_registry

from adk_function.runtime.invocation import get_current_invocation


class NullSessionService(BaseSessionService):
    """Keeps no session. An invocation gets an empty one, or the one that its request brought.

    Events and state work as usual within the invocation, because `append_event` writes to the
    session object that the Runner holds.
    """

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        """Make a session, and keep no reference to it."""
        return Session(
            id=(session_id or "").strip() or str(uuid.uuid4()),
            app_name=app_name,
            user_id=user_id,
            state=copy.deepcopy(state or {}),
        )

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session:
        """Return the current request's session if it has this id, and otherwise an empty one."""
        if (invocation := get_current_invocation()) and invocation.session.has_identity(
            session_id, user_id
        ):
            return invocation.session.get_session(config or GetSessionConfig())
        return Session(id=session_id, app_name=app_name, user_id=user_id)

    async def append_event(self, session: Session, event: Event) -> Event:
        """Add an event to the given session object."""
        event = await super().append_event(session, event)
        invocation = None if event.partial else get_current_invocation()
        if invocation and invocation.session.has_identity(session.id, session.user_id):
            invocation.session.add_event(event)
        return event

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        """List no sessions."""
        return ListSessionsResponse()

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Do nothing."""

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        """Return no state."""
        return {}


def register_null_session_service(registry: ServiceRegistry | None = None) -> None:
    """Make `null://` a session service URI, in ADK's own registry unless another is given."""
    (registry or get_service_registry()).register_session_service(
        "null", lambda uri, **_: NullSessionService()
    )
