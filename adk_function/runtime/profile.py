"""What the runtime derives once from a Runner and the settings."""

from functools import cached_property
from typing import Any

from google.adk.agents.run_config import ToolThreadPoolConfig
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner

from adk_function.inspection.side_effects import has_untracked_side_effects
from adk_function.inspection.streaming import StreamingPolicy, can_modify_in_hook
from adk_function.inspection.tree import can_run_in_parallel, walk_tree
from adk_function.models.state import StateSchema
from adk_function.runtime.history import find_answering_agent
from adk_function.settings import Settings
from adk_function.telemetry.tracing import CachedTelemetryConfig

PLUGIN_NAME = "adk_function"


class AgentProfile:
    """The Runner, and facts about its agents that every invocation needs.

    The cached properties are computed at the first request, after `main.py` has made its edits.
    """

    def __init__(self, runner: Runner, state_schema: StateSchema, settings: Settings) -> None:
        self.runner, self.state_schema, self.settings = runner, state_schema, settings
        self.run_options: dict[str, Any] = {"telemetry": CachedTelemetryConfig()}
        """The fields of ADK's `RunConfig` that are the same for every request."""
        names = (name.partition(":") for name in settings.stream_events)
        self.stream_events = {(kind.lower(), tool_name) for kind, _, tool_name in names}
        self.shows_reasoning = ("reasoning", "") in self.stream_events
        if settings.max_model_calls:
            self.run_options["max_llm_calls"] = settings.max_model_calls
        if threads := settings.tool_threads:
            self.run_options["tool_thread_pool_config"] = ToolThreadPoolConfig(max_workers=threads)

    def is_tool_visible(self, tool_name: str, *, is_nested: bool) -> bool:
        """Whether AGENT_STREAM_EVENTS lets the caller see the tool's arguments and results.

        A call under an `AgentTool` (`is_nested`) is read before the author's plugins get its event,
        so it stays hidden if one of them can modify events.
        """
        is_listed = not self.stream_events.isdisjoint({("tools", ""), ("tools", tool_name)})
        return is_listed and not (is_nested and self.has_event_modifier)

    def list_author_plugins(self) -> list[BasePlugin]:
        """List the Runner's plugins without ours."""
        return [p for p in self.runner.plugin_manager.plugins if p.name != PLUGIN_NAME]

    def build_policy(self) -> StreamingPolicy:
        """Determine which agents give the final response, and which may stream."""
        plugins = self.list_author_plugins()
        return StreamingPolicy(self.runner.agent, plugins, self.settings.show_steps)

    policy = cached_property(build_policy)

    @cached_property
    def has_untracked_side_effects(self) -> bool:
        """Whether a side effect may begin without a tool call."""
        return has_untracked_side_effects(self.runner.agent)

    @cached_property
    def answering_agent(self) -> str:
        """The name of the author of the model's turns in a history."""
        return find_answering_agent(self.runner.agent)

    @cached_property
    def parallel_nodes(self) -> set[str]:
        """The names of the agents and nodes that may run concurrently with others."""
        return {path[-1].name for path in walk_tree(self.runner.agent) if can_run_in_parallel(path)}

    @cached_property
    def has_event_modifier(self) -> bool:
        """Whether a plugin of the author can modify an event."""
        plugins = self.list_author_plugins()
        return any(can_modify_in_hook(plugin, "on_event_callback") for plugin in plugins)
