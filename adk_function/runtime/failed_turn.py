"""Closing a turn that did not finish, so that the next turn knows each call's outcome."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from google.adk.events import Event, EventActions
from google.genai import types

from adk_function.models.json_values import to_json_data
from adk_function.models.llm_response import has_stopped_early
from adk_function.runtime.confirmations import Confirmation
from adk_function.runtime.diagnosis import is_truncated
from adk_function.runtime.tool_tracker import ToolCall

RESPONSES_BY_STAGE = {
    "requested": {"error": "This call did not run: the turn failed first."},
    "started": {
        "error": "This call was interrupted, and its outcome is unknown. It may have taken effect. "
        "Do not repeat it without checking."
    },
    "ended": {"status": "This call finished, but its result was not kept. Do not repeat it."},
}


def close_failed_turn(
    events: list[Event],
    calls: dict[str | None, ToolCall],
    open_tasks: set[str],
    resumed: Sequence[Confirmation],
    *,
    is_running: bool,
) -> list[Event]:
    """Return a failed turn's events in a form that the next turn can safely follow.

    Errors and blocked output are removed, and each call gets a response: ADK would hide an
    unanswered call from the model, or run it again. That includes the `resumed` calls of the
    previous turn. A task stays open, since only its own agent can see what it has done.
    If the turn `is_running`, a call that has not started yet may still do so.
    """
    kept = [event for event in map(strip_model_error, events) if event]
    open_calls = {each.call.id: (each.call, each.event) for each in resumed if each.is_model_call}
    for event in kept:  # In order, because a model may use an id again.
        for result in event.get_function_responses():
            open_calls.pop(result.id, None)
        open_calls |= {call.id: (call, event) for call in event.get_function_calls()}
    for call, event in open_calls.values():
        if call.name not in open_tasks:
            progress = calls.get(call.id) or ToolCall("", EventActions(), is_nested=False)
            if is_running and progress.stage == "requested":
                progress = replace(progress, stage="started")
            response = describe_progress(progress, calls.values())
            kept.append(build_response_event(call, event, response, progress.actions.state_delta))
    return end_turn(kept)


def close_abandoned_calls(pending: list[Confirmation], response: Mapping[str, Any]) -> list[Event]:
    """Return the events that give each of the `pending` calls the final result `response`."""
    events = [
        build_response_event(c.call, c.event, response, {}) for c in pending if c.is_model_call
    ]
    return end_turn(events)


def end_turn(events: list[Event]) -> list[Event]:
    """Append an error event, or a resumable app would resume from a last function response."""
    ends = (
        Event(invocation_id=e.invocation_id, author=e.author, error_code="FAILED")
        for e in events[-1:]
    )
    return [*events, *ends]


def strip_model_error(event: Event) -> Event | None:
    """Return None for an error or blocked output, and only the text of a truncated answer."""
    if is_truncated(event) and event.content:
        text = [part for part in event.content.parts or () if part.text]
        return event.model_copy(update={"content": types.Content(role="model", parts=text)})
    return None if has_stopped_early(event) else event


def describe_progress(call: ToolCall, all_calls: Iterable[ToolCall]) -> dict[str, Any]:
    """Return the result of `call` if it has one, and otherwise tell the model how far it got."""
    if call.result is not None:
        with suppress(ValueError, RecursionError):
            result = to_json_data(call.result, for_model=True)
            return result if isinstance(result, dict) else {"result": result}
    response: dict[str, Any] = dict(RESPONSES_BY_STAGE[call.stage])
    nested_names = [each.name for each in all_calls if each.is_nested and each.stage == "ended"]
    if call.stage == "started" and nested_names:
        response["tools_that_finished"] = nested_names
    return response


def build_response_event(
    call: types.FunctionCall, event: Event, response: Mapping[str, Any], state_delta: dict[str, Any]
) -> Event:
    """Build the event that answers `call`, with the author and the branch of `event`."""
    part = types.FunctionResponse(id=call.id, name=call.name, response=dict(response))
    return Event(
        invocation_id=event.invocation_id,
        author=event.author,
        branch=event.branch,
        isolation_scope=event.isolation_scope,
        node_info=event.node_info,
        content=types.Content(role="user", parts=[types.Part(function_response=part)]),
        actions=EventActions(state_delta=state_delta),
    )
