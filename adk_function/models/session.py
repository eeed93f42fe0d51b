"""An ADK session as a conversation token holds it, and what a turn adds to it."""

from typing import Any, NamedTuple

from google.adk.events import Event
from google.genai import types
from pydantic import BaseModel


class SessionFile(BaseModel, defer_build=True):
    """One version of an artifact that is stored in the token. If evicted, its part is empty."""

    name: str
    part: types.Part
    metadata: dict[str, Any]


class SessionSnapshot(NamedTuple):
    """A session between two turns."""

    id: str
    user_id: str
    state: dict[str, Any]
    events: list[Event]
    files: list[SessionFile]
    rejected_parts: tuple[str, ...] = ()
    """The digests of the parts that the model has rejected."""


class SessionUpdate(NamedTuple):
    """The whole state after a turn, and the events and files that the turn added or deleted."""

    state: dict[str, Any]
    events: list[Event]
    files: list[SessionFile]
    deleted_files: list[str]
    rejected_parts: tuple[str, ...] = ()
