"""Long-term memory, which only the agent writes to."""

from typing import Any

from google.adk.memory import BaseMemoryService, InMemoryMemoryService
from google.adk.sessions import Session

from adk_function.context import get_current_context


def build_delegate(method: str, *, is_write: bool = True) -> Any:
    """Build a method that delegates to `method` of the wrapped service.

    If `is_write` is true, a successful call sets `memory_saved` for the current request.
    """

    async def call_service(self: SaveTrackingMemory, *args: Any, **kwargs: Any) -> Any:
        result = await getattr(self.service, method)(*args, **kwargs)
        if is_write and (context := get_current_context()):
            context.stats.memory_saved = True
        return result

    return call_service


class SaveTrackingMemory(BaseMemoryService):
    """Wraps a memory service and records writes, for the reply's `memory_saved` field."""

    def __init__(self, service: BaseMemoryService) -> None:
        self.service = service

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("service"), name)

    add_events_to_memory = build_delegate("add_events_to_memory")
    add_memory = build_delegate("add_memory")
    search_memory = build_delegate("search_memory", is_write=False)
    delete_memory = build_delegate("delete_memory", is_write=False)

    async def add_session_to_memory(self, session: Session, *args: Any, **kwargs: Any) -> None:
        """Save `session`.

        `memory://` deduplicates only within a session, so it receives just the events.
        """
        if type(self.service) is InMemoryMemoryService:
            owner = {"app_name": session.app_name, "user_id": session.user_id}
            await self.add_events_to_memory(**owner, events=session.events)
        else:
            await build_delegate("add_session_to_memory")(self, session, *args, **kwargs)
