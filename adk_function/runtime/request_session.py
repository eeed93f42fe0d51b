"""The session that one request brings, and what its run adds to it."""

import copy

from google.adk.events import Event
from google.adk.sessions import Session
from google.adk.sessions.base_session_service import GetSessionConfig

from adk_function.context import RequestContext, generate_id
from adk_function.models.messages import get_text
from adk_function.models.run import RunRequest
from adk_function.models.session import SessionSnapshot, SessionUpdate
from adk_function.models.state import strip_temp_keys
from adk_function.runtime.artifacts import RequestArtifacts
from adk_function.runtime.history import EventIdGenerator, to_events
from adk_function.runtime.profile import AgentProfile
from adk_function.runtime.rejected_parts import RejectedParts


class RequestSession:
    """Acts as the session store for one run."""

    def __init__(
        self, profile: AgentProfile, request: RunRequest, snapshot: SessionSnapshot
    ) -> None:
        runner = profile.runner
        self.snapshot = snapshot
        """The session before this turn."""
        self.message = request.message
        last_event_id = (event.id for event in snapshot.events[-1:])
        self.event_ids = EventIdGenerator(runner.app_name, snapshot.user_id, *last_event_id)
        self.needs_stable_ids = bool(runner.memory_service) and not (
            request.session or request.delivery
        )
        """The turn's messages may come back as history, and be saved to memory again."""
        earlier_context = request.conversation.earlier_context if request.conversation else ()
        self.history_events = to_events(
            [*earlier_context, *request.history], profile.answering_agent, self.event_ids
        )
        self.new_events: list[Event] = []
        self.files = RequestArtifacts(runner.app_name, snapshot.user_id, snapshot.id)
        self.runner_session = Session(
            id=snapshot.id, app_name=runner.app_name, user_id=snapshot.user_id
        )
        """The object that the Runner modifies."""
        self.runner_session.state = copy.deepcopy(snapshot.state)
        self.runner_session.events = [*snapshot.events, *self.history_events]
        if request.approvals:  # ADK resumes only if no user event separates a pause and its answer.
            self.runner_session.events = [*self.history_events, *snapshot.events]
        self.has_runner_session_been_used = False
        self.rejected_parts = RejectedParts(request, snapshot.rejected_parts)

    def has_identity(self, session_id: str, user_id: str) -> bool:
        """Whether `session_id` and `user_id` identify this session."""
        return (session_id, user_id) == (self.snapshot.id, self.snapshot.user_id)

    def get_session(self, config: GetSessionConfig) -> Session:
        """Return `runner_session` to the first caller, the Runner, and a copy to others."""
        if not self.has_runner_session_been_used:
            self.has_runner_session_been_used = True
            return self.runner_session
        update = self.build_update(self.new_events)
        events = [
            event
            for event in (*self.snapshot.events, *update.events)
            if event.timestamp >= (config.after_timestamp or 0)
        ]
        if config.num_recent_events is not None:
            events = events[max(len(events) - config.num_recent_events, 0) :]
        return self.runner_session.model_copy(
            update=copy.deepcopy({"events": events, "state": update.state})
        )

    def add_event(self, event: Event) -> None:
        """Store an event. A message gets the id that it will have in the next request's history."""
        if self.needs_stable_ids and not event.get_function_calls():
            if not self.new_events and event.author == "user":
                event.id = self.event_ids.generate_id("user", self.message.text)
            elif text := get_text(event.content):
                event.id = self.event_ids.generate_id("model", text)
        self.new_events.append(event)

    def extend_previous_turn(self, events: list[Event]) -> None:
        """Insert `events` at the end of the previous turn. Call this before the Runner starts."""
        index = len(self.snapshot.events)
        self.runner_session.events[index:index] = events
        self.history_events[:0] = events

    def build_update(self, new_events: list[Event]) -> SessionUpdate:
        """Return what a store would keep of `new_events`. Only their deltas change state."""
        state = dict(self.snapshot.state)
        for event in new_events:
            state |= strip_temp_keys(event.actions.state_delta)
        # The caller's context has no invocation id, and applies only to its own request.
        history = [event for event in self.history_events if event.invocation_id]
        return SessionUpdate(
            state,
            [*history, *new_events],
            list(self.files.saved_files),
            list(self.files.deleted_names),
            tuple(self.rejected_parts.evictions),
        )


def create_empty_session(context: RequestContext, user_id: str | None) -> SessionSnapshot:
    """Create an empty session. Without a `user_id` it gets a unique, anonymous one."""
    return SessionSnapshot(context.request_id, user_id or f"anonymous-{generate_id()}", {}, [], [])
