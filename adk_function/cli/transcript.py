"""A conversation as text that is safe to print in a terminal."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from google.adk.events import Event
from google.genai import types

from adk_function.cli.terminal import escape_line
from adk_function.models.session import SessionSnapshot
from adk_function.runtime.confirmations import find_pending_confirmations


def format_transcript(session: SessionSnapshot) -> str:
    """Format the turns, pending approvals, state and files, with control characters escaped."""
    return "\n".join(map(escape_line, iter_session_lines(session)))


def iter_session_lines(session: SessionSnapshot) -> Iterator[str]:
    """Yield the transcript's lines, unescaped."""
    yield f"Session {session.id} of the user {session.user_id}"
    for _, turn in groupby(session.events, lambda event: event.invocation_id):
        events = list(turn)
        yield ""
        yield f"--- {datetime.fromtimestamp(events[0].timestamp, UTC):%Y-%m-%d %H:%M:%S} UTC"
        for author, author_events in groupby(events, lambda event: event.author):
            lines = [f"  {line}" for event in author_events for line in iter_event_lines(event)]
            if lines:
                yield from (author, *lines)
    if pending := find_pending_confirmations(session.events):
        yield from ("", "--- Pending approvals")
    for approval in (confirmation.to_pending_approval() for confirmation in pending):
        yield f"{approval.id} {approval.tool} {format_json(approval.arguments)}"
    yield from ("", "--- State")
    yield from (f"{key} = {format_json(value)}" for key, value in session.state.items())
    if session.files:
        yield from ("", "--- Files")
    versions: Counter[str] = Counter()
    for file in session.files:
        yield f"{file.name}, version {versions[file.name]}"
        yield from (f"  {line}" for line in iter_part_lines(file.part))
        versions[file.name] += 1


def iter_event_lines(event: Event) -> Iterator[str]:
    """Yield the lines for an event's content and actions."""
    actions = event.actions
    if actions.compaction:
        yield "summary of earlier turns"
    content = actions.compaction.compacted_content if actions.compaction else event.content
    for part in (content and content.parts) or ():
        yield from iter_part_lines(part)
    if event.output is not None:
        yield f"output {format_json(event.output)}"
    yield from (f"state {key} = {format_json(value)}" for key, value in actions.state_delta.items())
    yield from (f"saved {name}, version {n}" for name, n in actions.artifact_delta.items())
    if actions.transfer_to_agent:
        yield f"transfer to {actions.transfer_to_agent}"
    if event.error_code or event.error_message:
        yield " ".join(filter(None, ["error", event.error_code, event.error_message]))


def iter_part_lines(part: types.Part) -> Iterator[str]:
    """Yield the lines for `part`. Text gets a prefix, so that it cannot imitate a tool call."""
    if part.text is not None:
        prefix = "thought |" if part.thought else "|"
        yield from (f"{prefix} {line}" for line in re.split(r"\r?\n", part.text))
    elif call := part.function_call:
        yield f"call {call.name} {format_json(call.args or {})}"
    elif result := part.function_response:
        yield f"result {result.name} {format_json(result.response)}"
    elif blob := part.inline_data:
        details = [blob.display_name, blob.mime_type, f"{len(blob.data or b'')} bytes"]
        yield f"file {', '.join(filter(None, details))}"
    elif link := part.file_data:
        yield f"file {link.file_uri}"
    elif part == types.Part():
        yield "not in the conversation token"
    else:
        yield part.model_dump_json(exclude_none=True, exclude={"thought_signature"})


def format_json(value: Any) -> str:
    """Serialize `value` on one line."""
    return json.dumps(value, ensure_ascii=False, default=str)
