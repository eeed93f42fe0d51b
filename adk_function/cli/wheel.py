"""A wheel of the running library, which `init` and `upgrade` put in a project's `vendor/`."""

import base64
import csv
import hashlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from adk_function.cli.errors import CommandError

PACKAGE_PARENT = Path(__file__).parents[2]
INSTALLER_FILES = {
    *("INSTALLER", "RECORD", "REQUESTED"),
    *("direct_url.json", "uv_build.json", "uv_cache.json"),
}
"""What pip and uv write to `.dist-info`. `direct_url.json` may hold a private repository's URL."""


@dataclass(frozen=True)
class Wheel:
    """A wheel file of this library."""

    path: Path

    @property
    def version(self) -> str:
        """The library's version, from the file name."""
        return self.path.name.split("-")[1]

    def read_bundled_files(self) -> dict[str, bytes]:
        """Return the files that `extra-metadata` in `pyproject.toml` lists, by their name there."""
        prefix = f"adk_function-{self.version}.dist-info/extra_metadata/"
        with zipfile.ZipFile(self.path) as archive:
            names = [name for name in archive.namelist() if name.startswith(prefix)]
            return {name.removeprefix(prefix): archive.read(name) for name in names}


@contextmanager
def create_wheel() -> Iterator[Wheel]:
    """Yield a temporary wheel, built from the source checkout or else from the installed files."""
    with tempfile.TemporaryDirectory() as name:
        output_directory = Path(name)
        if any(PACKAGE_PARENT.glob("adk_function-*.dist-info")):
            repack_installed_files(output_directory)
        else:
            build_from_source(output_directory)
        [path] = output_directory.glob("*.whl")
        yield Wheel(path)


def build_from_source(output_directory: Path) -> None:
    """Build the source checkout with uv. Raises `CommandError`."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if not (uv := shutil.which("uv", path=search_path)):
        raise CommandError("Building the wheel from a source checkout needs uv: pip install uv")
    command = [uv, "build", "--quiet", "--wheel", "--out-dir", str(output_directory)]
    if subprocess.run([*command, "--python", sys.executable], cwd=PACKAGE_PARENT).returncode:
        raise CommandError(f"The library in {PACKAGE_PARENT} could not be built.")


def repack_installed_files(output_directory: Path) -> None:
    """Rebuild the wheel that was installed, since an installer does not keep the original."""
    installed = distribution("adk-function")
    stem, record = f"adk_function-{installed.version}", io.StringIO()
    record_writer, record_name = csv.writer(record), f"{stem}.dist-info/RECORD"
    with zipfile.ZipFile(output_directory / f"{stem}-py3-none-any.whl", "w") as archive:
        for file in sorted(installed.files or ()):
            if file.parts[0] == ".." or file.suffix == ".pyc" or file.name in INSTALLER_FILES:
                continue
            content = file.read_binary()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            record_writer.writerow([file, f"sha256={digest.decode()}", len(content)])
            write_entry(archive, str(file), content)
        record_writer.writerow([record_name, "", ""])
        write_entry(archive, record_name, record.getvalue().encode())


def write_entry(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    """Add a world-readable file with a constant date, so that the wheel is reproducible."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o100644 << 16
    archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
