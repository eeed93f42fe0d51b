"""Running gcloud: arguments as a list, secrets on standard input, and never a shell."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from adk_function.cli.errors import CommandError

PROPAGATION_ERROR = re.compile(
    r"service account \S+ (does not exist|not found)|Unknown service account|SERVICE_DISABLED"
    r"|concurrent policy changes|Eventarc Service Agent|service account for your bucket",
    re.IGNORECASE,
)
"""Errors that end once a new account, role binding or API has propagated."""
PERMISSION_ERROR = re.compile(r"PERMISSION_DENIED|\b403\b|does not have permission|denied")
PERMISSION_NAME = re.compile(
    r"\b(?:cloudfunctions|eventarc|iam|pubsub|resourcemanager|run|secretmanager|serviceusage"
    r"|storage)\.(?!googleapis|gserviceaccount)[a-zA-Z]+\.[a-zA-Z]+\b"
)
ROLES_BY_COMMAND_GROUP = {
    "eventarc": "roles/eventarc.admin",
    "functions": "roles/cloudfunctions.developer and roles/iam.serviceAccountUser",
    "iam": "roles/iam.serviceAccountAdmin",
    "projects": "roles/resourcemanager.projectIamAdmin",
    "pubsub": "roles/pubsub.admin",
    "run": "roles/run.admin",
    "secrets": "roles/secretmanager.admin",
    "services": "roles/serviceusage.serviceUsageAdmin",
    "storage": "roles/storage.admin",
}


class GcloudError(CommandError):
    """gcloud exited with a non-zero status. `stderr` holds what it printed."""

    def __init__(self, arguments: tuple[str, ...], stderr: str) -> None:
        self.stderr = stderr
        lines = [f"This command failed: {format_command(arguments)}", stderr.strip()]
        if PERMISSION_ERROR.search(stderr) and (roles := ROLES_BY_COMMAND_GROUP.get(arguments[0])):
            if permission := PERMISSION_NAME.search(stderr):
                lines.append(f"The missing permission is {permission[0]}.")
            lines.append(f"`gcloud {arguments[0]}` commands need {roles}.")
        super().__init__("\n".join(lines))


def run_gcloud(*arguments: str, stdin: str = "", show_progress: bool = False) -> str:
    """Run gcloud once and return its standard output. Raises `CommandError` or `GcloudError`.

    With `show_progress`, its output goes to the terminal as it arrives, and "" is returned.
    """
    if not (executable := shutil.which("gcloud")):
        raise CommandError("gcloud is not on PATH. See https://cloud.google.com/sdk/docs/install.")
    command, pipe = [executable, *arguments], subprocess.PIPE
    if show_progress:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=pipe, text=True) as process:
            stdout = stderr = ""
            for line in process.stderr or ():
                print(line, end="", file=sys.stderr, flush=True)
                stderr += line
        # The progress has been printed, so the exception repeats only the error.
        exit_status, stderr = process.returncode, stderr[max(stderr.find("ERROR:"), 0) :]
    else:
        result = subprocess.run(command, input=stdin, capture_output=True, text=True)
        exit_status, stdout, stderr = result.returncode, result.stdout, result.stderr
    if exit_status:
        raise GcloudError(arguments, stderr)
    return stdout


@dataclass(frozen=True)
class Gcloud:
    """Runs gcloud commands in one Google Cloud project. With `dry_run`, it only prints them."""

    project: str
    dry_run: bool = False
    retry_delays: tuple[float, ...] = (5, 10, 20, 40, 60, 60)
    execute: Callable[..., str] = run_gcloud

    def run(
        self,
        *arguments: str,
        stdin: str = "",
        retry_on: re.Pattern[str] | None = PROPAGATION_ERROR,
        show_progress: bool = False,
    ) -> None:
        """Print and run a command that changes something.

        It is retried after each of `retry_delays` while its error output matches `retry_on`.
        `stdin` is never printed. Raises `GcloudError`.
        """
        arguments = self.add_global_flags(arguments)
        print(format_command(arguments), flush=True)
        if not self.dry_run:
            self.run_with_retries(arguments, stdin, retry_on, show_progress)

    def read_text(self, *arguments: str, retry_on: re.Pattern[str] | None = None) -> str:
        """Return the output of a read-only command, or "" in a dry run. Raises `GcloudError`."""
        if self.dry_run:
            return ""
        return self.run_with_retries(self.add_global_flags(arguments), "", retry_on, False).strip()

    def read_json(self, *arguments: str, retry_on: re.Pattern[str] | None = None) -> Any:
        """Return the parsed output of a read-only command, or None in a dry run."""
        return json.loads(self.read_text(*arguments, "--format=json", retry_on=retry_on) or "null")

    def list_resources(self, *arguments: str) -> list[dict[str, Any]]:
        """Run a `list` command, waiting for an API that was just enabled. A dry run finds none."""
        return self.read_json(*arguments, retry_on=PROPAGATION_ERROR) or []

    def add_global_flags(self, arguments: tuple[str, ...]) -> tuple[str, ...]:
        """Insert `--project` and `--quiet` before the first flag, so that a later flag wins."""
        index = next((i for i, word in enumerate(arguments) if word[:2] == "--"), len(arguments))
        return (*arguments[:index], f"--project={self.project}", "--quiet", *arguments[index:])

    def run_with_retries(
        self,
        arguments: tuple[str, ...],
        stdin: str,
        retry_on: re.Pattern[str] | None,
        show_progress: bool,
    ) -> str:
        """Run gcloud until it succeeds, fails with another error, or has used every retry."""
        for delay in self.retry_delays:
            try:
                return self.execute(*arguments, stdin=stdin, show_progress=show_progress)
            except GcloudError as error:
                if not (retry_on and retry_on.search(error.stderr)):
                    raise
            print(f"# A recent change has not propagated yet. Retrying in {delay:g} s.", flush=True)
            time.sleep(delay)
        return self.execute(*arguments, stdin=stdin, show_progress=show_progress)


def format_command(arguments: tuple[str, ...]) -> str:
    """Format a gcloud command so that it can be pasted into a shell."""
    return shlex.join(["gcloud", *arguments])


def print_comment(text: str) -> None:
    """Print `text` as shell comments, so that the output of a dry run is a valid script."""
    for line in text.splitlines():
        print(f"# {line}", flush=True)
