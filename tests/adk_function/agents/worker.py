"""An agent for tests that run the real server. Its tools record their calls in files."""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path

from google.adk.agents import Context, LlmAgent
from google.adk.tools import FunctionTool, preload_memory
from google.genai import types
from pydantic import BaseModel, Field

from adk_function import idempotency_key, safe_to_repeat
from adk_function.patches.gemini.retries import HTTP_RETRIES
from adk_function.server import response_writer

from .deadlines import expire_deadlines

logger = logging.getLogger(__name__)
HTTP_RETRIES.initial_delay = HTTP_RETRIES.jitter = 0.001
if interval := os.getenv("TEST_KEEP_ALIVE_SECONDS"):
    response_writer.KEEP_ALIVE_SECONDS = float(interval)


class RequestState(BaseModel):
    note: str | None = None
    count: int = 0
    token: str | None = Field(None, alias="temp:token")


def append_line(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")


def refund(path: str, gate: str = "", expire_deadline: bool = False) -> dict:
    """Appends the idempotency key to `path`, then blocks until the file `gate` exists."""
    append_line(path, idempotency_key("refund"))
    if expire_deadline:
        expire_deadlines()
    while gate and not Path(gate).exists():
        time.sleep(0.02)
    return {"refunded": True}


@safe_to_repeat
async def wait_for_file(path: str, gate: str, expire_deadline: bool = False) -> dict:
    append_line(path, "started")
    if expire_deadline:
        expire_deadlines()
    try:
        while not Path(gate).exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        append_line(path, "cancelled")
        raise
    return {"waited": True}


@safe_to_repeat
def write_log(text: str) -> dict:
    logger.info("%s", text)
    return {"thread": threading.current_thread().name}


def raise_validation_error(text: str) -> dict:
    RequestState.model_construct(count=text).model_dump()  # pydantic warns, and quotes the value.
    return {"number": RequestState(count=text).count}


@safe_to_repeat
async def inspect_process() -> dict:
    return {"tasks": len(asyncio.all_tasks()), "modules": sorted(sys.modules)}


async def save_file(name: str, text: str, tool_context: Context) -> dict:
    part = types.Part.from_bytes(data=text.encode(), mime_type="text/plain")
    return {"version": await tool_context.save_artifact(name, part)}


async def load_file(name: str, tool_context: Context) -> dict:
    part = await tool_context.load_artifact(name)
    text = part and part.inline_data.data.decode()
    return {"text": text, "names": await tool_context.list_artifacts()}


def wire_funds(path: str, tool_context: Context) -> dict:
    append_line(path, "wired")
    tool_context.state.update({"user:wired": 1, "app:wired": 2, "temp:wired": 3})
    return {"wired": True}


@safe_to_repeat
def trigger_error(how: str, text: str) -> dict:
    if how == "log":
        logger.info("Paid", text)
    elif how == "thread":
        (thread := threading.Thread(target=int, args=[text])).start()
        thread.join()
    else:
        raise {"exit": SystemExit, "stop": StopIteration, "cancel": asyncio.CancelledError}[how](
            text
        )
    return {"done": True}


@safe_to_repeat
async def spawn_failing_task(how: str, text: str) -> dict:
    async def raise_error():
        raise {"exit": SystemExit, "raise": ValueError}[how](text)

    await asyncio.wait([asyncio.create_task(raise_error())])
    await asyncio.sleep(0)
    gc.collect()
    return {"done": True}


def book_flight(tool_context: Context) -> dict:
    tool_context.state["count"] += 1
    return {"code": "K7Q"}


def kill_process_at(stage, path):
    """Send SIGKILL to this process, once, if the file `path`.`stage` exists."""
    if (marker := Path(f"{path}.{stage}")).exists():
        marker.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def pay(path: str) -> dict:
    kill_process_at("recorded", path)
    append_line(path, "paid")
    kill_process_at("running", path)
    return {"receipt": "R42"}


def kill_before_tool(tool, args, tool_context):
    kill_process_at("claimed", args.get("path"))


def kill_after_tool(tool, args, tool_context, tool_response):
    kill_process_at("finished", args.get("path"))


tools = [
    refund,
    wait_for_file,
    write_log,
    raise_validation_error,
    inspect_process,
    save_file,
    load_file,
    trigger_error,
    spawn_failing_task,
    book_flight,
]
tools += [FunctionTool(wire_funds, require_confirmation=True)]
tools += [preload_memory] if os.getenv("AGENT_MEMORY_URI") else []


async def save_turn(callback_context: Context):
    session, turn = callback_context.session, callback_context.invocation_id
    await callback_context.add_events_to_memory(
        events=[event for event in session.events if event.invocation_id == turn]
    )


root_agent = LlmAgent(
    name="worker",
    model="gemini-3.5-flash",
    tools=tools,
    after_agent_callback=save_turn if os.getenv("AGENT_MEMORY_URI") else None,
)
if os.getenv("AGENT_APPROVALS"):
    root_agent.tools.append(FunctionTool(pay, require_confirmation=True))
    root_agent.before_tool_callback = kill_before_tool
    root_agent.after_tool_callback = kill_after_tool
