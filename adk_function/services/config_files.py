"""Load `services.yaml` and `services.py`, which add URI schemes to ADK's service registry."""

import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import yaml
from google.adk.cli.service_registry import get_service_registry
from pydantic import BaseModel, Field, ImportString, ValidationError

from adk_function.errors import SetupError


class ServiceEntry(BaseModel):
    """One scheme in `services.yaml`."""

    scheme: str
    type: Literal["session", "memory", "artifact", "task_store"]
    factory: ImportString[Callable[..., Any]] = Field(alias="class")


class ServicesFile(BaseModel, extra="forbid"):
    """The contents of `services.yaml`."""

    services: list[ServiceEntry] = []


def register_services(root: Path, agent_directory: str) -> None:
    """Load the service files in `root` and `agent_directory`, as ADK's commands do.

    YAML files load first so that Python files take precedence. Unlike ADK's loader, this raises
    `SetupError` for an invalid file.
    """
    directories = (root, root / agent_directory)
    file_names = ("services.yaml", "services.yml", "services.py")
    for file in filter(
        Path.exists, (directory / name for name in file_names for directory in directories)
    ):
        try:
            if file.suffix == ".py":
                execute_module(file, root)
            else:
                register_yaml_services(file)
        except ValidationError as error:
            messages = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise SetupError(f"{file} is broken. {'. '.join(messages)}") from None
        except Exception as error:
            raise SetupError(f"{file} is broken. {type(error).__name__}: {error}") from error


def execute_module(file: Path, root: Path) -> None:
    """Execute `file` under its module name relative to `root`, so that relative imports work."""
    name = ".".join(file.relative_to(root).with_suffix("").parts)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    assert spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def register_yaml_services(file: Path) -> None:
    """Register the memory and artifact schemes of a YAML file."""
    for entry in ServicesFile.model_validate(yaml.safe_load(file.read_bytes()) or {}).services:
        if entry.type in {"memory", "artifact"}:
            register = getattr(get_service_registry(), f"register_{entry.type}_service")
            register(entry.scheme.lower(), partial(create_service, entry.factory))


def create_service(factory: Callable[..., Any], uri: str, **options: Any) -> Any:
    """Call `factory` with the arguments that ADK passes to a service class."""
    return factory(uri=uri, **options)
