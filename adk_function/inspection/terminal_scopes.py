"""Find the terminal scopes of an agent tree.

A terminal scope is a subtree whose final response may be only a status, such as "approved", while
the actual result is in an earlier message.
"""

from typing import Literal, NamedTuple

from google.adk.agents import BaseAgent, LoopAgent
from google.adk.workflow import BaseNode, Workflow

from adk_function.inspection.tree import is_custom_agent, list_terminal_nodes, walk_tree


class TerminalScope(NamedTuple):
    """A loop or cycle, a custom agent, or a terminal Workflow node that may produce no output."""

    kind: Literal["loop", "custom", "node"]
    name: str


def find_terminal_scopes(root: BaseNode) -> dict[str, TerminalScope | None]:
    """Map the name of each node under `root` to the outermost terminal scope that contains it."""
    scopes: dict[str, TerminalScope | None] = {}
    cycle_scopes: dict[str, TerminalScope] = {}
    for *ancestors, node in walk_tree(root, include_tools=False):
        if isinstance(node, Workflow):
            cycle_scopes |= dict.fromkeys(list_cyclic_nodes(node), TerminalScope("loop", node.name))
        parent = ancestors[-1] if ancestors else None
        inherited = scopes[parent.name] if parent else None
        scopes[node.name] = inherited or cycle_scopes.get(node.name) or get_own_scope(node, parent)
    return scopes


def get_own_scope(node: BaseNode, parent: BaseNode | None) -> TerminalScope | None:
    """Return the terminal scope that `node` itself defines, or None."""
    if isinstance(node, LoopAgent):
        return TerminalScope("loop", node.name)
    if is_custom_agent(node):
        return TerminalScope("custom", node.name)
    is_terminal = isinstance(parent, Workflow) and node.name in {
        terminal.name for terminal in list_terminal_nodes(parent)
    }
    is_code_node = not isinstance(node, BaseAgent | Workflow)
    return TerminalScope("node", node.name) if is_terminal and is_code_node else None


def list_cyclic_nodes(workflow: Workflow) -> list[str]:
    """List the names of the nodes of `workflow` that are part of a cycle."""
    successors: dict[str, set[str]] = {}
    for edge in workflow.graph.edges if workflow.graph else ():
        successors.setdefault(edge.from_node.name, set()).add(edge.to_node.name)

    def is_cyclic(start: str) -> bool:
        visited, frontier = set[str](), successors[start]
        while frontier:
            visited |= frontier
            frontier = {
                name for source in frontier for name in successors.get(source, ())
            } - visited
        return start in visited

    return list(filter(is_cyclic, successors))
