"""Choosing the function's concurrency, instance limit and memory."""

from typing import NamedTuple

from adk_function.cli.agent_profile import AgentProfile
from adk_function.cli.options import CloudOptions
from adk_function.settings import Settings

ASYNC_CONCURRENCY = 80
REMEDIES = (
    "To serve 80 requests on each instance, make that code async. If it is thread-safe, you can "
    "instead set AGENT_TOOL_THREADS=80 in settings.env. If it never blocks, set CONCURRENCY=80."
)


class Scaling(NamedTuple):
    """The values of gcloud's scaling flags, and the reason for `concurrency`."""

    concurrency: int
    max_instances: int
    memory: str
    reason: str


def choose_scaling(
    options: CloudOptions, profile: AgentProfile, settings: Settings, concurrency_flag: int | None
) -> Scaling:
    """Give each request its own instance if the agent may block the event loop.

    `concurrency_flag` is the user's own `--concurrency`, which wins over `options.concurrency`.
    """
    if concurrency := concurrency_flag or options.concurrency:
        reason = "You set it."
    elif settings.tool_threads:
        concurrency, reason = ASYNC_CONCURRENCY, "AGENT_TOOL_THREADS is set."
    elif profile.error:
        concurrency = 1
        reason = (
            "The agent could not be inspected.\n"
            "Correct the error above, or set CONCURRENCY=80 if no tool blocks the event loop."
        )
    elif profile.blocking_code:
        concurrency = 1
        reason = f"This code is synchronous: {', '.join(profile.blocking_code)}.\n{REMEDIES}"
    else:
        concurrency = ASYNC_CONCURRENCY
        reason = "No tool, function node or code executor is synchronous."
    max_instances, memory = (100, "1Gi") if concurrency == 1 else (10, "2Gi")
    return Scaling(
        concurrency, options.max_instances or max_instances, options.memory or memory, reason
    )
