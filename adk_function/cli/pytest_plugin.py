"""A pytest plugin for a project's own tests: it loads the env files, but no model credentials."""

import os
import re
from typing import Any

from adk_function.cli.project import Project
from adk_function.settings import load_env_files

GOOGLE_VARIABLES = {
    *("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    *("GOOGLE_GENAI_USE_ENTERPRISE", "GOOGLE_GENAI_USE_VERTEXAI"),
}
"""These become empty, so that `has_credentials()` is false and google-genai sends nothing."""
CREDENTIAL_NAME = re.compile(
    r"\w+_API_KEY|ANTHROPIC_AUTH_TOKEN|AWS_BEARER_TOKEN_BEDROCK|AWS_SECRET_ACCESS_KEY"
    r"|AZURE_(OPENAI_)?AD_TOKEN|GOOGLE_APPLICATION_CREDENTIALS|HF_TOKEN"
)
"""These get a placeholder, so that a client that is constructed on import still finds a value."""
PLACEHOLDER = "withheld-from-tests"


def pytest_load_initial_conftests(early_config: Any) -> None:
    """Load the env files before any `conftest.py` imports the agent.

    A credential is replaced instead of deleted, so that the agent's own `load_dotenv()` cannot
    restore it. Variables from the real environment are left unchanged.
    """
    inherited_names = set(os.environ)
    project = Project(early_config.rootpath)
    load_env_files(project.root, project.agent_directory.name)
    for name in os.environ.keys() - inherited_names:
        if name in GOOGLE_VARIABLES:
            os.environ[name] = ""
        elif CREDENTIAL_NAME.fullmatch(name):
            os.environ[name] = PLACEHOLDER
