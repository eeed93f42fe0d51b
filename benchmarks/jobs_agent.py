"""The agent for background jobs. It records each stage in a file, and can be suspended at one."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

from google.adk.agents import LlmAgent

from adk_function import Delivery, Failure, Reply

RECORD_DIRECTORY = Path(os.environ["BENCH_RECORD_DIRECTORY"])


async def record_stage(stage: str, marker: str, detail: str = "") -> None:
    """Record `stage`. If it has a breakpoint file, rename the file and wait to be killed."""
    with (RECORD_DIRECTORY / "stages").open("a") as file:
        file.write(f"{json.dumps([marker, stage, detail])}\n")
    if (breakpoint_file := RECORD_DIRECTORY / f"{marker} {stage}").exists():
        breakpoint_file.rename(RECORD_DIRECTORY / f"{marker} suspended in {os.getpid()}")
        await asyncio.Future()


async def map_event(headers: Any, body: bytes) -> Delivery:
    event = json.loads(body)
    await record_stage("mapping", event["key"])
    return Delivery(**event, user_id=event["key"], background=True)


async def record_run(callback_context: Any) -> None:
    await record_stage("run", callback_context.user_id)


async def look_up_order(order_id: str) -> dict[str, Any]:
    """Get an order's status."""
    await record_stage("tool", order_id)
    return {"order_id": order_id, "status": "shipped"}


async def record_answer(callback_context: Any) -> None:
    await record_stage("answer", callback_context.user_id)


async def on_reply(delivery: Delivery, outcome: Reply | Failure) -> None:
    await record_stage("on_reply", delivery.key)
    await record_stage(
        "posted", delivery.key, outcome.text if isinstance(outcome, Reply) else outcome.code
    )


root_agent = LlmAgent(
    name="support",
    model="gemini-3.8-flash",
    instruction="Help with orders.",
    tools=[look_up_order],
    before_agent_callback=record_run,
    after_agent_callback=record_answer,
)
