"""A Slack bot. Import `map_event` and `on_reply` in `agent.py`: see docs/slack.md."""

from adk_function.errors import require_extra

with require_extra("slack"):
    from adk_function.slack.events import map_event
    from adk_function.slack.replies import on_reply

__all__ = ["map_event", "on_reply"]
