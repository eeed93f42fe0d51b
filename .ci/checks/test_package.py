"""The installed package, and the projects that `adk-function init` creates from it."""

import re
import shutil
import zipfile

import pytest

from tests.adk_function.support.install import (
    copy_template,
    create_virtualenv,
    run_command,
    run_uv,
    write_files,
)
from tests.adk_function.support.processes import BIN, ROOT, build_model_env, start_function_server

EXTRAS = {
    "idempotency": {"AGENT_IDEMPOTENCY_URI": "s3://bucket"},
    "tracing": {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9"},
    "postgres": {"AGENT_MEMORY_URI": "sqlspec+postgresql://127.0.0.1:9/db"},
    "s3": {"AGENT_ARTIFACT_URI": "s3://bucket"},
    "gcs": {"AGENT_ARTIFACT_URI": "gs://bucket"},
}
OFFLINE = {"UV_OFFLINE": "1", "PYTHONPATH": ""}


def build_wheel(source):
    run_uv("build", "--wheel", cwd=source)
    [wheel] = (source / "dist").glob("*.whl")
    return wheel


def read_tree(directory):
    """Return the content of each file in `directory`, without generated directories."""
    files = (file.relative_to(directory) for file in directory.rglob("*") if file.is_file())
    return {
        str(file): (directory / file).read_bytes()
        for file in files
        if not {".venv", ".pytest_cache", "__pycache__"} & set(file.parts)
    }


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_package_creates_a_project_for_an_existing_agent(tmp_path, gemini, origin):
    template = write_files(copy_template(tmp_path / "template"), {"agent/.env": "SECRET=1"})
    if origin == "wheel":
        package = build_wheel(template)
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], ["commit", "-m", "Start", "--no-gpg-sign"]):
            run_command(*git, *command, cwd=template)
        package = f"adk-function @ git+{template.as_uri()}"
    pins = ROOT / "requirements.txt"
    bin_directory = create_virtualenv(tmp_path / "venv", package, "--constraint", pins)

    agent = shutil.copytree(template / "agent", tmp_path / "helper")
    write_files(agent, {"__init__.py": "import helper.agent"})
    project = tmp_path / "project"
    run_command(bin_directory / "adk-function", "init", project, "--agent", agent, **OFFLINE)
    assert read_tree(project / "helper") == read_tree(agent)
    [wheel] = (project / "vendor").iterdir()
    names = zipfile.ZipFile(wheel).namelist()
    assert "adk_function/py.typed" in names
    assert all(name.startswith("adk_function") for name in names)
    assert not [name for name in names if name.endswith(("/.env", ".pyc", "direct_url.json"))]

    run_uv("pip", "install", "--reinstall-package=adk-function", "-p", tmp_path / "venv", wheel)
    model_env = build_model_env(gemini.url)
    with start_function_server(project, bin_directory, **model_env, **OFFLINE) as server:
        assert server.post("hi").json()["text"] == "You said: hi"
    assert "1 passed" in run_command(BIN / "pytest", cwd=project)

    for extra, variable in EXTRAS.items() if origin == "wheel" else ():
        with pytest.raises(AssertionError, match=rf"Install adk-function\[{extra}\]"):
            start_function_server(project, bin_directory, **variable, **OFFLINE).__enter__()


def test_generated_project_passes_its_tests_before_and_after_an_upgrade(tmp_path):
    project = tmp_path / "project"
    run_command(BIN / "python", "-m", "adk_function", "init", project, UV_OFFLINE="1")
    original_files = read_tree(project)
    assert read_tree(project / "agent") == read_tree(ROOT / "agent")
    run_uv("venv", "--python", BIN / "python", project / ".venv")
    (project / ".venv" / "bin" / "uv").symlink_to(BIN / "uv")  # make would download it.
    assert " passed" in run_command("make", "test", cwd=project, **OFFLINE)
    run_command("make", "requirements", cwd=project, **OFFLINE)
    assert read_tree(project) == original_files

    template = copy_template(tmp_path / "template")
    pyproject = (template / "pyproject.toml").read_text()
    changelog = (template / "CHANGELOG.md").read_text()
    files = {
        "pyproject.toml": re.sub(r'(?m)^version = ".*"', 'version = "99.0.0"', pyproject),
        "CHANGELOG.md": f"## 99.0.0\n### Upgrade steps\nRename a setting.\n{changelog}",
    }
    wheel = build_wheel(write_files(template, files))
    output = run_command("make", "upgrade", f"FROM={wheel}", cwd=project, **OFFLINE)
    assert (output.count("Upgrade steps for"), "Rename a setting." in output) == (1, True)

    changed_names = {name for name, _ in read_tree(project).items() ^ original_files.items()}
    [old_wheel] = (name for name in original_files if name.startswith("vendor/"))
    assert changed_names == {"requirements.txt", old_wheel, f"vendor/{wheel.name}"}
    assert "adk-function==99.0.0" in run_uv(
        "pip", "list", "--format=freeze", "-p", project / ".venv"
    )
    assert " passed" in run_command("make", "test", cwd=project, **OFFLINE)
