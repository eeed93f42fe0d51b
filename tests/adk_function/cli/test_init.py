"""The parts of `init` and `upgrade` that need no wheel. .ci/checks runs the whole commands."""

import pytest
from packaging.version import Version

from adk_function.cli.errors import CommandError
from adk_function.cli.init import choose_agent_name, describe_dependency_step, validate_paths
from adk_function.cli.upgrade import extract_upgrade_steps, replace_wheel
from tests.adk_function.support.install import write_files


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"agent.py": "from .tools import f\nAgent(name='weather')  # Reports weather."}, "agent"),
        ({"agent.py": "", ".venv/lib.py": "import weather"}, "agent"),
        ({"sub/tools.py": "from weather import prompts"}, "weather"),
        ({"root_agent.yaml": "tools:\n  - name: weather.tools.get_forecast"}, "weather"),
    ],
)
def test_agent_keeps_its_directory_name_only_if_it_refers_to_it(tmp_path, files, expected):
    assert choose_agent_name(write_files(tmp_path / "weather", files)) == expected


@pytest.mark.parametrize(
    ("directory", "agent", "expected"),
    [
        ("agent", "agent", "not an empty directory"),
        ("main.py", "agent", "not an empty directory"),
        ("new", "missing", "does not exist"),
        ("new", "main.py", "is a file"),
        ("new", ".", "has none of agent.py"),
        ("agent/new", "agent", "inside the agent's directory"),
    ],
)
def test_invalid_paths_are_refused(project, directory, agent, expected):
    with pytest.raises(CommandError, match=expected):
        validate_paths(project.root / directory, project.root / agent)


def test_agent_requirements_file_is_named_if_it_exists(project):
    assert "requirements.txt" not in describe_dependency_step(project.agent_directory)
    (project.agent_directory / "requirements.txt").write_text("httpx")
    assert "agent/requirements.txt" in describe_dependency_step(project.agent_directory)


def test_upgrade_steps_cover_each_newer_release_oldest_first():
    changelog = "# Changelog\n" + "".join(
        f"## {version}\nIntro\n### Upgrade steps\nStep {version}\n### Added\nFeature\n"
        for version in ("0.10.0", "0.9.0", "0.4.0")
    )
    steps = extract_upgrade_steps(changelog, Version("0.4.0"))
    assert [line for line in steps.splitlines() if line] == [
        *("Upgrade steps for 0.9.0:", "Step 0.9.0"),
        *("Upgrade steps for 0.10.0:", "Step 0.10.0"),
    ]


@pytest.mark.subprocess
def test_failed_upgrade_restores_the_wheel_and_the_pins(project):
    old, new = "vendor/adk_function-1-py3-none-any.whl", "adk_function-2-py3-none-any.whl"
    files = {old: "old", new: "new", "requirements.txt": old, "Makefile": "requirements: ; false"}
    root = write_files(project.root, files)
    with pytest.raises(CommandError, match="keeps its version"):
        replace_wheel(project, root / old, root / new)
    assert [wheel.read_text() for wheel in project.list_wheels()] == ["old"]
    assert (root / "requirements.txt").read_text() == old
