"""Evicting content from a payload until it fits, the least valuable first."""

import json
from collections.abc import Collection, Sequence
from itertools import pairwise

from google.adk.events import Event
from google.genai import types

from adk_function.conversation.payload import ConversationPayload
from adk_function.conversation.serialization import (
    Attachments,
    encode_json_line,
    list_attachment_ids,
    write_line,
)
from adk_function.models.reply import Eviction

EVICTED_TURNS_NOTE = "[Earlier turns were left out of the conversation to save space.]"
TURNS_KEY = "turns"
"""The key of evicted turns, in a mapping whose other keys are attachment ids."""


def evict_to_capacity(
    payload: ConversationPayload,
    capacity: int,
    earlier_events: Sequence[Event] = (),
    protected_ids: Collection[str] = (),
) -> dict[str, Eviction]:
    """Evict content until `payload` has at most `capacity` bytes, or nothing more can be evicted.

    `earlier_events` are the events with which `payload.events` begins, and whose turns may be
    evicted. The attachments in `protected_ids` stay. Returns the evictions by attachment id.
    """
    if payload.size <= capacity:
        return {}
    attachments, evictions = dict(payload.attachments), {}
    order = [key for key in rank_attachments(payload) if key not in protected_ids]
    newest_turn = len(encode_json_line(payload.state)) + sum(
        map(len, payload.events[len(earlier_events) :])
    )
    oversized = {key for key in order if newest_turn + len(attachments[key].data) > capacity}
    long_texts = {key for key in order if attachments[key].kind == "turns"} - oversized
    removed = remove_attachments(payload, capacity, [k for k in order if k not in long_texts])
    if eviction := evict_oldest_turns(payload, capacity, earlier_events):
        evictions[TURNS_KEY] = eviction
    removed += remove_attachments(payload, capacity, [k for k in order if k in long_texts])
    restore_attachments(payload, capacity, attachments, removed)
    evicted = (key for key in removed if key not in payload.attachments)
    return {key: attachments[key].to_eviction() for key in evicted} | evictions


def rank_attachments(payload: ConversationPayload) -> list[str]:
    """List the attachment ids in the order of eviction, the oldest first within each group.

    The groups are: old versions of saved files, files in messages, saved files, tool results, and
    long texts.
    """
    latest_versions = {json.loads(line)["name"]: line for line in payload.files}
    saved = set(list_attachment_ids(*latest_versions.values()))
    old_versions = set(list_attachment_ids(*payload.files)) - saved
    kind_ranks = {"file": 1, "tool_result": 3, "turns": 4}

    def get_rank(key: str) -> int:
        rank = kind_ranks[payload.attachments[key].kind]
        return 0 if key in old_versions else rank + (key in saved)

    return sorted(payload.attachments, key=get_rank)


def remove_attachments(payload: ConversationPayload, capacity: int, keys: list[str]) -> list[str]:
    """Remove attachments in the order of `keys` until `payload` fits. Return the removed keys."""
    removed, excess = [], payload.size - capacity
    for key in keys:
        if excess > 0 and (attachment := payload.attachments.pop(key, None)):
            removed.append(key)
            excess -= len(attachment.data)
    return removed


def restore_attachments(
    payload: ConversationPayload, capacity: int, attachments: Attachments, removed: list[str]
) -> None:
    """Put back each removed attachment that fits, since a later removal may have freed more."""
    kept = set(payload.attachments)
    used = set(list_attachment_ids(*payload.events, *payload.files))
    free_bytes = capacity - payload.size
    for key in reversed(removed):
        kind, name, data = attachments[key]
        size = len(data) + len(json.dumps([key, kind, name, len(data)]))  # With its header entry.
        if key in used and size <= free_bytes:
            kept.add(key)
            free_bytes -= size
    payload.attachments = {key: each for key, each in attachments.items() if key in kept}


def evict_oldest_turns(
    payload: ConversationPayload, capacity: int, earlier_events: Sequence[Event]
) -> Eviction | None:
    """Replace the oldest turns with a note, until `payload` fits."""
    size, lines = payload.size, payload.events
    if size <= capacity or not earlier_events:
        return None
    content = types.UserContent(EVICTED_TURNS_NOTE)
    note = Event(author="user", content=content, timestamp=earlier_events[0].timestamp)
    note_line = write_line(note, {})
    starts, kept = find_turn_boundaries(earlier_events)
    last_use = {key: i for i, line in enumerate(lines) for key in list_attachment_ids(line)}
    excess, end, turn_count = size + len(note_line) + 1 - capacity, 0, 0
    for start, end in pairwise(sorted({0, *starts, len(earlier_events)})):
        turn_count += earlier_events[start].content != note.content
        for index in (index for index in range(start, end) if index not in kept):
            keys = {key for key in list_attachment_ids(lines[index]) if last_use[key] == index}
            freed = filter(None, map(payload.attachments.get, keys))
            excess -= len(lines[index]) + 1 + sum(len(attachment.data) for attachment in freed)
        if excess <= 0:
            break
    payload.events = [note_line, *(line for i, line in enumerate(lines) if i >= end or i in kept)]
    payload.retain_attachments(payload.events)
    return Eviction(kind="turns", name=f"the oldest {turn_count}", bytes=size - payload.size)


def find_turn_boundaries(events: Sequence[Event]) -> tuple[set[int], set[int]]:
    """Return the indexes at which a turn starts, and those of the events that must be kept.

    The latest event of an agent is kept, because it tells ADK which agent is active. A task is one
    invocation of many turns. While it may be open, the events that led to it are kept too, or ADK
    would run them again.
    """
    latest = [i for i, event in enumerate(events) if event.content and event.author != "user"][-1:]
    task_id = next((events[i].invocation_id for i in latest if events[i].isolation_scope), None)
    starts = {
        index
        for index, (previous, event) in enumerate(pairwise(events), 1)
        if event.author == "user"
        and event.content
        and (event.invocation_id == task_id or event.invocation_id != previous.invocation_id)
    }
    before_task = (
        i for i, e in enumerate(events) if e.invocation_id == task_id and not e.isolation_scope
    )
    return starts, {*latest, *before_task}
