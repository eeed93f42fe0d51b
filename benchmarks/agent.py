"""The agent that every target serves. It does not import `adk_function`.

`BENCH_VARIANT` selects a variant, and `BENCH_SIZE` is its number of bytes, steps or tokens.
"""

import os
import time
from collections.abc import AsyncGenerator
from typing import Any

from google.adk.agents import BaseAgent, Context, InvocationContext, LlmAgent, LoopAgent
from google.adk.apps.app import App, EventsCompactionConfig
from google.adk.events import Event
from google.genai import types
from pydantic import BaseModel

MODEL = "gemini-3.8-flash"
VARIANT = os.getenv("BENCH_VARIANT")
SIZE = int(os.getenv("BENCH_SIZE", 0))


class RequestState(BaseModel):
    marker: str = ""
    seen: str = ""


def look_up_order(order_id: str, tool_context: Context) -> dict[str, Any]:
    """Get an order's status."""
    tool_context.state["seen"] = tool_context.state.get("marker", "")
    if VARIANT == "blocking":
        time.sleep(0.2)
    if log_path := os.getenv("BENCH_TOOL_LOG"):
        with open(log_path, "a") as file:
            file.write(f"{order_id}\n")
    result = {"order_id": order_id, "status": "shipped"}
    if VARIANT == "large_result":
        return result | {"scans": [{"note": "Scanned".ljust(86)}] * (SIZE // 100)}
    return result


async def save_file(tool_context: Context, **_: Any) -> None:
    part = types.Part.from_bytes(data=b"a" * SIZE, mime_type="application/pdf")
    await tool_context.save_artifact("order.pdf", part)


def create_step(name: str) -> Any:
    def return_input(node_input: str) -> str:
        return node_input

    return_input.__name__ = name
    return return_input


def create_tool(name: str) -> Any:
    def tool(order_id: str, reason: str = "", amount: float = 0) -> dict[str, Any]:
        """Change an order, for the reason that the customer gave."""
        return {"order_id": order_id, "reason": reason, "amount": amount}

    tool.__name__ = name
    return tool


class DraftAgent(BaseAgent):
    """Yields a kilobyte of text without calling a model."""

    async def _run_async_impl(self, ctx: InvocationContext) -> AsyncGenerator[Event]:
        content = types.ModelContent(f"Draft by {self.name}. " + "Some more. " * 90)
        yield Event(author=self.name, invocation_id=ctx.invocation_id, content=content)


support = LlmAgent(
    name="support",
    model=MODEL,
    instruction="Help with orders. {marker?}",
    tools=[look_up_order, create_tool("cancel_order"), create_tool("refund_order")],
)
root_agent: Any = support
options: dict[str, Any] = {}

# Imports that only one variant needs stay inside it, so that they do not slow other cold starts.
match VARIANT:
    case "file":
        support.after_tool_callback = save_file  # type: ignore[assignment]
    case "loop":
        draft_agents = [DraftAgent(name=f"step{n}") for n in range(SIZE)]
        root_agent = LoopAgent(name="loop", sub_agents=[*draft_agents, support], max_iterations=1)
    case "workflow":
        from google.adk.workflow import Workflow

        edges: Any = [("START", *(create_step(f"step{n}") for n in range(SIZE)), support)]
        root_agent = Workflow(name="flow", edges=edges)
    case "litellm":
        from google.adk.models.lite_llm import LiteLlm

        url = os.environ["GOOGLE_GEMINI_BASE_URL"]
        support.model = LiteLlm("openai/any", api_base=url, api_key="key")
    case "memory":
        from google.adk.tools.preload_memory_tool import preload_memory_tool

        support.tools.append(preload_memory_tool)
    case "logging":
        from google.adk.plugins.logging_plugin import LoggingPlugin

        options["plugins"] = [LoggingPlugin()]
    case "compaction":
        compaction = EventsCompactionConfig(token_threshold=SIZE, event_retention_size=4)
        options["events_compaction_config"] = compaction
    case "approval":
        from google.adk.tools.function_tool import FunctionTool

        support.tools[-1] = FunctionTool(create_tool("refund_order"), require_confirmation=True)

if options:
    app = App(name="agent", root_agent=root_agent, **options)
