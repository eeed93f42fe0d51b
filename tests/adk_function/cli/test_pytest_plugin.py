import pytest

from tests.adk_function.support.install import run_command, write_files
from tests.adk_function.support.processes import BIN

TEST_SOURCE = """
import os
import dotenv
from adk_function import has_credentials

BACKEND_URL = os.environ["BACKEND_URL"]
dotenv.load_dotenv(".env")

def test_environment():
    assert (BACKEND_URL, os.environ["TEAM"]) == ("local", "support")
    assert not has_credentials()
    assert "real-key" not in os.environ.values()
    assert os.environ["SEARCH_API_KEY"] == "exported"
"""
LOCAL_VARIABLES = """
BACKEND_URL=local
GOOGLE_API_KEY=real-key
OPENAI_API_KEY=real-key
GOOGLE_GENAI_USE_ENTERPRISE=true
"""


@pytest.mark.subprocess
def test_user_tests_get_the_env_files_but_no_model_credentials(project):
    files = {
        "pytest.ini": "[pytest]\naddopts = -p adk_function.cli.pytest_plugin",
        ".env": LOCAL_VARIABLES,
        "settings.env": "BACKEND_URL=committed\nTEAM=support",
        "test_agent.py": TEST_SOURCE,
    }
    write_files(project.root, files)
    assert "1 passed" in run_command(BIN / "pytest", cwd=project.root, SEARCH_API_KEY="exported")
