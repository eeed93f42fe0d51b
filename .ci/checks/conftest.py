import shutil

import pytest

from tests.adk_function.support.cloud import FakeCloudServer
from tests.adk_function.support.processes import ROOT
from tests.adk_function.support.replies import require_tool

pytest_plugins = ["tests.adk_function.conftest"]


@pytest.fixture
def cloud(tmp_path):
    require_tool(shutil.which("gcloud"), "gcloud")
    with FakeCloudServer(tmp_path / "gcloud") as server:
        yield server


@pytest.fixture
def sample_directory(tmp_path_factory):
    """A copy of the sample project without a local `.env` file."""
    copy = tmp_path_factory.mktemp("sample")
    shutil.copytree(ROOT / "agent", copy / "agent", ignore=shutil.ignore_patterns(".*"))
    shutil.copy(ROOT / "main.py", copy)
    return copy
