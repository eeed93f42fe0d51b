"""Determine which agents can stream their text while the model generates it.

A delta cannot be retracted. An agent therefore streams only if no callback or plugin can modify its
text, and it either produces the final response or `show_steps` is set. Any other message is sent as
a single delta.
"""

from collections.abc import Iterator

from google.adk.agents import LlmAgent, SequentialAgent
from google.adk.planners import BuiltInPlanner
from google.adk.plugins import BasePlugin
from google.adk.workflow import BaseNode, Workflow

from adk_function.decorators import has_decorator, observes_only
from adk_function.inspection.terminal_scopes import find_terminal_scopes
from adk_function.inspection.tree import (
    NodePath,
    can_run_in_parallel,
    iter_terminal_paths,
    walk_tree,
)

TEXT_HOOKS = ("after_model_callback", "on_event_callback")
"""The plugin hooks that receive the model's text."""
ADK_OBSERVER_PLUGINS = {
    "LoggingPlugin",
    "DebugLoggingPlugin",
    "BigQueryAgentAnalyticsPlugin",
    "ModelConsultObservabilityPlugin",
    "ReflectAndRetryModelPlugin",
    "ReflectAndRetryToolPlugin",
    "ToolCallIntegrityPlugin",
    "AutoTracingPlugin",
}
"""ADK's plugins that never modify text. They are listed by name because some are slow to import."""


class StreamingPolicy:
    """The names of the agents that produce the final response, and of those that can stream."""

    def __init__(self, root: BaseNode, plugins: list[BasePlugin], show_steps: bool | None) -> None:
        self.root, self.plugins, self.show_steps = root, plugins, show_steps
        self.terminal_scopes = find_terminal_scopes(root)
        paths = list(iter_terminal_paths(root))
        self.final_agents = {path[-1].name for path in paths if isinstance(path[-1], LlmAgent)}
        self.streaming_agents: set[str] = set()
        self.unobserved_agents: set[str] = set()
        """The streaming agents whose chunks no user code receives."""
        self.text_modifiers: dict[str, None] = {}
        """The names of the callbacks and plugins that disable streaming, as an ordered set."""
        if show_steps:
            step_paths = walk_tree(root, include_tools=False)
            paths += [path for path in step_paths if not can_run_in_parallel(path)]
        for path in paths:
            self.register_path(path)

    def register_path(self, path: NodePath) -> None:
        """Enable streaming for the last node of `path`, unless its text can change later."""
        agent = path[-1]
        has_text_planner = not isinstance(getattr(agent, "planner", None), BuiltInPlanner | None)
        can_retry = any(node.retry_config for node in path)
        if has_text_planner or can_retry or getattr(agent, "code_executor", None):
            return
        if names := dict.fromkeys(iter_text_modifiers(agent, self.plugins)):
            self.text_modifiers |= names
            return
        self.streaming_agents.add(agent.name)
        has_plugin_hook = any(
            find_hook_owner(plugin, hook) for plugin in self.plugins for hook in TEXT_HOOKS
        )
        is_stock = all(type(node) in {LlmAgent, SequentialAgent, Workflow} for node in path)
        if is_stock and not (has_plugin_hook or getattr(agent, "after_model_callback", None)):
            self.unobserved_agents.add(agent.name)


def iter_text_modifiers(agent: BaseNode, plugins: list[BasePlugin]) -> Iterator[str]:
    """Yield the name of each callback and plugin that can modify the text of `agent`."""
    for callback in getattr(agent, "canonical_after_model_callbacks", ()):
        if not has_decorator(callback, observes_only):
            yield getattr(callback, "__name__", type(callback).__name__)
    for plugin in plugins:
        for hook in TEXT_HOOKS:
            if can_modify_in_hook(plugin, hook):
                yield f"{type(plugin).__name__} ({plugin.name})"


def can_modify_in_hook(plugin: BasePlugin, hook: str) -> bool:
    """Return whether `plugin` defines `hook`, and is not known to only observe."""
    if not (owner := find_hook_owner(plugin, hook)) or is_adk_observer(owner):
        return False
    targets = (plugin, owner, getattr(plugin, hook))
    return not any(has_decorator(target, observes_only) for target in targets)


def find_hook_owner(plugin: BasePlugin, hook: str) -> type | None:
    """Return the class that defines `hook` for `plugin`, or None for ADK's no-op default."""
    if hook in vars(plugin):
        return object
    owner = next(
        plugin_class for plugin_class in type(plugin).__mro__ if hook in vars(plugin_class)
    )
    return None if owner is BasePlugin else owner


def is_adk_observer(plugin_class: type) -> bool:
    """Return whether `plugin_class` is one of ADK's plugins that never modify text."""
    return (
        plugin_class.__module__.startswith("google.adk.")
        and plugin_class.__name__ in ADK_OBSERVER_PLUGINS
    )
