"""The agents that have started in one invocation."""

from dataclasses import dataclass

from google.adk.agents import BaseAgent, Context
from google.adk.models.llm_response import LlmResponse

from adk_function.runtime.answer import Author


@dataclass
class AgentStep:
    """One agent's execution in an invocation."""

    agent: BaseAgent
    author: Author
    is_nested: bool
    """The agent runs under an `AgentTool`, in its own session."""
    has_used_tool: bool = False
    is_finishing: bool = False
    """The agent's `after_agent` callbacks are running."""
    pending_response: LlmResponse | None = None
    """The model's latest response, until ADK has made an event of it."""


class AgentSteps(dict[tuple[str, str], AgentStep]):
    """Steps by session id and agent name. An agent under an `AgentTool` may reuse a name."""

    def find_step(self, callback_context: Context) -> AgentStep | None:
        """Return the step of the agent that a callback runs for."""
        return self.get((callback_context.session.id, callback_context.agent_name))
