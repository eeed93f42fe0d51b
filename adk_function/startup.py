"""The steps of a cold start that run before and after the agent is imported."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

from adk_function.http_client import get_tls_context
from adk_function.patches.allocator import retain_freed_memory
from adk_function.patches.gemini.request_body import can_prebuild_body
from adk_function.patches.gunicorn import select_server
from adk_function.settings import (
    Settings,
    describe_misspelled_settings,
    is_vertex_enabled,
    load_settings,
)
from adk_function.telemetry.logs import configure_logging, logger


def configure(main_file: str) -> Settings:
    """Read the settings and set up logging, before the agent is imported."""
    settings = load_settings(Path(main_file).resolve())
    prioritize_agent_package(settings.root / settings.folder)
    os.environ.setdefault("ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS", "false")
    configure_logging(settings)
    for warning in describe_misspelled_settings(os.environ):
        logger.warning(warning)
    select_server()
    return settings


def prioritize_agent_package(directory: Path) -> None:
    """Make the agent's `directory` take precedence over any installed package of the same name.

    The framework puts the project last on `sys.path`. Regardless of that order, Python prefers a
    regular package to a directory without `__init__.py`.
    """
    sys.path.insert(0, str(directory.parent))
    if directory.is_dir() and not (directory / "__init__.py").exists():
        spec = ModuleSpec(directory.name, loader=None)
        spec.submodule_search_locations = [str(directory)]
        sys.modules.setdefault(directory.name, module_from_spec(spec))


def warm_up() -> None:
    """Initialize the Gemini client before the port opens, and tune memory management."""
    with ThreadPoolExecutor() as executor:  # OpenSSL releases the GIL while it loads certificates.
        tls_future = executor.submit(get_tls_context)
        can_prebuild_body(is_vertex_enabled())
        tls_future.result()
    retain_freed_memory()
    gc.freeze()  # Exclude startup objects from garbage collection, which can then run less often.
    gc.set_threshold(20_000, 2, 1)  # Full collections are now cheap, and keep memory usage stable.
    gc.enable()
