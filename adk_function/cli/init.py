"""`adk-function init`: create a project that depends on a vendored wheel of this library."""

import argparse
import json
import re
import shutil
import tomllib
from pathlib import Path
from string import Template

from adk_function.cli.errors import CommandError
from adk_function.cli.wheel import create_wheel

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
MAKEFILE_MARKER = b"\n# Library development."
AGENT_ENTRY_FILES = ("agent.py", "__init__.py", "root_agent.yaml")
IGNORED_AGENT_FILES = shutil.ignore_patterns(".git", ".adk", ".venv*", "venv", "__pycache__")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("directory", type=Path, help="a new or empty directory")
    parser.add_argument(
        "--agent", type=Path, metavar="PATH", help="an ADK agent's directory, instead of the sample"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Write the project's files."""
    directory: Path = arguments.directory
    agent_source: Path | None = arguments.agent and arguments.agent.resolve()
    validate_paths(directory, agent_source)
    agent_name = choose_agent_name(agent_source) if agent_source else "agent"
    with create_wheel() as wheel:
        bundled_files = wheel.read_bundled_files()
        files = build_project_files(bundled_files, agent_name, wheel.path)
    if agent_source:
        files["tests/test_agent.py"] = render_template("test_agent.py", agent_name=agent_name)
        shutil.copytree(agent_source, directory / agent_name, ignore=IGNORED_AGENT_FILES)
    else:
        files |= select_files(bundled_files, "sample/")
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    print(f"Created {directory}. In it, run `make test`, `make run`, `make setup`, `make deploy`.")
    if agent_source:
        print(describe_dependency_step(directory / agent_name))


def describe_dependency_step(agent_directory: Path) -> str:
    """Return the instruction for declaring the packages of the agent in `agent_directory`."""
    name = agent_directory.name
    step = "Add the packages that it imports"
    if (agent_directory / "requirements.txt").is_file():
        step = f"{name}/requirements.txt is not installed or read. Add its packages"
    return (
        f"The agent is in {name}/. {step} to the `function` group in pyproject.toml, and run "
        "`make requirements`."
    )


def validate_paths(directory: Path, agent_source: Path | None) -> None:
    """Raise `CommandError` unless `directory` is empty and `agent_source` holds an ADK agent."""
    if directory.is_file() or any(path.name != ".git" for path in directory.glob("*")):
        raise CommandError(f"{directory} is not an empty directory.")
    if agent_source is None:
        return
    if not agent_source.exists():
        raise CommandError(f"{agent_source} does not exist.")
    if not agent_source.is_dir():
        raise CommandError(f"{agent_source} is a file. Pass the agent's directory to --agent.")
    if not any((agent_source / name).is_file() for name in AGENT_ENTRY_FILES):
        raise CommandError(f"{agent_source} has none of {', '.join(AGENT_ENTRY_FILES)}.")
    if directory.resolve().is_relative_to(agent_source):
        raise CommandError(f"{directory} is inside the agent's directory. Choose another.")


def choose_agent_name(agent_source: Path) -> str:
    """Return "agent", or the directory's own name if the agent's files refer to it by that name."""
    name = agent_source.name
    if not name.isidentifier():
        return "agent"
    reference = re.compile(rf"(?<![\w.])(?:(?:from|import) +{name}\b|{name}[./]\w)".encode())
    for parent, subdirectories, file_names in agent_source.walk():
        ignored_names = IGNORED_AGENT_FILES(str(parent), subdirectories)
        subdirectories[:] = set(subdirectories) - ignored_names
        sources = (parent / file for file in file_names if file.endswith((".py", ".yaml", ".yml")))
        if any(reference.search(source.read_bytes()) for source in sources):
            return name
    return "agent"


def build_project_files(
    bundled_files: dict[str, bytes], agent_name: str, wheel_path: Path
) -> dict[str, bytes]:
    """Return every file but the agent and its tests, derived from the library's own repository."""
    files = select_files(bundled_files, "project/")
    files[f"vendor/{wheel_path.name}"] = wheel_path.read_bytes()
    files["Makefile"] = files["Makefile"].partition(MAKEFILE_MARKER)[0]
    files["main.py"] = files["main.py"].replace(b'("agent")', f'("{agent_name}")'.encode())
    files["requirements.txt"] = re.sub(
        rb"(?m)^(?=\w)",
        f"./vendor/{wheel_path.name}\n".encode(),
        files["requirements.txt"],
        count=1,
    )
    files["README.md"] = render_template("README.md", agent_name=agent_name)
    pyproject = tomllib.loads(bundled_files["pyproject.toml"].decode())
    pytest_options = pyproject["tool"]["pytest"]["ini_options"]
    files["pyproject.toml"] = render_template(
        "pyproject.toml",
        pytest_options="\n".join(f"{k} = {json.dumps(v)}" for k, v in pytest_options.items()),
        **{name: json.dumps(group) for name, group in pyproject["dependency-groups"].items()},
    )
    return files


def select_files(files: dict[str, bytes], prefix: str) -> dict[str, bytes]:
    """Return the `files` whose names start with `prefix`, with that prefix removed."""
    return {name.removeprefix(prefix): files[name] for name in files if name.startswith(prefix)}


def render_template(name: str, **values: str) -> bytes:
    """Substitute `values` in `templates/NAME.template`."""
    text = (TEMPLATE_DIRECTORY / f"{name}.template").read_text("utf-8")
    return Template(text).substitute(values).encode()
