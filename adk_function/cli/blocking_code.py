"""Finding the synchronous tools, function nodes and code executors of an agent."""

import asyncio
import inspect
from collections.abc import Iterator
from typing import Any

from google.adk.code_executors import BaseCodeExecutor
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import BaseNode, FunctionNode

from adk_function.inspection.tree import (
    get_adk_module,
    list_nodes,
    list_tools,
    list_wrapped_objects,
)

TOOLSET_TIMEOUT_SECONDS = 10
NON_BLOCKING_ADK_MODULES = {
    "_request_input_tool",
    "exit_loop_tool",
    "get_user_choice_tool",
    "transfer_to_agent_tool",
}
"""The modules of ADK whose synchronous tools only set a flag."""
REMOTE_CLASS_NAMES = {
    "AgentEngineSandboxCodeExecutor",
    "BuiltInCodeExecutor",
    "GkeCodeExecutor",
    "McpToolset",
    "VertexAiCodeExecutor",
}
"""ADK's classes that run code elsewhere. Importing them would need optional packages."""


async def list_blocking_code(root: BaseNode) -> list[str]:
    """Return the names of the code under `root` that may block the event loop."""
    names = []
    for node in list_nodes(root):
        if isinstance(node, FunctionNode):
            functions = filter(callable, list_wrapped_objects(node))
            names += [] if any(map(is_async, functions)) else [node.name]
        for component in (*list_tools(node), getattr(node, "code_executor", None)):
            names += await inspect_component(component)
    return list(dict.fromkeys(names))


async def inspect_component(component: Any) -> list[str]:
    """Return the names of the blocking code in a function, tool, toolset or code executor."""
    class_name = type(component).__name__
    if any(base.__name__ in REMOTE_CLASS_NAMES for base in type(component).__mro__):
        return []
    if isinstance(component, BaseCodeExecutor):
        return [class_name]
    if isinstance(component, BaseToolset):
        try:
            tools = await asyncio.wait_for(component.get_tools(), TOOLSET_TIMEOUT_SECONDS)
        except Exception as error:
            return [f"{class_name} (listing its tools raised {type(error).__name__})"]
        members = [*tools, *iter_deferred_members(component)]
        return [name for member in members for name in await inspect_component(member)]
    function = getattr(component, "func", None) if isinstance(component, BaseTool) else component
    if not callable(function) or is_async(function):
        return []
    if get_adk_module(function) in NON_BLOCKING_ADK_MODULES:
        return []
    return [getattr(component, "name", None) or getattr(function, "__name__", class_name)]


def iter_deferred_members(toolset: BaseToolset) -> Iterator[Any]:
    """Yield what `toolset` holds but may not list yet, such as a skill's tools and executor."""
    for value in vars(toolset).values():
        if isinstance(value, BaseCodeExecutor):
            yield value
        elif isinstance(value, dict):
            yield from (member for member in value.values() if isinstance(member, BaseTool))


def is_async(function: Any) -> bool:
    """Return whether `function`, the function that it decorates, or its `__call__` is async."""
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, inspect.unwrap(function), type(function).__call__)
    )
