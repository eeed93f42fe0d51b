"""Determine which tools and nodes of an agent can have side effects."""

from google.adk.agents import LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.workflow import START, BaseNode, JoinNode, Workflow

from adk_function.decorators import has_decorator, safe_to_repeat
from adk_function.inspection.tree import get_adk_module, list_wrapped_objects, walk_tree

SIDE_EFFECT_FREE_MODULES = {
    "transfer_to_agent_tool",
    "exit_loop_tool",
    "set_model_response_tool",
    "load_memory_tool",
    "load_artifacts_tool",
    "_finish_task_tool",
    "_reflect_retry_model_plugin",
}
"""The ADK modules whose tools have no side effects outside the run."""
COMPOSITE_TYPES = {SequentialAgent, ParallelAgent, LoopAgent, Workflow, JoinNode}


def is_safe_to_repeat(target: object) -> bool:
    """Return whether `target` is decorated with `safe_to_repeat`."""
    return has_decorator(target, safe_to_repeat)


def has_side_effects(tool: BaseTool) -> bool:
    """Return whether a call of `tool` is unsafe to repeat."""
    return not (
        is_safe_to_repeat(tool)
        or is_safe_to_repeat(getattr(tool, "func", None))
        or get_adk_module(tool) in SIDE_EFFECT_FREE_MODULES
        # An AgentTool's inner tools are checked when they start. A user's subclass may have side
        # effects of its own.
        or (isinstance(tool, AgentTool) and get_adk_module(type(tool).run_async))
    )


def has_untracked_side_effects(root: BaseNode) -> bool:
    """Return whether `root` runs code that triggers no tool callback, such as a function node."""
    return any(
        has_custom_code(path[-1]) and not any(map(is_safe_to_repeat, path))
        for path in walk_tree(root)
    )


def has_custom_code(node: BaseNode) -> bool:
    """Return whether `node` runs code other than calls to models, tools and other nodes."""
    if isinstance(node, LlmAgent):
        is_overridden = type(node)._run_async_impl is not LlmAgent._run_async_impl
        return is_overridden or not isinstance(node.code_executor, BuiltInCodeExecutor | None)
    if any(map(is_safe_to_repeat, list_wrapped_objects(node))):
        return False
    return not (node is START or type(node) in COMPOSITE_TYPES or hasattr(node, "tool"))
