"""The innermost handler, which runs the agent once."""

import logging

from google.adk.runners import Runner

from adk_function.context import RequestContext
from adk_function.errors import SetupError
from adk_function.handler import Emit
from adk_function.inspection.checks import (
    log_startup_summary,
    validate_runner,
    warn_about_confirmations,
)
from adk_function.inspection.tree import list_nodes
from adk_function.models.run import RunRequest, RunResult
from adk_function.models.state import State, StateSchema
from adk_function.patches.agents import patch_agent
from adk_function.patches.runner import install_plugin
from adk_function.runtime.invocation import Invocation
from adk_function.runtime.plugin import FunctionPlugin
from adk_function.runtime.profile import AgentProfile
from adk_function.runtime.sessions import NullSessionService
from adk_function.settings import Settings

logger = logging.getLogger("adk_function")

MAX_LOGGED_KEYS = 100


class Executor:
    """Runs requests on one Runner. The constructor installs our plugin and patches the agents."""

    def __init__(self, runner: Runner, state_schema: StateSchema, settings: Settings) -> None:
        if not isinstance(runner.session_service, NullSessionService):
            raise SetupError("Give the Runner session_service=NullSessionService().")
        self.profile = AgentProfile(runner, state_schema, settings)
        self.logged_keys: set[str] = set()
        install_plugin(runner, FunctionPlugin())
        for node in list_nodes(runner.agent):
            patch_agent(node)
        validate_runner(runner)
        log_startup_summary(self.profile.build_policy())
        if not settings.approvals:
            warn_about_confirmations(runner.agent)

    async def __call__(self, request: RunRequest, context: RequestContext, emit: Emit) -> RunResult:
        """Run the agent. Raises `ProblemError` only if the request's state is not valid."""
        outcome, update = await Invocation(self.profile, request, context, emit).run_agent()
        self.log_undeclared_keys(update.state)
        return RunResult(outcome, update)

    def log_undeclared_keys(self, state: State) -> None:
        """Warn once about each `user:` or `app:` key, which stock ADK would keep for longer."""
        for key in state.keys() - self.logged_keys - set(self.profile.state_schema.keys):
            if key.startswith(("user:", "app:")) and len(self.logged_keys) < MAX_LOGGED_KEYS:
                self.logged_keys.add(key)
                logger.warning(
                    "The state key %r lasts only for its conversation. To keep it, declare it in "
                    "RequestState and have the caller store it and send it back.",
                    key[:100],
                )
