"""The oracle: a stock Runner with a stored session, as `adk web` has."""

from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from google.genai import types


async def run_stock_turns(root, messages, **options):
    """Return the response text of each turn."""
    return ["".join(turn) for turn in await collect_stock_messages(root, messages, **options)]


async def collect_stock_messages(root, messages, *, streaming=False, sessions=None):
    """Return the message texts of each turn."""
    runner = InMemoryRunner(
        app=root if isinstance(root, App) else App(name="agent", root_agent=root)
    )
    runner.session_service = sessions or runner.session_service
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="ann")
    return [
        await run_stock_turn(runner, session.id, message, streaming=streaming)
        for message in messages
    ]


async def run_stock_turn(runner, session_id, message, *, streaming):
    """Run one turn, and return its message texts."""
    events = runner.run_async(
        user_id="ann",
        session_id=session_id,
        new_message=types.UserContent(message),
        run_config=RunConfig(streaming_mode=StreamingMode.SSE if streaming else StreamingMode.NONE),
    )
    complete_events = [event async for event in events if not event.partial and event.content]
    texts = (
        "".join(p.text or "" for p in e.content.parts or () if not p.thought)
        for e in complete_events
    )
    return [text for text in texts if text.strip()]
