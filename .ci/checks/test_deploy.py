"""`make deploy` with the real gcloud, against a loopback API."""

import io
import os
import re
import zipfile

import httpx
import pytest
import yaml

from tests.adk_function.support.install import (
    build_make_command,
    copy_template,
    create_virtualenv,
    run_command,
    write_files,
)
from tests.adk_function.support.processes import (
    BIN,
    DEPLOYED_ENV,
    ROOT,
    build_model_env,
    start_function_server,
)

EXCLUDED_FILES = [
    *(".env", ".conversation-key", "agent/.env", "agent/a/.env.prod", "agent/settings.env"),
    *("agent/sa-key.json", "agent/a/b/tls.pem"),
    *(".venv/pyvenv.cfg", "agent/venv/pyvenv.cfg", "agent/a/.venv/lib/x.py"),
    *("agent/complaints.evalset.json", "agent/.adk/eval_history/a.evalset_result.json"),
]
IMAGE_TIMESTAMP = 315532801  # Of every file that a buildpack puts in an image.
BUILD = yaml.safe_load((ROOT / "cloudbuild.yaml").read_text())


@pytest.fixture
def template(tmp_path):
    return copy_template(tmp_path / "template")


def get_secret_bindings(service):
    return {secret["key"]: secret["secret"] for secret in service["secretEnvironmentVariables"]}


@pytest.mark.parametrize("origin", ["clone", "init"])
def test_uploaded_archive_is_private_complete_and_runs(cloud, template, tmp_path, gemini, origin):
    source = template
    if origin == "init":
        source = tmp_path / "project"
        command = [BIN / "python", "-m", "adk_function", "init", source]
        run_command(*command, "--agent", template / "agent", UV_OFFLINE="1")
    write_files(source, dict.fromkeys(EXCLUDED_FILES, "") | {"settings.env": "AGENT_ROUTES=/"})
    run_command(*build_make_command("deploy"), cwd=source, PROJECT="shop", **cloud.variables)

    build, service = cloud.function["buildConfig"], cloud.function["serviceConfig"]
    assert (build["runtime"], build["entryPoint"]) == ("python315", "handle")
    assert service["serviceAccountEmail"] == "adk-agent@shop.iam.gserviceaccount.com"
    assert (service["availableCpu"], service["availableMemory"]) == ("1", "2Gi")
    assert (service["maxInstanceRequestConcurrency"], service["maxInstanceCount"]) == (80, 10)
    assert service["timeoutSeconds"] == 150
    assert service["environmentVariables"]["GOOGLE_GENAI_USE_ENTERPRISE"] == "true"
    assert get_secret_bindings(service) == {
        "AGENT_CONVERSATION_KEYS": "adk-agent-conversation-keys"
    }
    assert not [call for call in cloud.calls if "setIamPolicy" in call or "CONNECT" in call]

    archive, workspace = zipfile.ZipFile(io.BytesIO(cloud.archive)), tmp_path / "workspace"
    assert not set(archive.namelist()) & set(EXCLUDED_FILES)
    assert {".gcloudignore", ".python-version", "tests/__init__.py"} <= set(archive.namelist())
    archive.extractall(workspace)

    # The steps of the buildpack.
    assert re.search(r"(?m)^functions-framework==", (workspace / "requirements.txt").read_text())
    bin_directory = create_virtualenv(tmp_path / "runtime", "-r", "requirements.txt", cwd=workspace)
    command = [bin_directory / "python", "-m", "compileall", "-q", workspace]
    run_command(*command, **build["environmentVariables"])
    for file in workspace.rglob("*"):
        os.utime(file, (IMAGE_TIMESTAMP, IMAGE_TIMESTAMP))
    bytecode = {file: file.read_bytes() for file in workspace.rglob("*.pyc")}

    variables = {**DEPLOYED_ENV, **service["environmentVariables"], "FUNCTION_TARGET": "handle"}
    # An API key replaces the service account, whose token only the platform can issue.
    del variables["GOOGLE_CLOUD_PROJECT"], variables["GOOGLE_CLOUD_LOCATION"]
    variables |= {**build_model_env(gemini.url), "PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": ""}
    with start_function_server(workspace, bin_directory, **variables) as server:
        assert server.post("hi").json().get("text") == "You said: hi", server.output
        assert httpx.post(f"{server.url}/mcp", json={}).status_code == 404  # As settings.env says.
    assert "From a data file." in str(gemini.bodies[0])
    assert bytecode
    assert not [file for file, code in bytecode.items() if file.read_bytes() != code]


def test_cloud_build_redeploy_keeps_the_settings_from_deploy_sh(cloud, template):
    substitutions = {**BUILD["substitutions"], "PROJECT_ID": "shop", "_API_KEY_SECRET": "gemini"}
    step = BUILD["steps"][-1]
    pairs = (re.sub(r"\$(\w+)", lambda m: substitutions[m[1]], pair) for pair in step["env"])
    variables = dict(pair.split("=") for pair in pairs) | cloud.variables
    # An environment that is up to date, as the build's test step leaves it.
    python_wrapper = f'#!/bin/sh\nexec {BIN / "python"} "$@"'
    files = {"bin/uv": "", "bin/python": python_wrapper, ".installed": ""}
    (write_files(template / ".venv", files) / "bin" / "python").chmod(0o755)

    flags = [
        "--update-env-vars=AGENT_DEADLINE_SECONDS=300,AGENT_SHOW_STEPS=true,NOTE=a $b",
        "--update-build-env-vars=PIP_RETRIES=9",
    ]
    run_command("bash", "deploy.sh", *flags, cwd=template, **variables)
    write_files(template, {"settings.env": "AGENT_SHOW_STEPS=false"})
    step_arguments = [argument.replace("$$", "$") for argument in step["args"]]
    run_command(step["entrypoint"], *step_arguments, cwd=template, **variables)

    service = cloud.function["serviceConfig"]
    assert any(call.startswith("PATCH") for call in cloud.calls)
    assert not [call for call in cloud.calls if "setIamPolicy" in call or "CONNECT" in call]
    build_variables = cloud.function["buildConfig"]["environmentVariables"]
    assert build_variables.keys() == {"SOURCE_DATE_EPOCH", "PIP_RETRIES"}
    deployed_variables = service["environmentVariables"]
    assert (deployed_variables["NOTE"], service["timeoutSeconds"]) == ("a $b", 330)
    assert deployed_variables["GOOGLE_GENAI_USE_ENTERPRISE"] == "false"
    assert "AGENT_SHOW_STEPS" not in deployed_variables
    assert get_secret_bindings(service) == {
        "GOOGLE_API_KEY": "gemini",
        "AGENT_CONVERSATION_KEYS": "adk-agent-conversation-keys",
    }


def test_ignored_settings_file_stops_the_deploy(cloud, template):
    write_files(template, {".gcloudignore": "*.env"})
    with pytest.raises(AssertionError, match=r"Add `!/settings\.env` to \.gcloudignore"):
        run_command(*build_make_command("deploy"), cwd=template, PROJECT="shop", **cloud.variables)
    assert cloud.archive is None


def test_cloud_build_tests_first_on_the_runtimes_python_and_defines_its_substitutions():
    test, _, deploy = BUILD["steps"]
    image = f"python:{(ROOT / '.python-version').read_text().strip()}"
    assert (test["name"], test["args"], deploy["name"]) == (image, ["test-agent"], image)
    assert not {"allowFailure", "allowExitCodes", "waitFor"} & {*test, *deploy}
    assert set(re.findall(r"(?<!\$)\$(\w+)", str(BUILD))) == {"PROJECT_ID", *BUILD["substitutions"]}
