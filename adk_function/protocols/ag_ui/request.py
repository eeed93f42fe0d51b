"""The body of an AG-UI request."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from adk_function.models.approvals import ApprovalDecision
from adk_function.models.messages import Part
from adk_function.models.validation import (
    LenientPayload,
    build_validation_error,
    list_child_objects,
    translate_validation_errors,
)
from adk_function.protocols.shared.messages import (
    CallerFields,
    ChatTurn,
    ForeignPart,
    build_inline_part,
    build_url_part,
    check_raw_messages,
)
from adk_function.protocols.shared.threads import is_own_item_id


class AgUiSource(LenientPayload):
    """An attachment's inline data or URL."""

    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class AgUiPart(ForeignPart):
    """Text or an attachment."""

    text: str | None = None
    source: AgUiSource | None = None
    metadata: Any = None

    def to_part(self, prefixes: list[str]) -> Part:
        """Convert to our type. Front ends put a file's name in `metadata`."""
        if self.text is not None:
            return Part(text=self.text)
        if not self.source:
            raise build_validation_error("Send text, or an attachment with a source.")
        name = self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        if self.source.type == "url":
            return build_url_part(self.source.value, prefixes, self.source.mime_type, name)
        return build_inline_part(self.source.value, self.source.mime_type, name)


class AgUiMessage(ChatTurn[AgUiPart]):
    """One message of the thread."""

    id: str = ""
    role: Literal["system", "developer", "user", "assistant"]
    encrypted_value: str | None = Field(None, repr=False)


class AgUiContext(LenientPayload):
    """One item of context from the front end."""

    description: str
    value: str


class AgUiDecision(LenientPayload):
    """The payload with which the client resolves an interrupt."""

    approved: bool
    payload: Any = None


class AgUiResumeEntry(LenientPayload):
    """The client's answer to one interrupt."""

    interrupt_id: str = Field(max_length=256)
    status: Literal["resolved", "cancelled"]
    payload: AgUiDecision | None = None

    @model_validator(mode="after")
    def _require_payload(self) -> Self:
        if self.status == "resolved" and not self.payload:
            raise build_validation_error('Send the payload {"approved": true}, or false.')
        return self

    def to_decision(self) -> ApprovalDecision:
        """Convert to our type. A cancelled interrupt is a denial."""
        if self.status == "resolved" and self.payload:
            return ApprovalDecision(id=self.interrupt_id, **vars(self.payload))
        return ApprovalDecision(id=self.interrupt_id, approved=False)


class AgUiInput(LenientPayload):
    """A request for a run. Front-end `tools` are accepted and unused."""

    thread_id: str = Field(max_length=256)
    run_id: str = Field(max_length=256)
    messages: list[AgUiMessage] = Field(fail_fast=True)
    state: dict[str, Any] = Field(default_factory=dict)
    context: list[AgUiContext] = Field(default_factory=list, fail_fast=True)
    # It has one alias, or a browser could bypass a back end that overwrites only the other.
    forwarded_props: CallerFields = Field(default_factory=CallerFields, alias="forwardedProps")
    resume: list[AgUiResumeEntry] = Field(default_factory=list, fail_fast=True)

    def list_decisions(self) -> list[ApprovalDecision]:
        """Convert `resume`. Before a new message, a client must cancel every interrupt in it."""
        has_new_message = any(message.role == "user" for message in self.messages[-1:])
        if has_new_message and all(entry.status == "cancelled" for entry in self.resume):
            return []
        return [entry.to_decision() for entry in self.resume]


def parse_ag_ui_input(data: Any) -> AgUiInput:
    """Validate parsed JSON. The client's copies of what we only showed it are ignored."""
    for message in list_child_objects("messages", data):
        calls = list_child_objects("toolCalls", message)
        if calls and all(is_own_item_id(call.get("id")) for call in calls):
            del message["toolCalls"]
        is_own_result = message.get("role") == "tool" and is_own_item_id(message.get("toolCallId"))
        if is_own_result or message.get("role") in ("activity", "reasoning"):
            message.update(role="system", content="")
    check_raw_messages(data)
    with translate_validation_errors():
        return AgUiInput.model_validate(data)
