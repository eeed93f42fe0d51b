"""The changes to the author's Runner, and to the invocation contexts that it creates."""

from collections.abc import Callable

from google.adk.agents import InvocationContext
from google.adk.artifacts import BaseArtifactService
from google.adk.memory import BaseMemoryService
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner


def install_plugin(runner: Runner, plugin: BasePlugin) -> None:
    """Make `plugin` the Runner's first plugin, replacing any other of its type."""
    plugins = runner.plugin_manager.plugins
    plugins[:] = [plugin, *(other for other in plugins if not isinstance(other, type(plugin)))]


def wrap_memory_service(
    runner: Runner, wrapper: Callable[[BaseMemoryService], BaseMemoryService]
) -> None:
    """Replace the Runner's memory service, if it has one, with `wrapper(service)`."""
    runner.memory_service = runner.memory_service and wrapper(runner.memory_service)


def disable_compaction(invocation_context: InvocationContext) -> None:
    """Stop ADK from summarising the events of this invocation's session."""
    invocation_context.events_compaction_config = None


def set_artifact_service(
    invocation_context: InvocationContext, service: BaseArtifactService
) -> None:
    """Give one invocation its own artifact service."""
    invocation_context.artifact_service = service
