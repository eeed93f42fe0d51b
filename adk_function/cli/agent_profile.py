"""What `setup` and `deploy` need to know about the agent.

The agent is imported in a child process, so that its threads, its exit and the variables from
`.env` cannot affect the command or gcloud.
"""

import ast
import asyncio
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from pydantic import BaseModel

from adk_function.cli.blocking_code import list_blocking_code
from adk_function.cli.project import Project
from adk_function.runtime.loader import load_agent

IMPORT_TIMEOUT_SECONDS = 120


class AgentProfile(BaseModel, frozen=True):
    """The properties of the agents that `main.py` loads."""

    error: str | None = None
    """Why the agent could not be inspected. The other fields then have their defaults."""
    has_syntax_error: bool = False
    """Whether `error` is a syntax error in a source file, which fails in every environment."""
    blocking_code: list[str] = []
    handles_events: bool = False
    """Whether any agent defines `map_event`."""
    maps_all_events: bool = False
    """Whether every agent does."""
    authenticates_requests: bool = False
    """Whether every agent defines `authenticate_request`."""
    uses_slack: bool = False


def inspect_agent(project: Project) -> AgentProfile:
    """Import the project's agent in a child process, and return its profile."""
    with tempfile.TemporaryDirectory() as directory:
        output_file = Path(directory, "profile.json")
        try:
            result = subprocess.run(
                [sys.executable, "-m", __name__, output_file],
                cwd=project.root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=IMPORT_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return AgentProfile(error=f"Importing it took over {IMPORT_TIMEOUT_SECONDS} s.")
        if output_file.exists():
            return AgentProfile.model_validate_json(output_file.read_bytes())
    last_line = result.stderr.strip().rpartition("\n")[2]
    return AgentProfile(error=last_line or f"It exited with status {result.returncode}.")


async def build_profile(project: Project) -> AgentProfile:
    """Import the project's agents in this process, and return their profile."""
    project.load_settings()
    agents = [load_agent(name) for name in list_agent_names(project)]
    return AgentProfile(
        blocking_code=[name for agent in agents for name in await list_blocking_code(agent.root)],
        handles_events=any(agent.map_event for agent in agents),
        maps_all_events=all(agent.map_event for agent in agents),
        authenticates_requests=all(agent.authenticate_request for agent in agents),
        uses_slack="adk_function.slack" in sys.modules,
    )


def build_error_profile(project: Project, error: BaseException) -> AgentProfile:
    """Describe the `error` of an import, starting with its file and line in `project`."""
    cause = error
    while cause.__cause__:
        cause = cause.__cause__
    # A SyntaxError from `eval` or `ast.literal_eval` has no file, and may depend on a variable.
    if isinstance(cause, SyntaxError) and (file := Path(cause.filename or "")).is_file():
        location = f"{os.path.relpath(file, project.root)}:{cause.lineno}"
        message = f"{location}: {type(cause).__name__}: {cause.msg}"
        return AgentProfile(error=message, has_syntax_error=True)
    message = f"{type(error).__name__}: {error}"
    library_directories = Path(sys.prefix), Path(__file__).parents[1]
    for frame in reversed(traceback.extract_tb(cause.__traceback__)):
        file = Path(frame.filename)
        is_library = any(map(file.is_relative_to, library_directories))
        if file.is_relative_to(project.root) and not is_library:
            return AgentProfile(error=f"{file.relative_to(project.root)}:{frame.lineno}: {message}")
    return AgentProfile(error=message)


def list_agent_names(project: Project) -> list[str]:
    """Return the literal argument of each `load_agent` call in `main.py`."""
    names = [
        str(argument.value)
        for node in ast.walk(ast.parse(project.main_file.read_bytes(), project.main_file))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("load_agent")
        for argument in (*node.args, *(keyword.value for keyword in node.keywords))
        if isinstance(argument, ast.Constant)
    ]
    return names or [project.agent_directory.name]


if __name__ == "__main__":
    current_project = Project.from_working_directory()
    try:
        profile = asyncio.Runner().run(build_profile(current_project))
    except (Exception, SystemExit) as import_error:
        profile = build_error_profile(current_project, import_error)
    Path(sys.argv[1]).write_text(profile.model_dump_json(), "utf-8")
    os._exit(0)  # A normal exit would wait for the threads that the agent started on import.
