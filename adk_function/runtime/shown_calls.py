"""What a stream may show of a tool call."""

from collections.abc import Sequence
from typing import Any

from google.adk.events import Event

ADK_EXCEPTION_PREFIXES = (
    "Error running sub-agent: ",
    "Error validating input: ",
    "MCP tool execution failed: ",
    "Unexpected error during MCP tool execution: ",
    "Execution failed: ",
    "Invoking `",
)
"""ADK's own tools catch some exceptions, and return their text after one of these prefixes."""


def find_call_arguments(events: Sequence[Event], call_id: str | None) -> dict[str, Any] | None:
    """Return the arguments that the session has for the call `call_id`, or None if it has none.

    The tool's own arguments may include a credential that a callback added. A Workflow's tool node
    has no call in the session.
    """
    calls = (call for event in reversed(events) for call in event.get_function_calls())
    return next((call.args or {} for call in calls if call.id == call_id), None)


def is_caught_exception(result: Any) -> bool:
    """Whether a tool's `result` reports an exception that ADK or an MCP server caught."""
    match result:
        case {"isError": True, "content": _}:
            return True
        case {"error": str(text)} | str(text):
            return text.startswith(ADK_EXCEPTION_PREFIXES)
    return False
