"""A minimal deployed function: a stock Runner, and Cloud Logging's handler."""

import logging

import functions_framework.aio
from google.adk.runners import InMemoryRunner
from google.cloud.logging_v2.handlers import StructuredLogHandler
from google.genai import types
from starlette.requests import Request

from agent.agent import root_agent

logging.basicConfig(handlers=[StructuredLogHandler()])  # type: ignore[no-untyped-call]
runner = InMemoryRunner(root_agent, app_name="agent")


@functions_framework.aio.http
async def handle(request: Request) -> dict[str, str]:
    message = types.UserContent((await request.json())["new_message"])
    session = await runner.session_service.create_session(app_name="agent", user_id="user")
    text = ""
    async for event in runner.run_async(user_id="user", session_id=session.id, new_message=message):
        if event.content and event.content.parts:
            text = event.content.parts[0].text or ""
    return {"text": text}
