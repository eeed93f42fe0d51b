import pytest

from adk_function.cli.agent_profile import AgentProfile
from adk_function.cli.deploy import deploy_project
from adk_function.cli.gcloud import Gcloud
from adk_function.cli.options import CloudOptions, load_cloud_options
from adk_function.cli.project import Project
from adk_function.cli.setup import set_up_project
from tests.adk_function.cli.fake_gcloud import FakeGcloud
from tests.adk_function.support.processes import create_project


@pytest.fixture
def project(tmp_path):
    return Project(create_project(tmp_path, ""))


@pytest.fixture
def cloud():
    return FakeGcloud()


@pytest.fixture
def bind_command(project, cloud, monkeypatch):
    """Bind a command to `project` and `cloud`. Keywords of the result are environment variables."""
    for name in CloudOptions.model_fields:
        monkeypatch.delenv(name.upper(), raising=False)

    def bind_command(command):
        def run_command(*gcloud_arguments, profile=None, **variables):
            with monkeypatch.context() as patch:
                for name, value in {"PROJECT": "shop", **variables}.items():
                    patch.setenv(name, value)
                options = load_cloud_options(project)
                gcloud = Gcloud(options.project, options.dry_run, (0, 0), cloud)
                command(project, options, profile or AgentProfile(), gcloud, gcloud_arguments)

        return run_command

    return bind_command


@pytest.fixture
def run_setup(bind_command):
    return bind_command(set_up_project)


@pytest.fixture
def run_deploy(bind_command):
    return bind_command(deploy_project)
