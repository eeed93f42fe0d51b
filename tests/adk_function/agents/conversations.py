"""Agents written as ADK's docs teach, each with its model's script for three turns."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from google.adk import Agent, Context, Event, Workflow
from google.adk.agents import BaseAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.agents.context_cache_config import ContextCacheConfig
from google.adk.apps import App, ResumabilityConfig
from google.adk.apps.app import EventsCompactionConfig
from google.adk.code_executors import BuiltInCodeExecutor, UnsafeLocalCodeExecutor
from google.adk.planners import BuiltInPlanner, PlanReActPlanner
from google.adk.plugins import BasePlugin, LoggingPlugin
from google.adk.plugins.context_filter_plugin import ContextFilterPlugin
from google.adk.plugins.global_instruction_plugin import GlobalInstructionPlugin
from google.adk.skills import Frontmatter, Skill
from google.adk.tools import AgentTool, exit_loop, google_search, load_artifacts
from google.adk.tools.skill_toolset import SkillToolset
from google.genai import types
from pydantic import BaseModel

from tests.adk_function.support.gemini import ModelTurn, build_tool_call

TEXT_ANSWERS = ["one", "two", "three"]


@dataclass
class Case:
    build: Callable[[], Any]
    script: list | dict
    answers: list[str]


class Booking(BaseModel):
    day: str


def find_flights() -> dict:
    """Finds flights."""
    return {
        "codes": ["K7Q", "M2Z"],
        "seen": datetime(2030, 1, 2, tzinfo=UTC),
        "raw": b"\xfb\xff",
        "none": None,
    }


def add_item(item: str, tool_context: Context) -> dict:
    """Adds to the basket."""
    state = tool_context.state
    state["basket"] = [*state.get("basket", []), item]
    state.update({"user:last": item, "app:items": state.get("app:items", 0) + 1, "temp:a": item})
    return {"count": len(state["basket"])}


async def write_note(text: str, tool_context: Context) -> dict:
    """Saves a note."""
    part = types.Part.from_bytes(data=text.encode(), mime_type="text/plain")
    return {"version": await tool_context.save_artifact("note.txt", part)}


def redact_message(node_input: str) -> str:
    return node_input.replace("message", "[redacted]")


def count_runs(ctx: Context, node_input: str, runs: int = 0) -> str:
    ctx.state["runs"] = runs + 1
    return f"Run {runs + 1}: {node_input}"


class CounterAgent(BaseAgent):
    async def _run_async_impl(self, ctx):
        state = ctx.session.state
        state["unrecorded"] = state.get("unrecorded", 0) + 1  # Not in any state delta.
        message = f"{len(ctx.session.events)} events, {state['unrecorded']}, {state.get('n')}"
        yield Event(
            author=self.name,
            invocation_id=ctx.invocation_id,
            message=message,
            state={"n": state.get("n", 0) + 1},
        )


class MaskingPlugin(BasePlugin):
    async def on_user_message_callback(self, *, invocation_context, user_message):
        return types.UserContent(user_message.parts[0].text.replace("message", "***"))


def build_agent(name="a", **options):
    return Agent(name=name, **{"instruction": f"{name} is your name.", **options})


def build_app(root, **options):
    return App(name="agent", root_agent=root, **options)


def build_help_desk(**options):
    return build_agent(
        "desk", sub_agents=[build_agent("billing", description="Invoices.", **options)]
    )


def build_booking_agent(**options):
    return build_agent("booker", mode="task", output_schema=Booking, **options)


def build_skill_agent():
    frontmatter = Frontmatter(
        name="rhyme", description="Rhymes.", metadata={"adk_additional_tools": ["find_flights"]}
    )
    skill = Skill(frontmatter=frontmatter, instructions="Answer in rhyme.")
    return build_agent(tools=[SkillToolset([skill], additional_tools=[find_flights])])


def build_transfer_call(name):
    return build_tool_call("transfer_to_agent", agent_name=name)


SIGNED_TOOL_CALL = {**build_tool_call("find_flights"), "thoughtSignature": "-_8="}
THOUGHT = {"text": "hmm", "thought": True}
CODE = [
    {"executableCode": {"language": "PYTHON", "code": "1"}},
    {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}},
]
CHART = {"inlineData": {"mimeType": "image/png", "data": "-_8=", "displayName": "chart.png"}}
LARGE_USAGE = {"promptTokenCount": 50_000, "candidatesTokenCount": 2}
DELEGATION = {
    "a": [build_tool_call("booker", request="Book."), "two", "three"],
    "booker": ["Which day?", build_tool_call("finish_task", day="Monday")],
}

CASES = {
    "tool results": Case(
        lambda: build_agent(tools=[find_flights]), [SIGNED_TOOL_CALL, *TEXT_ANSWERS], TEXT_ANSWERS
    ),
    "state": Case(
        lambda: build_agent(
            instruction="{basket?} {user:last?} {app:items?} {temp:a?}", tools=[add_item]
        ),
        [
            build_tool_call("add_item", item="pen"),
            "one",
            build_tool_call("add_item", item="ink"),
            "two",
            "three",
        ],
        TEXT_ANSWERS,
    ),
    "output key": Case(
        lambda: build_agent(instruction="Last: {last?}", output_key="last"),
        TEXT_ANSWERS,
        TEXT_ANSWERS,
    ),
    "transfer": Case(
        build_help_desk,
        {
            "desk": [build_transfer_call("billing"), "three"],
            "billing": ["one", "two", build_transfer_call("desk")],
        },
        TEXT_ANSWERS,
    ),
    "transfer without return to parent": Case(
        lambda: build_help_desk(disallow_transfer_to_parent=True),
        {"desk": [build_transfer_call("billing"), "two", "three"], "billing": ["one"]},
        TEXT_ANSWERS,
    ),
    "agent tool": Case(
        lambda: build_agent(
            tools=[AgentTool(build_agent("b", tools=[add_item]))], instruction="{basket?}"
        ),
        {
            "a": [
                build_tool_call("b", request="go"),
                "one",
                build_tool_call("b", request="again"),
                "two",
                "three",
            ],
            "b": [build_tool_call("add_item", item="pen"), "x", "y"],
        },
        TEXT_ANSWERS,
    ),
    "single-turn sub-agent": Case(
        lambda: build_agent(sub_agents=[build_agent("b", mode="single_turn")]),
        {
            "a": [
                build_tool_call("b", request="go"),
                "one",
                build_tool_call("b", request="again"),
                "two",
                "three",
            ],
            "b": ["x", "y"],
        },
        TEXT_ANSWERS,
    ),
    "sequential": Case(
        lambda: SequentialAgent(name="steps", sub_agents=[build_agent(), build_agent("b")]),
        {"a": ["x", "y", "z"], "b": TEXT_ANSWERS},
        TEXT_ANSWERS,
    ),
    "parallel": Case(
        lambda: ParallelAgent(name="fan", sub_agents=[build_agent(), build_agent("b")]),
        {"a": ["x", "y", "z"], "b": TEXT_ANSWERS},
        ["x\n\none", "y\n\ntwo", "z\n\nthree"],
    ),
    "loop": Case(
        lambda: LoopAgent(
            name="loop", sub_agents=[build_agent(), build_agent("b", tools=[exit_loop])]
        ),
        {"a": ["x", *TEXT_ANSWERS], "b": ["again", *[build_tool_call("exit_loop")] * 3]},
        TEXT_ANSWERS,
    ),
    "custom": Case(
        lambda: CounterAgent(name="counter"),
        [],
        ["1 events, 1, None", "3 events, 1, 1", "5 events, 1, 2"],
    ),
    "workflow": Case(
        lambda: Workflow(name="flow", edges=[("START", redact_message, count_runs, build_agent())]),
        TEXT_ANSWERS,
        TEXT_ANSWERS,
    ),
    "workflow with history": Case(
        lambda: Workflow(name="flow", edges=[("START", build_agent(include_contents="default"))]),
        TEXT_ANSWERS,
        TEXT_ANSWERS,
    ),
    "task at the root": Case(
        build_booking_agent,
        ["Which day?", "Which week?", build_tool_call("finish_task", day="Monday")],
        ["Which day?", "Which week?", '{"day": "Monday"}'],
    ),
    "delegated task": Case(
        lambda: build_agent(sub_agents=[build_booking_agent()]),
        DELEGATION,
        ["Which day?", "two", "three"],
    ),
    "task in a workflow": Case(
        lambda: Workflow(
            name="flow", edges=[("START", count_runs, build_booking_agent(), build_agent())]
        ),
        {
            "booker": ["Which day?", build_tool_call("finish_task", day="Monday"), "And now?"],
            "a": ["two"],
        },
        ["Which day?", "two", "And now?"],
    ),
    "resumable": Case(
        lambda: build_app(
            build_agent(sub_agents=[build_booking_agent()]),
            resumability_config=ResumabilityConfig(is_resumable=True),
        ),
        DELEGATION,
        ["Which day?", "two", "three"],
    ),
    "skills": Case(
        build_skill_agent,
        [
            build_tool_call("load_skill", skill_name="rhyme"),
            "one",
            build_tool_call("find_flights"),
            "two",
            "three",
        ],
        TEXT_ANSWERS,
    ),
    "artifacts": Case(
        lambda: build_agent(tools=[write_note, load_artifacts]),
        [
            build_tool_call("write_note", text="a"),
            "one",
            build_tool_call("write_note", text="b"),
            "two",
            build_tool_call("load_artifacts", artifact_names=["note.txt"]),
            "three",
        ],
        TEXT_ANSWERS,
    ),
    "thinking": Case(
        lambda: build_agent(
            planner=BuiltInPlanner(thinking_config=types.ThinkingConfig(include_thoughts=True))
        ),
        [ModelTurn([THOUGHT, {"text": text, "thoughtSignature": "-_8="}]) for text in TEXT_ANSWERS],
        TEXT_ANSWERS,
    ),
    "planning": Case(
        lambda: build_agent(planner=PlanReActPlanner()),
        [f"/*PLANNING*/ Think. /*FINAL_ANSWER*/{text}" for text in TEXT_ANSWERS],
        TEXT_ANSWERS,
    ),
    "built-in code": Case(
        lambda: build_agent(code_executor=BuiltInCodeExecutor()),
        [ModelTurn([*CODE, CHART, "one"]), "two", "three"],
        ["Saved as artifact: chart.png. one", "two", "three"],
    ),
    "local code": Case(
        lambda: build_agent(code_executor=UnsafeLocalCodeExecutor()),
        ["```python\nprint(6 * 7)\n```", *TEXT_ANSWERS],
        TEXT_ANSWERS,
    ),
    "search": Case(lambda: build_agent(tools=[google_search]), TEXT_ANSWERS, TEXT_ANSWERS),
    "plugins": Case(
        lambda: build_app(
            build_agent(),
            plugins=[
                LoggingPlugin(),
                MaskingPlugin("masking"),
                GlobalInstructionPlugin("Be kind."),
                ContextFilterPlugin(2),
            ],
        ),
        TEXT_ANSWERS,
        TEXT_ANSWERS,
    ),
    "static instruction": Case(
        lambda: build_agent(static_instruction="The handbook."), TEXT_ANSWERS, TEXT_ANSWERS
    ),
    "compaction": Case(
        lambda: build_app(
            build_agent(),
            events_compaction_config=EventsCompactionConfig(compaction_interval=2, overlap_size=0),
        ),
        ["one", "two", "The summary.", "three"],
        TEXT_ANSWERS,
    ),
    "caching": Case(
        lambda: build_app(
            build_agent(instruction="The handbook. " * 5000),
            context_cache_config=ContextCacheConfig(),
        ),
        [ModelTurn([text], usage=LARGE_USAGE) for text in TEXT_ANSWERS],
        TEXT_ANSWERS,
    ),
}
