"""`adk-function eval`: run ADK's evaluation on the agent, and fail if a case fails.

Unlike `adk eval`, ADK's `AgentEvaluator` raises an exception for a failed case.
"""

import argparse
import asyncio
import json
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

from google.adk.apps import App
from google.adk.evaluation import AgentEvaluator
from google.adk.evaluation.eval_config import EvalConfig, get_evaluation_criteria_or_default
from google.adk.evaluation.eval_set import EvalSet
from google.adk.evaluation.local_eval_sets_manager import convert_eval_set_to_pydantic_schema

from adk_function.cli.errors import CommandError
from adk_function.cli.project import Project
from adk_function.cli.terminal import escape_text
from adk_function.runtime.loader import load_agent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        help="eval sets or directories; by default tests/ and the sets that `adk web` saved",
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Evaluate each eval set. Raises `CommandError` at the first that fails."""
    project = Project.from_working_directory()
    project.load_settings()
    paths = arguments.paths or [
        *find_eval_files(project.root / "tests"),
        *sorted(project.agent_directory.glob("*.evalset.json")),
    ]
    files = [
        file for path in paths for file in (find_eval_files(path) if path.is_dir() else [path])
    ]
    # All files are parsed first, so that a syntax error in the last costs no model calls.
    eval_sets = [(file, parse_file(file, parse_eval_set), load_criteria(file)) for file in files]
    if not any(eval_set.eval_cases for _, eval_set, _ in eval_sets):
        raise CommandError("There is no eval case in a *.test.json or *.evalset.json file.")
    asyncio.run(evaluate_sets(load_agent(project.agent_directory.name).app, eval_sets))


async def evaluate_sets(app: App, eval_sets: list[tuple[Path, EvalSet, EvalConfig]]) -> None:
    """Evaluate `app` on each file's eval set with its criteria, and print the result."""
    for file, eval_set, criteria in eval_sets:
        if not eval_set.eval_cases:  # `adk web` creates a set before its first case.
            print(f"Empty: {file}")
            continue
        try:
            with redirect_stdout(StringIO()) as tables:
                await AgentEvaluator.evaluate_eval_set(
                    app, eval_set, eval_config=criteria, num_runs=1
                )
        except AssertionError as error:
            report = f"{tables.getvalue()}Failed: {file}\n{error}"
            raise CommandError(escape_text(report)) from None
        print(f"Passed: {file}")


def find_eval_files(directory: Path) -> list[Path]:
    """List the eval sets under `directory`."""
    return sorted([*directory.rglob("*.test.json"), *directory.rglob("*.evalset.json")])


def parse_file[T](file: Path, parse: Callable[[str], T]) -> T:
    """Apply `parse` to the text of `file`. Raises `CommandError`, which names the file."""
    try:
        return parse(file.read_text("utf-8-sig"))
    except (OSError, ValueError, KeyError, TypeError) as error:
        message = f"{file} cannot be read. {type(error).__name__}: {error}"
        raise CommandError(escape_text(message)) from None


def parse_eval_set(text: str) -> EvalSet:
    """Parse an eval set. In ADK's older formats it is a list of cases, or of one case's turns."""
    if not isinstance(data := json.loads(text), list):
        return EvalSet.model_validate_json(text)
    cases: Any = data if all("data" in item for item in data) else [{"name": "case", "data": data}]
    return convert_eval_set_to_pydantic_schema("cases", cases)


def load_criteria(eval_file: Path) -> EvalConfig:
    """Read the `test_config.json` beside `eval_file`, or else return ADK's defaults."""
    if (config_file := eval_file.with_name("test_config.json")).exists():
        return parse_file(config_file, EvalConfig.model_validate_json)
    return get_evaluation_criteria_or_default(None)
