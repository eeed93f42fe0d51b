"""ADK's tool confirmations: finding the pending ones, and answering them for the caller."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from google.adk.events import Event
from google.genai import types

from adk_function.errors import build_field_error, build_invalid_request_error
from adk_function.hashing import compute_digest
from adk_function.models.approvals import ApprovalDecision, PendingApproval
from adk_function.models.json_values import to_json_data

CONFIRMATION_CALL_NAME = "adk_request_confirmation"
NODE_CONFIRMATION_PREFIX = "wf_tool_confirmation:"
"""A Workflow's tool node asks with `adk_request_input`, whose id is this and the node's path."""
DEFAULT_HINT_SUFFIX = (
    " by responding with a FunctionResponse with an expected ToolConfirmation payload."
)
"""The end of ADK's default hint. It describes a message that the function's callers cannot send."""
MAX_PENDING_SECONDS = 24 * 3600
"""Well inside the lifetime of the idempotency record that prevents a second decision."""
ABANDONED_RESPONSE = frozendict(
    error="This call did not run: the user sent a new message instead of approving it."
)
DECIDED_ELSEWHERE_RESPONSE = frozendict(
    error="Another request decided on this call, and its outcome is unknown here. It may have "
    "taken effect. Do not repeat it without checking."
)


class Confirmation(NamedTuple):
    """ADK's request to confirm one tool call."""

    event: Event
    request: types.FunctionCall
    """The call with which ADK asks."""
    call: types.FunctionCall
    """The call of the agent's tool. For a tool node, its id is the node's path."""
    hint: str

    @property
    def approval_id(self) -> str:
        """The id that the caller sees. It has the form of a tool call's id in stream events.

        It includes the event's id, because a tool node asks with the same call id in every turn.
        """
        return f"call_{compute_digest(self.event.id, self.request.id)[:32]}"

    @property
    def is_model_call(self) -> bool:
        """Whether the session has `call`, which then needs a response. A tool node's has none."""
        return self.request.name == CONFIRMATION_CALL_NAME

    def to_pending_approval(self) -> PendingApproval:
        """Describe the confirmation for the caller."""
        hint = self.hint.replace(DEFAULT_HINT_SUFFIX, ".")
        fields = {"tool": self.call.name, "arguments": self.call.args or {}, "hint": hint}
        return PendingApproval(id=self.approval_id, **to_json_data(fields))


def is_confirmation_request(event: Event) -> bool:
    """Whether `event` pauses the run, and only for tool confirmations."""
    request_ids = {confirmation.request.id for confirmation in iter_confirmations(event)}
    return bool(request_ids) and request_ids == event.long_running_tool_ids


def find_pending_confirmations(events: Sequence[Event]) -> list[Confirmation]:
    """List the unanswered confirmation requests that follow the user's last message."""
    pending: list[Confirmation] = []
    answered_ids: set[str | None] = set()
    for event in reversed(events):
        if event.author == "user" and event.content:
            break
        answered_ids.update(response.id for response in event.get_function_responses())
        pending[:0] = [c for c in iter_confirmations(event) if c.request.id not in answered_ids]
    return pending


def iter_confirmations(event: Event) -> Iterator[Confirmation]:
    """Yield the confirmations with which `event` pauses the run."""
    for request in event.get_function_calls():
        if not (request.id and request.args and request.id in (event.long_running_tool_ids or ())):
            continue
        arguments = request.args
        if request.name == CONFIRMATION_CALL_NAME:
            call = types.FunctionCall.model_validate(arguments["originalFunctionCall"])
            yield Confirmation(event, request, call, arguments["toolConfirmation"].get("hint", ""))
        elif request.id.startswith(NODE_CONFIRMATION_PREFIX):
            path, tool = request.id.removeprefix(NODE_CONFIRMATION_PREFIX), arguments["payload"]
            call = types.FunctionCall(id=path, name=tool["tool_name"], args=tool["args"])
            yield Confirmation(event, request, call, arguments["message"])


def build_decision_message(
    pending: list[Confirmation], decisions: Sequence[ApprovalDecision]
) -> types.Content:
    """Build the user message with which ADK resumes.

    Raises `invalid_request` unless there is one decision for each of the `pending` confirmations.
    """
    by_id = {decision.id: decision for decision in decisions}
    expected_ids = sorted(confirmation.approval_id for confirmation in pending)
    detail = None
    if not pending:
        detail = "This conversation has no pending approval. Send a new message."
    elif sorted(decision.id for decision in decisions) != expected_ids:
        detail = f"Send exactly one decision for each pending approval: {', '.join(expected_ids)}."
    elif time.time() - pending[0].event.timestamp > MAX_PENDING_SECONDS:
        detail = "The approval has expired, because it is over 24 hours old. Send a new message."
    if detail:
        raise build_invalid_request_error(build_field_error(["approvals"], detail))
    parts = []
    for confirmation in pending:
        decision = by_id[confirmation.approval_id]
        response = types.FunctionResponse(
            id=confirmation.request.id,
            name=confirmation.request.name,
            response={"confirmed": decision.approved}
            | ({} if decision.payload is None else {"payload": decision.payload}),
        )
        parts.append(types.Part(function_response=response))
    return types.Content(role="user", parts=parts)
