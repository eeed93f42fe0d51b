"""Installing as a user would, but from uv's cache, which `make test` has filled."""

import shutil
import subprocess
import sys
from pathlib import Path

from .processes import BIN, ROOT, build_environment


def run_command(*command: object, cwd: Path = ROOT, **env: str) -> str:
    arguments = [str(word) for word in command]
    process = subprocess.run(
        arguments, cwd=cwd, env=build_environment(**env), capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_uv(*arguments: object, cwd: Path = ROOT) -> str:
    return run_command(BIN / "uv", "--offline", *arguments, cwd=cwd)


def create_virtualenv(directory: Path, *requirements: object, cwd: Path = ROOT) -> Path:
    """Create a virtualenv with `requirements`, and return its `bin` directory."""
    run_uv("venv", "--python", sys.executable, directory)
    run_uv("pip", "install", "--compile-bytecode", "--python", directory, *requirements, cwd=cwd)
    run_command(BIN / "pip", "--python", directory, "check")
    return directory / "bin"


def copy_template(directory: Path) -> Path:
    """Copy the project with a custom agent that reads its instruction from a data file."""
    ignored = shutil.ignore_patterns(
        "agent",
        ".venv*",
        ".git",
        ".env",
        ".*_cache",
        "__pycache__",
        ".hypothesis",
        "node_modules",
        ".conversation-key",
    )
    shutil.copytree(ROOT, directory, ignore=ignored)
    write_files(
        directory, {"agent/__init__.py": "", "agent/data/keywords.json": '"From a data file."'}
    )
    return write_files(directory, {"agent/agent.py": CUSTOM_AGENT_SOURCE})


def write_files(directory: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


CUSTOM_AGENT_SOURCE = """
from pathlib import Path
from google.adk.agents import LlmAgent

instruction = (Path(__file__).parent / "data" / "keywords.json").read_text()
root_agent = LlmAgent(name="stranger", instruction=instruction)
"""


def build_make_command(*arguments: str) -> list[str]:
    """Return a make command that uses this checkout's environments without reinstalling them."""
    environments = {"VENV": BIN.parent, "EVAL": ROOT / ".venv-eval"}
    return [
        "make",
        *(f"--assume-old={path}/.installed" for path in environments.values()),
        *(f"{name}={path}" for name, path in environments.items()),
        *arguments,
    ]
