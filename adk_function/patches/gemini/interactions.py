"""Report an Interactions stream that ends incomplete as ADK reports an unstreamed interaction.

ADK ignores the status of a stream's last event, and gives its response the finish reason STOP.
"""

from collections.abc import AsyncGenerator
from typing import Any

from google.adk.models.llm_response import LlmResponse

from adk_function.models.stats import RunStats

COMPLETE_STATUSES = {"completed", "requires_action"}


async def create_interaction(stats: RunStats, interactions: Any, **request: Any) -> Any:
    """Call `interactions.create`, and record in `stats` if its stream ends incomplete."""
    response = await interactions.create(**request)

    async def iter_events() -> AsyncGenerator[Any]:
        async with response:
            async for event in response:
                is_last = getattr(event, "event_type", None) == "interaction.completed"
                if is_last and event.interaction.status not in COMPLETE_STATUSES:
                    stats.incomplete_interactions.add(event.interaction.id)
                yield event

    return iter_events() if request.get("stream") else response


def mark_if_incomplete(stats: RunStats, response: LlmResponse) -> None:
    """Remove the finish reason of `response` if its interaction ended incomplete."""
    if response.interaction_id in stats.incomplete_interactions:
        response.finish_reason, response.turn_complete = None, False
