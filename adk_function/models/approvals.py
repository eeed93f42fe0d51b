"""A tool call that waits for approval, and the caller's decision on it."""

from typing import Any

from pydantic import BaseModel, Field

from adk_function.models.validation import Payload


class PendingApproval(BaseModel):
    """A tool call that runs only if the caller approves it."""

    id: str
    tool: str
    arguments: dict[str, Any]
    hint: str


class ApprovalDecision(Payload):
    """The decision on one pending approval."""

    id: str = Field(max_length=256)
    approved: bool
    payload: Any = Field(default=None, description="What the tool reads as its confirmation's.")
