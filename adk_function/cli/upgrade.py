"""`adk-function upgrade`: replace a project's vendored wheel with the running library."""

import argparse
import re
import shutil
import subprocess
from pathlib import Path

from packaging.version import Version

from adk_function.cli.errors import CommandError
from adk_function.cli.project import Project
from adk_function.cli.wheel import Wheel, create_wheel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments. It has none."""


def run_command(arguments: argparse.Namespace) -> None:
    """Replace the wheel, pin the requirements again, and print the upgrade steps."""
    project = Project.from_working_directory()
    if len(wheel_paths := project.list_wheels()) != 1:
        raise CommandError(
            "vendor/ must hold exactly one adk_function wheel, as `adk-function init` leaves it. "
            "To upgrade a clone of the library's repository, merge the new version with git."
        )
    old_wheel = Wheel(wheel_paths[0])
    with create_wheel() as wheel:
        if Version(wheel.version) < Version(old_wheel.version):
            raise CommandError(
                f"The project has version {old_wheel.version}, and this command is the older "
                f"{wheel.version}. Run `make upgrade FROM=` with a newer one."
            )
        changelog = wheel.read_bundled_files()["CHANGELOG.md"].decode()
        replace_wheel(project, old_wheel.path, wheel.path)
    print(f"Replaced adk-function {old_wheel.version} with {wheel.version}.")
    steps = extract_upgrade_steps(changelog, Version(old_wheel.version))
    print(steps or "There are no upgrade steps.")
    print("Run `make test`, and commit vendor/ and requirements.txt.")


def replace_wheel(project: Project, old_path: Path, new_path: Path) -> None:
    """Swap the wheels and run `make requirements`. If that fails, restore the project's files."""
    requirements_file, destination = (
        project.root / "requirements.txt",
        old_path.with_name(new_path.name),
    )
    originals = {file: file.read_bytes() for file in (old_path, requirements_file)}
    try:
        old_path.unlink()
        shutil.copy(new_path, destination)
        pins = originals[requirements_file].replace(old_path.name.encode(), new_path.name.encode())
        requirements_file.write_bytes(pins)
        if subprocess.run(["make", "--silent", "requirements"], cwd=project.root).returncode:
            raise CommandError("`make requirements` failed, so the project keeps its version.")
    except BaseException:
        destination.unlink(missing_ok=True)
        for file, content in originals.items():
            file.write_bytes(content)
        raise


def extract_upgrade_steps(changelog: str, old_version: Version) -> str:
    """Return the "Upgrade steps" of each release after `old_version`, oldest first."""
    sections = []
    for version, body in re.findall(r"(?ms)^## (\d\S*)(.*?)(?=^## |\Z)", changelog):
        steps = re.search(r"(?ms)^### Upgrade steps(.*?)(?=^### |\Z)", body)
        if steps and Version(version) > old_version:
            sections.append(f"\nUpgrade steps for {version}:\n\n{steps[1].strip()}\n")
    return "".join(reversed(sections))
