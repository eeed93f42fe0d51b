"""Load the agent directory, in any layout that ADK supports."""

import importlib
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from google.adk.apps import App
from google.adk.workflow import BaseNode
from pydantic import BaseModel
lazy from google.adk.agents.config_agent_utils import from_config

from adk_function.errors import SetupError
from adk_function.models.state import StateSchema


class EmptyState(BaseModel):
    """The agent accepts no state."""


class AgentFolder:
    """The contents of an agent directory: the app, the request state schema and the hooks."""

    def __init__(
        self,
        root: App | BaseNode,
        *,
        request_state: type[BaseModel] | None = None,
        map_event: Callable[..., Any] | None = None,
        on_reply: Callable[..., Any] | None = None,
        authenticate_request: Callable[..., Any] | None = None,
        name: str = "agent",
    ) -> None:
        self.name = name
        self.app = root if isinstance(root, App) else App(name=name, root_agent=root)
        assert self.app.root_agent  # App validates this.
        self.root = self.app.root_agent
        self.state = StateSchema(request_state or EmptyState)
        self.map_event = map_event
        self.on_reply = on_reply
        self.authenticate_request = authenticate_request


def load_agent(folder: str) -> AgentFolder:
    """Load the agent from `__init__.py`, `agent.py` or `root_agent.yaml` in `folder`.

    Raises `SetupError` if an import fails or the directory does not define a valid agent.
    """
    try:
        package = importlib.import_module(folder)
        root = find_root(package)
        if not root and hasattr(package, "__path__") and find_spec(f"{folder}.agent"):
            importlib.import_module(f"{folder}.agent")
        modules = [package, *filter(None, [sys.modules.get(f"{folder}.agent")])]
        root = find_root(*modules) or load_yaml_root(package)
    except ModuleNotFoundError as error:
        raise SetupError(describe_import_error(folder, error.name or "")) from error
    if not root:
        raise SetupError(
            f"The directory {folder}/ must define `root_agent`, or an App named `app`, in "
            "agent.py or __init__.py, or else contain a root_agent.yaml."
        )
    definitions = {name: value for module in modules for name, value in vars(module).items()}
    state = definitions.get("RequestState", EmptyState)
    if not (isinstance(state, type) and issubclass(state, BaseModel)):
        raise SetupError(f"RequestState in {folder}/ must be a pydantic model.")
    return AgentFolder(
        root,
        request_state=state,
        map_event=definitions.get("map_event"),
        on_reply=definitions.get("on_reply"),
        authenticate_request=definitions.get("authenticate_request"),
        name=folder.rpartition(".")[2],
    )


def find_root(*modules: ModuleType) -> App | BaseNode | None:
    """Find the App in `modules`, or else the root agent.

    An App takes precedence for its plugins.
    """
    for name, expected_type in (("app", App), ("root_agent", App | BaseNode)):
        for module in modules:
            if isinstance(candidate := getattr(module, name, None), expected_type):
                return candidate
    return None


def load_yaml_root(package: ModuleType) -> BaseNode | None:
    """Load the package's `root_agent.yaml`, if it has one."""
    for path in getattr(package, "__path__", ()):
        if (file := Path(path, "root_agent.yaml")).exists():
            try:
                return from_config(str(file))
            except ModuleNotFoundError:
                raise
            except Exception as error:
                raise SetupError(f"{file} cannot be loaded. Correct this: {error}") from error
    return None


def describe_import_error(directory: str, module: str) -> str:
    """Return the error message for a `module` that failed to import while loading `directory`."""
    if module == directory:
        return f"There is no directory {directory}/ next to main.py. Pass its name to load_agent()."
    top_level = module.partition(".")[0]
    if top_level == directory:
        return (
            f"{directory}/ imports {module}, and has no such file. Add it, or correct the import."
        )
    return (
        f"{directory}/ imports {module}, which is not installed. If it is a package, add it to the "
        "`function` group in pyproject.toml and run `make requirements`. If it is this "
        f"directory's own name, rename the directory to {top_level}/ and write "
        f'load_agent("{top_level}") in main.py. '
        f"If it is a file in the directory, import it as .{top_level}"
    )
