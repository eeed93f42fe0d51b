"""Traverse the agents and nodes under a root."""

from collections.abc import Iterator
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.workflow import BaseNode, FunctionNode, Workflow

type NodePath = tuple[BaseNode, ...]
"""The path from the root to a node."""


def walk_tree(
    node: BaseNode, ancestors: NodePath = (), *, include_tools: bool = True
) -> Iterator[NodePath]:
    """Yield the path to `node` and to each of its descendants, parents first.

    `ancestors` is the path to the parent of `node`. `include_tools` controls whether agents and
    nodes that are called as tools are visited.
    """
    if any(node is ancestor for ancestor in ancestors):
        return
    path = (*ancestors, node)
    yield path
    children: list[Any] = (
        [*node.sub_agents] if isinstance(node, BaseAgent) else list_wrapped_objects(node)
    )
    if isinstance(node, Workflow) and node.graph:
        children += node.graph.nodes
    if include_tools:
        children += [
            getattr(tool, "agent", None) or getattr(tool, "node", None) for tool in list_tools(node)
        ]
    for child in children:
        if isinstance(child, BaseNode):
            yield from walk_tree(child, path, include_tools=include_tools)


def list_wrapped_objects(node: BaseNode) -> list[Any]:
    """List the private attributes of `node`, such as its function or a parallel worker's agent."""
    return [] if isinstance(node, BaseAgent) else [*(node.__pydantic_private__ or {}).values()]


def list_nodes(root: BaseNode) -> list[BaseNode]:
    """List `root` and all of its descendants."""
    return [path[-1] for path in walk_tree(root)]


def list_tools(node: BaseNode) -> list[Any]:
    """List an agent's tools, or the one tool that a Workflow node runs."""
    return [node.tool] if hasattr(node, "tool") else list(getattr(node, "tools", ()))


def get_adk_module(tool: Any) -> str:
    """Return the name of the ADK module that defines `tool`, or "" if ADK does not define it."""
    module = getattr(getattr(tool, "func", tool), "__module__", None) or ""
    return module.rpartition(".")[2] if module.startswith("google.adk.") else ""


def is_custom_agent(node: BaseNode) -> bool:
    """Return whether `node` is an agent whose own code controls its execution and output."""
    is_stock = type(node) in {SequentialAgent, ParallelAgent, LoopAgent} or isinstance(
        node, LlmAgent
    )
    return isinstance(node, BaseAgent) and not is_stock


def is_task(node: BaseNode | None) -> bool:
    """Return whether `node` is a task-mode agent, which can span several turns."""
    return getattr(node, "mode", None) == "task"


def list_transfer_targets(node: BaseNode) -> list[BaseAgent]:
    """List the sub-agents that the LLM agent `node` can transfer control to.

    Single-turn sub-agents are excluded because they run as tools.
    """
    children = node.sub_agents if isinstance(node, LlmAgent) else []
    return [agent for agent in children if getattr(agent, "mode", None) != "single_turn"]


def list_terminal_nodes(workflow: Workflow) -> list[BaseNode]:
    """List the nodes of `workflow` that have no outgoing edge."""
    graph = workflow.graph
    source_names = {edge.from_node.name for edge in graph.edges} if graph else set()
    return [node for node in graph.nodes if node.name not in source_names] if graph else []


def iter_terminal_paths(node: BaseNode, ancestors: NodePath = ()) -> Iterator[NodePath]:
    """Yield the path to each agent or node whose message, if any, is the final response."""
    path = (*ancestors, node)
    children: list[Any] = list_transfer_targets(node)
    if isinstance(node, LlmAgent) or is_custom_agent(node) or isinstance(node, FunctionNode):
        yield path
    elif type(node) is SequentialAgent:
        children = node.sub_agents[-1:]
    elif isinstance(node, Workflow) and node.graph:
        terminals = {terminal.name: terminal for terminal in list_terminal_nodes(node)}
        # Multiple terminal nodes are mutually exclusive only if each is reached by a route.
        incoming_edges = [edge for edge in node.graph.edges if edge.to_node.name in terminals]
        if len(incoming_edges) == 1 or all(edge.route is not None for edge in incoming_edges):
            children = list(terminals.values())
    for child in children:
        yield from iter_terminal_paths(child, path)


def can_run_in_parallel(path: NodePath) -> bool:
    """Return whether other nodes can run concurrently with the last node of `path`."""
    for node in path:
        edges = node.graph.edges if isinstance(node, Workflow) and node.graph else []
        outgoing_routes = [(edge.from_node.name, str(edge.route)) for edge in edges]
        has_fan_out = len(set(outgoing_routes)) < len(outgoing_routes)
        if (
            has_fan_out
            or isinstance(node, ParallelAgent)
            or type(node).__name__ == "_ParallelWorker"
        ):
            return True
    return False
