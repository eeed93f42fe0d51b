"""`adk-function run`: serve the function locally, and restart it when a file changes."""

import argparse
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from adk_function.cli.errors import CommandError
from adk_function.cli.project import Project, normalize_name
from adk_function.settings import list_env_files

HOST = "127.0.0.1"
STOPPED_STATUS = "The function has stopped. Save a fix to start it again."
WATCHED_SUFFIXES = {".py", ".yaml", ".yml", ".md", ".txt", ".jinja", ".j2"}
"""Other files are not watched, because the agent itself may write them."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("--port", type=int, default=8080)


def run_command(arguments: argparse.Namespace) -> None:
    """Serve the function until SIGINT or SIGTERM."""
    project = Project.from_working_directory()
    require_free_port(arguments.port)
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        # A handler that raised could leave Popen's lock held, and its `wait` would never return.
        signal.signal(signal_number, lambda number, _: received_signals.append(number))
    while not received_signals:
        # A reload empties the idempotency store, so that the same event runs the changed agent.
        with tempfile.TemporaryDirectory(prefix="agent-keys-") as store_directory:
            defaults = build_local_defaults(project, Path(store_directory))
            serve_until_changed(project, arguments.port, defaults, received_signals)


def build_local_defaults(project: Project, store_directory: Path) -> dict[str, str]:
    """Return the development settings that neither the environment nor an env file sets."""
    if not project.key_file.exists():
        project.key_file.touch(mode=0o600)
        project.key_file.write_text(secrets.token_urlsafe(32))
    defaults = {
        "AGENT_CONVERSATION_KEYS": project.key_file.read_text().strip(),
        "AGENT_LOG_CONTENT": "true",
    }
    if find_spec("obstore"):  # The `idempotency` extra.
        defaults["AGENT_IDEMPOTENCY_URI"] = store_directory.as_uri()
    variables = [*os.environ.items()]
    with suppress(CommandError):  # The server reports an unreadable file, and the watcher goes on.
        variables += project.read_local_variables().items()
        variables += project.read_committed_variables().items()
    configured_names = {normalize_name(name) for name, value in variables if value}
    return {name: value for name, value in defaults.items() if name not in configured_names}


def read_modification_times(project: Project) -> dict[Path, int]:
    """Return the modification time of each watched file that exists."""
    root, agent_directory = project.root, project.agent_directory
    files = [project.main_file, project.settings_file, *list_env_files(agent_directory)]
    files += root.glob("services.*")
    files.append(Path(sys.prefix, ".installed"))  # `make requirements` touches it.
    for source_directory in (agent_directory, root / "adk_function"):
        for parent, subdirectories, names in source_directory.walk():
            subdirectories[:] = [d for d in subdirectories if not d.startswith((".", "venv"))]
            files += [parent / name for name in names if Path(name).suffix in WATCHED_SUFFIXES]
    times = {}
    for file in files:
        with suppress(OSError):  # Editors replace a file to save it.
            times[file] = file.stat().st_mtime_ns
    return times


def is_listening(port: int) -> bool:
    """Return whether a local server accepts connections on `port`."""
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def require_free_port(port: int) -> None:
    """Raise `CommandError` if `port` is in use."""
    if is_listening(port):
        raise CommandError(f"Port {port} is in use. Stop that server, or choose another PORT=.")


@contextmanager
def serve_in_background(port: int) -> Iterator[None]:
    """Run this command in a child process during the block, and print its warnings and errors.

    Raises `CommandError` if the function does not start.
    """
    Project.from_working_directory()  # Outside a project, this raises a clearer error.
    command = [sys.executable, "-m", "adk_function", "run", f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as child:
        try:
            assert child.stdout
            lines = (line for line in child.stdout if " INFO " not in line)
            while not (line := next(lines, STOPPED_STATUS)).startswith("Listening on"):
                if line.strip() == STOPPED_STATUS:
                    raise CommandError("The function did not start. Fix the error above.")
                print(line, end="")
            print(line, end="")
            threading.Thread(target=sys.stdout.writelines, args=[lines], daemon=True).start()
            yield
        finally:
            child.terminate()
            child.wait()


def serve_until_changed(
    project: Project, port: int, defaults: dict[str, str], received_signals: list[int]
) -> None:
    """Run the Functions Framework and print its status, until a file changes or a signal arrives.

    After one signal in `received_signals`, requests in flight may finish. A second kills it.
    """
    initial_times, printed_status = read_modification_times(project), ""
    framework = Path(sys.executable).with_name("functions-framework")
    command = [str(framework), "--target", "handle", "--host", HOST, "--port", str(port)]
    environment = {**os.environ, **defaults, "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, cwd=project.root, env=environment) as server:
        try:
            while not received_signals and read_modification_times(project) == initial_times:
                status = printed_status
                if server.poll() is not None:
                    status = STOPPED_STATUS
                elif not printed_status and is_listening(port):
                    status = f"Listening on http://{HOST}:{port}. Edit the agent, and it reloads."
                if status != printed_status:
                    print(printed_status := status, flush=True)
                time.sleep(0.2)
        finally:
            server.terminate()
            while server.poll() is None and len(received_signals) < 2:
                time.sleep(0.05)
            server.kill()
