"""The JSON body of `POST /`, and the limits that every protocol's request shares."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from adk_function.errors import (
    ProblemError,
    build_continuation_error,
    build_field_error,
    build_invalid_request_error,
)
from adk_function.models.approvals import ApprovalDecision
from adk_function.models.messages import Message, Turn
from adk_function.models.run import NO_MESSAGE, ConversationInput, RunRequest
from adk_function.models.validation import (
    Payload,
    build_validation_error,
    get_field_aliases,
    list_child_objects,
    translate_validation_errors,
)

MAX_TURNS = 5_000
MAX_PARTS = 10_000
NEW_CONVERSATION = "new"

RESUME_FIELDS = get_field_aliases(
    "invocation_id", "function_call_event_id", "rewind_before_invocation_id"
)
RESUME_PARTS = get_field_aliases("function_call", "function_response")

UserId = Annotated[str, Field(min_length=1, max_length=128, pattern=r"^[^\x00-\x1f]*$")]


class AgentRequest(Payload):
    """A message for the agent, with all of its context."""

    new_message: Message
    conversation: str | None = Field(
        default=None, repr=False, description='"new", or the token from an earlier reply.'
    )
    history: list[Turn] = Field(
        default_factory=list, fail_fast=True, description="Earlier turns, oldest first."
    )
    state_delta: dict[str, Any] = Field(default_factory=dict)
    user_id: UserId | None = None
    session_id: str | None = Field(
        default=None,
        max_length=256,
        description="A label for logs. It needs `conversation` or `history`.",
    )
    app_name: str | None = Field(default=None, description="Unused: a function serves one agent.")
    streaming: bool = False

    @field_validator("new_message", mode="before", json_schema_input_type=str | Message)
    @classmethod
    def _accept_text(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"content": value}
        if not isinstance(value, dict | Message):
            raise build_validation_error("Send a string, or an object with parts.")
        return value

    def check_file_uris(self, prefixes: list[str]) -> None:
        """Raise `invalid_request` for a `file_data` URI that is not under one of `prefixes`."""
        for turn_index, turn in enumerate([*self.history, self.new_message]):
            for part_index, part in enumerate(turn.parts):
                if part.file_data:
                    path = ("new_message",) if turn is self.new_message else ("history", turn_index)
                    with translate_validation_errors(*path, "parts", part_index, "file_data"):
                        part.file_data.validate_uri(prefixes)

    def to_run_request(self, **fields: Any) -> RunRequest:
        """Convert to a `RunRequest`. `fields` are those that the body does not hold."""
        return RunRequest(
            message=self.new_message,
            history=tuple(self.history),
            state_delta=self.state_delta,
            user_id=self.user_id,
            session_id=self.session_id,
            streaming=self.streaming,
            conversation=parse_conversation(self.conversation),
            **fields,
        )


class DecisionRequest(AgentRequest, defer_build=True):
    """A message for the agent, or the decisions on a reply's pending approvals."""

    new_message: Message = Field(default_factory=lambda: NO_MESSAGE)
    approvals: list[ApprovalDecision] = Field(default_factory=list, fail_fast=True, max_length=1000)

    @model_validator(mode="after")
    def _require_message_or_approvals(self) -> Self:
        if bool(self.approvals) == (self.new_message is not NO_MESSAGE):
            raise build_validation_error("Send either new_message or approvals.")
        return self

    def to_run_request(self, **fields: Any) -> RunRequest:
        """Convert to a `RunRequest` that may pause for approvals."""
        approvals = tuple(self.approvals)
        return super().to_run_request(approvals=approvals, supports_approvals=True, **fields)


def parse_conversation(field: str | None) -> ConversationInput | None:
    """Convert a field that holds "new" or one snapshot token."""
    if field is None:
        return None
    return ConversationInput(tokens=() if field == NEW_CONVERSATION else (field,))


def parse_agent_request(data: Any, model: type[AgentRequest] = AgentRequest) -> AgentRequest:
    """Validate parsed JSON. Resume fields and item counts are checked before the other fields."""
    if isinstance(data, dict):
        reject_resume_fields(data)
        if model is AgentRequest and data.get("approvals") is not None:
            raise build_continuation_error("Without AGENT_APPROVALS=true, approvals")
        history = list_child_objects("history", data)
        messages = data.get("new_message"), data.get("newMessage"), *history
        parts = list_child_objects("parts", *messages)
        for part in parts:
            reject_resume_fields(part, RESUME_PARTS)
        has_context = data.get("history") is not None or data.get("conversation") is not None
        has_session_id = any(data.get(name) is not None for name in get_field_aliases("session_id"))
        if has_session_id and not has_context:
            raise ProblemError(
                "continuation_not_supported",
                'No session is stored under session_id. Send conversation ("new" on the first '
                "turn), or the earlier turns as history (an empty list on the first turn).",
            )
        check_item_counts(len(history), len(parts))
    with translate_validation_errors():
        request = model.model_validate(data)
    if request.history and request.conversation not in (None, NEW_CONVERSATION):
        detail = "The conversation token already holds the earlier turns."
        raise build_invalid_request_error(build_field_error(["history"], detail))
    return request


def reject_resume_fields(item: dict[str, Any], names: frozenset[str] = RESUME_FIELDS) -> None:
    """Raise `continuation_not_supported` if `item` has one of the fields in `names`."""
    for name in names.intersection(item):
        if item[name] is not None:
            raise build_continuation_error(name)


def check_item_counts(turn_count: int, part_count: int) -> None:
    """Raise `request_too_large` if a request has too many turns or parts."""
    if turn_count > MAX_TURNS or part_count > MAX_PARTS:
        detail = f"Send at most {MAX_TURNS} turns and {MAX_PARTS} parts."
        raise ProblemError("request_too_large", detail)
