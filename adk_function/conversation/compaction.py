"""Find the events that ADK's compaction has replaced and will not send to a model again."""

from bisect import bisect_left

from google.adk.events import Event


def find_compacted_events(events: list[Event], overlap: int) -> tuple[set[int], set[int]]:
    """Return the indices of removable events, and of events whose attachments are removable.

    `overlap` is the compaction's `overlap_size`.
    """
    summaries = sorted(
        (event for event in events if event.actions.compaction and not event.branch),
        key=get_end_timestamp,
    )
    if not summaries:
        return set(), set()
    replaced_indices = set()
    for index, event in enumerate(events):
        first_index = bisect_left(summaries, get_end_timestamp(event), key=get_end_timestamp)
        if any(
            is_covered_by_summary(summary, event)
            for summary in (*summaries[first_index : first_index + 2], summaries[-1])
        ):
            replaced_indices.add(index)
    turns = [(index, event) for index, event in enumerate(events) if not event.actions.compaction]
    required_ids = {event.invocation_id for index, event in turns if index not in replaced_indices}
    # The next summary reads the last few turns again.
    summarized_ids = [
        *dict.fromkeys(
            event.invocation_id for _, event in turns if event.invocation_id not in required_ids
        )
    ]
    required_ids.update(summarized_ids[max(len(summarized_ids) - overlap, 0) :])
    # ADK reads each agent's latest turn to find the active agent, the open task and the cache.
    latest_ids = {
        event.author: event.invocation_id
        for _, event in turns
        if event.content and event.author != "user"
    }
    task_ids = {event.invocation_id for _, event in turns if event.isolation_scope}
    metadata_only_ids = set(latest_ids.values()) - required_ids - task_ids
    required_ids.update(latest_ids.values())
    return (
        replaced_indices - {index for index, event in turns if event.invocation_id in required_ids},
        {index for index, event in turns if event.invocation_id in metadata_only_ids},
    )


def get_end_timestamp(event: Event) -> float:
    """Return the timestamp of `event` or, for a summary, of the last event that it covers."""
    return event.actions.compaction.end_timestamp if event.actions.compaction else event.timestamp


def is_covered_by_summary(summary: Event, event: Event) -> bool:
    """Return whether the time range of `summary` contains `event`, or all of an earlier summary."""
    summary_range, event_range = summary.actions.compaction, event.actions.compaction
    if not summary_range or summary.isolation_scope not in {None, event.isolation_scope}:
        return False
    if event_range:
        is_inside = (
            summary_range.start_timestamp
            <= event_range.start_timestamp
            <= event_range.end_timestamp
        )
        is_inside &= summary.isolation_scope == event.isolation_scope
        return is_inside and event_range.end_timestamp < summary_range.end_timestamp
    return summary_range.start_timestamp <= event.timestamp <= summary_range.end_timestamp
