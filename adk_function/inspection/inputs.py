"""Determine how an agent uses its input message and the conversation history."""

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.workflow import START, BaseNode, Workflow

from adk_function.inspection.tree import is_custom_agent, is_task, walk_tree


def is_history_dependent(root: BaseNode) -> bool:
    """Return whether earlier turns can affect the response of `root`."""
    for *_, node in walk_tree(root, include_tools=False):
        if isinstance(node, LlmAgent):
            if node.include_contents != "none" or is_task(node):
                return True
        elif is_custom_agent(node):
            return True
    return False


def has_structured_input(root: BaseNode) -> bool:
    """Return whether `root` passes the message to code or a schema that extra text would break."""
    if isinstance(root, Workflow) and root.graph and not root.input_schema:
        entry_nodes = [
            edge.to_node for edge in root.graph.edges if edge.from_node.name == START.name
        ]
        return any(map(has_structured_input, entry_nodes))
    return bool(root.input_schema) or not isinstance(root, BaseAgent)
