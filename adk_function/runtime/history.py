"""Convert the caller's history to the events that a stored session would contain.

The function assigns each event's author, and a turn contains only text and files. A forged turn
therefore cannot approve a tool call or select an agent.
"""

from hashlib import sha256

from google.adk.agents import InvocationContext, LlmAgent
from google.adk.events import Event
from google.adk.plugins import BasePlugin
from google.adk.workflow import BaseNode

from adk_function.hashing import compute_digest
from adk_function.inspection.streaming import find_hook_owner, is_adk_observer
from adk_function.inspection.tree import iter_terminal_paths
from adk_function.models.messages import ContextTurn, Turn


def find_answering_agent(root: BaseNode) -> str:
    """Return the name of the agent that authors model turns: the root or its last step."""
    terminal_path = next(
        (path for path in iter_terminal_paths(root) if isinstance(path[-1], LlmAgent)), (root,)
    )
    return next((node for node in terminal_path if isinstance(node, LlmAgent)), root).name


class EventIdGenerator:
    """Gives a message the same id in every request, so that a memory store can deduplicate it."""

    def __init__(self, *seed_values: str) -> None:
        self.last_user_event_id = compute_digest(*seed_values)

    def generate_id(self, role: str, text: str) -> str:
        """Generate the next message's id from `role`, `text` and all earlier user messages."""
        event_id = sha256(
            f"{self.last_user_event_id}{role}:{text}".encode(errors="replace")
        ).hexdigest()[:32]
        if role == "user":
            self.last_user_event_id = event_id
        return event_id


def to_events(history: list[Turn], author: str, ids: EventIdGenerator) -> list[Event]:
    """Convert each non-blank turn of `history` to an event. Model turns are attributed to `author`.

    Each user turn starts an invocation. A `ContextTurn` belongs to no invocation, so compaction
    does not count it as a turn.
    """
    return [
        Event(author="user", content=turn.to_genai())
        if isinstance(turn, ContextTurn)
        else Event(
            id=ids.generate_id(turn.role, turn.text),
            invocation_id=f"e-{ids.last_user_event_id}",
            author="user" if turn.role == "user" else author,
            content=turn.to_genai(),
        )
        for turn in history
        if not turn.is_blank
    ]


async def apply_user_message_plugins(
    history: list[Event], plugins: list[BasePlugin], context: InvocationContext
) -> None:
    """Apply each plugin's `on_user_message_callback` to the user turns of `history`, in place.

    A stored session would contain the modified turns, but the caller sends the originals.
    """
    modifying_plugins = [
        plugin
        for plugin in plugins
        if (owner := find_hook_owner(plugin, "on_user_message_callback"))
        and not is_adk_observer(owner)
    ]
    for event in history if modifying_plugins else ():
        if event.author != "user" or not event.content:
            continue
        # State that a plugin writes for an earlier turn must not affect the new turn.
        session = context.session.model_copy(update={"state": {**context.session.state}})
        overrides = {
            "session": session,
            "user_content": event.content,
            "invocation_id": event.invocation_id,
        }
        for plugin in modifying_plugins:
            replacement = await plugin.on_user_message_callback(
                invocation_context=context.model_copy(update=overrides), user_message=event.content
            )
            if replacement:
                event.content = replacement
                break
