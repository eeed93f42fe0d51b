"""Checking the files that gcloud is about to upload."""

import re
from pathlib import Path

from adk_function.cli.errors import CommandError
from adk_function.cli.gcloud import Gcloud
from adk_function.cli.project import Project

PRIVATE_KEY_HEADER = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")


def check_upload(gcloud: Gcloud, project: Project) -> None:
    """Raise `CommandError` if `.gcloudignore` admits a secret or excludes a required file.

    `.gcloudignore` recognizes private keys and virtual environments only by their usual names.
    """
    listing = gcloud.read_text("meta", "list-files-for-upload", str(project.root))
    paths = [Path(line) for line in listing.splitlines()]
    for path in paths:
        file = project.root / path
        if path.name in {"pyvenv.cfg", ".env"} or PRIVATE_KEY_HEADER.search(file.read_bytes()):
            raise CommandError(
                f"{path} belongs to a private key, local settings or a virtual environment. "
                "Add it to .gcloudignore."
            )
    for file in (project.settings_file, *project.list_wheels()):
        if file.exists() and (path := file.relative_to(project.root)) not in paths:
            raise CommandError(f"The function needs {path}. Add `!/{path}` to .gcloudignore.")
