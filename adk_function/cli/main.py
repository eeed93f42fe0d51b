"""The command table and the entry point.

Each command's module defines `add_arguments(parser)` and `run_command(arguments)`. Only the module
of the requested command is imported, because some need optional packages.
"""

import argparse
import importlib
import sys
from typing import NamedTuple

from adk_function.cli.errors import CommandError
from adk_function.errors import SetupError


class Command(NamedTuple):
    """The name of a command's module in this package, and its line in `--help`."""

    module_name: str
    summary: str


COMMANDS = {
    "init": Command("init", "Create a project."),
    "upgrade": Command("upgrade", "Replace a project's wheel with this version of the library."),
    "run": Command("run", "Serve the agent on this machine, and reload it when a file changes."),
    "chat": Command("chat", "Talk to a running function."),
    "inspect": Command("inspect_conversation", "Print the conversation in a saved token."),
    "eval": Command("evaluate", "Run ADK's evaluation."),
    "setup": Command("setup", "Create the Google Cloud resources that the agent needs."),
    "deploy": Command("deploy", "Deploy the function."),
    "redrive": Command("redrive", "List the dead letters and send them again."),
}


def main() -> None:
    """Parse `sys.argv` and run the command, in the project that is the working directory."""
    parser = argparse.ArgumentParser(prog="adk-function")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.summary, description=command.summary)
        if sys.argv[1:2] == [name]:
            module = importlib.import_module(f"{__package__}.{command.module_name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run_command)
    arguments = parser.parse_args()
    try:
        arguments.run_command(arguments)
    except (CommandError, SetupError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
