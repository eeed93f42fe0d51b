"""Startup checks for agent configurations that would otherwise fail silently."""

import logging
from collections.abc import Iterator

from google.adk.agents import LlmAgent
from google.adk.models.google_llm import Gemini
from google.adk.runners import Runner
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import BaseNode

from adk_function.errors import SetupError
from adk_function.inspection.streaming import StreamingPolicy
from adk_function.inspection.tree import get_adk_module, list_nodes, list_tools
from adk_function.settings import has_credentials, is_deployed

logger = logging.getLogger(__name__)

MEMORY_TOOL_MODULES = {"load_memory_tool", "preload_memory_tool"}


def validate_runner(runner: Runner) -> None:
    """Raise a `SetupError` that lists every configuration error in the agents of `runner`."""
    errors = []
    for node in list_nodes(runner.agent):
        node_errors = list(iter_agent_errors(node))
        for tool in list_tools(node):
            if get_adk_module(tool) in MEMORY_TOOL_MODULES and not runner.memory_service:
                node_errors.append(
                    f"has the tool {tool.name}, which needs a service. Set AGENT_MEMORY_URI."
                )
        if is_missing_credentials(node):
            message = (
                "uses Gemini and there are no credentials. Set GOOGLE_API_KEY, or "
                "GOOGLE_GENAI_USE_ENTERPRISE=true and GOOGLE_CLOUD_PROJECT."
            )
            if is_deployed():
                node_errors.append(message)
            else:
                logger.warning("Agent %r %s", node.name, message)
        errors += [f"Agent {node.name!r} {message}" for message in node_errors]
    if errors:
        raise SetupError("\n".join(dict.fromkeys(errors)))


def log_startup_summary(policy: StreamingPolicy) -> None:
    """Log the callbacks and plugins that disable streaming and, locally, the model names."""
    root = policy.root
    if not is_deployed():
        models = {
            node.canonical_model.model: None
            for node in list_nodes(root)
            if isinstance(node, LlmAgent)
        }
        logger.info("Serving the agent %s. Model: %s.", root.name, ", ".join(models) or "none")
    if names := policy.text_modifiers:
        logger.warning(
            "Answers are not streamed, because %s could rewrite them. Decorate those that never "
            "do with adk_function.observes_only.",
            ", ".join(names),
        )


def warn_about_confirmations(root: BaseNode) -> None:
    """Name each tool and toolset that has `require_confirmation`, while approvals are off."""
    tools = (tool for node in list_nodes(root) for tool in list_tools(node))
    if names := [
        getattr(tool, "name", type(tool).__name__)
        for tool in tools
        if getattr(tool, "_require_confirmation", False)
    ]:
        logger.warning(
            "These tools require confirmation, so a call of one fails with agent_paused: %s. Set "
            "AGENT_APPROVALS=true to let the caller approve them.",
            ", ".join(dict.fromkeys(names)),
        )


def iter_agent_errors(node: BaseNode) -> Iterator[str]:
    """Yield an error message for each unsupported setting of `node`."""
    for tool in list_tools(node):
        if isinstance(tool, AgentTool) and not tool.include_plugins:
            yield (
                f"calls {tool.name!r} with include_plugins=False, which hides its pauses, tools "
                "and model calls. Remove that argument."
            )
    executor = getattr(node, "code_executor", None)
    if type(executor).__name__ == "AgentEngineSandboxCodeExecutor" and not getattr(
        executor, "sandbox_resource_name", None
    ):
        yield "would leak a new sandbox on every request. Set sandbox_resource_name."


def is_missing_credentials(node: BaseNode) -> bool:
    """Return whether `node` uses ADK's own Gemini class and no credentials are configured."""
    model = node.canonical_model if isinstance(node, LlmAgent) else None
    if not isinstance(model, Gemini) or type(model).__name__ != Gemini.__name__:
        return False
    has_own_credentials = model.client or model.client_kwargs or model.model.startswith("projects/")
    return not (has_own_credentials or has_credentials())
