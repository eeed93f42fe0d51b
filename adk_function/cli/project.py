"""The files of the user's project."""

import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dotenv import dotenv_values

from adk_function.cli.errors import CommandError
from adk_function.settings import (
    SETTINGS_FILE,
    Settings,
    find_agent_directory,
    list_env_files,
    load_settings,
)
from adk_function.startup import prioritize_agent_package


@dataclass(frozen=True)
class Project:
    """A directory that has a `main.py`."""

    root: Path

    @classmethod
    def from_working_directory(cls) -> Self:
        """Return the project in the working directory. Raises `CommandError` if there is none."""
        project = cls(Path.cwd())
        if not project.main_file.is_file():
            raise CommandError(
                f"{project.root} has no main.py. Run this command in a project's directory, or "
                "create a project with `adk-function init DIRECTORY`."
            )
        return project

    @property
    def main_file(self) -> Path:
        """The function's entry point."""
        return self.root / "main.py"

    @property
    def settings_file(self) -> Path:
        """The committed settings, which are deployed with the source."""
        return self.root / SETTINGS_FILE

    @property
    def key_file(self) -> Path:
        """The conversation key that `make run` generates."""
        return self.root / ".conversation-key"

    @property
    def agent_directory(self) -> Path:
        """The directory that `main.py` passes to `load_agent`."""
        return self.root / find_agent_directory(self.main_file)

    def list_wheels(self) -> list[Path]:
        """List the library's wheels in `vendor/`. A clone of the library's repository has none."""
        return sorted(self.root.glob("vendor/adk_function-*.whl"))

    def read_runtime(self) -> str:
        """Return the runtime for `.python-version`, or else for the running Python."""
        version = platform.python_version()
        if (version_file := self.root / ".python-version").exists():
            version = version_file.read_text("utf-8-sig").strip()
        return "python" + "".join(version.split(".")[:2])

    def load_settings(self) -> Settings:
        """Load the env files into `os.environ`, make the agent importable, and return settings."""
        prioritize_agent_package(self.agent_directory)
        return load_settings(self.main_file)

    def read_committed_variables(self) -> dict[str, str]:
        """Read `settings.env`."""
        return read_env_file(self.settings_file)

    def read_local_variables(self) -> dict[str, str]:
        """Read the `.env` files, which are never deployed."""
        files = reversed(list_env_files(self.agent_directory))
        return {name: value for file in files for name, value in read_env_file(file).items()}


def read_env_file(file: Path, *, interpolate: bool = True) -> dict[str, str]:
    """Return the variables in `file`, or none if it is missing. Raises `CommandError`."""
    try:
        variables = dotenv_values(file, encoding="utf-8-sig", interpolate=interpolate)
    except ValueError:
        raise CommandError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    return {normalize_name(name): value for name, value in variables.items() if value is not None}


def normalize_name(name: str) -> str:
    """Convert the name of an `AGENT_*` setting, which is case-insensitive, to upper case."""
    return name.upper() if name.upper().startswith("AGENT_") else name
