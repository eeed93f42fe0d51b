"""`make setup` with the real gcloud: its parser, and a loopback API."""

import base64
import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.adk_function.support.cloud import FUNCTION_URL
from tests.adk_function.support.install import (
    build_make_command,
    copy_template,
    run_command,
    write_files,
)

WEBHOOK_SOURCE = "from google.adk import Agent\nroot_agent = Agent(name='a')\nmap_event = print"
PARSER_SCRIPT = """
import json, sys
from googlecloudsdk import gcloud_main

parser = gcloud_main.CreateCLI([])._TopElement()._parser
for arguments in json.loads(sys.argv[1]):
    parser.parse_args(arguments)
"""


def create_webhook_project(directory):
    files = {
        "agent/agent.py": WEBHOOK_SOURCE,
        "settings.env": "AGENT_ROUTES=/events\n",
        ".env": "WEBHOOK_SECRET=local-value",
    }
    return write_files(copy_template(directory), files)


def run_in_gcloud_python(cloud, script, *arguments):
    """Run `script` with gcloud's interpreter and libraries."""
    fields = "--format=value(basic.python_location, installation.sdk_root)"
    python, sdk = run_command("gcloud", "info", fields, **cloud.variables).strip().split("\t")
    libraries = f"{Path(sdk, 'lib')}:{Path(sdk, 'lib', 'third_party')}"
    return run_command(python, "-c", script, *arguments, PYTHONPATH=libraries, **cloud.variables)


def test_gcloud_parses_every_command_of_a_dry_run(cloud, tmp_path):
    variables = ["PROJECT=shop", "DRY_RUN=1", "BUCKET=uploads", "PUBLIC=1", "CLOUD_BUILD=1"]
    command = build_make_command("--silent", "setup", "deploy", *variables)
    output = run_command(*command, cwd=create_webhook_project(tmp_path / "source"))
    commands = [words[1:] for line in output.splitlines() if (words := shlex.split(line, True))]
    assert {words[0] for words in commands} >= {"eventarc", "functions", "pubsub", "run", "storage"}
    commands.append(shlex.split(output.partition("To start a build: gcloud")[2].splitlines()[0]))
    commands.append(["run", "services", "describe", "adk-agent", "--region=us-central1"])
    run_in_gcloud_python(cloud, PARSER_SCRIPT, json.dumps(commands))
    with pytest.raises(AssertionError, match="--unknown-flag"):
        run_in_gcloud_python(cloud, PARSER_SCRIPT, json.dumps([[*commands[-1], "--unknown-flag"]]))


def test_gcloud_loads_the_cloud_build_file(cloud):
    script = """
from googlecloudsdk.api_lib.cloudbuild import cloudbuild_util, config
build = config.LoadCloudbuildConfigFromPath("cloudbuild.yaml", cloudbuild_util.GetMessagesModule())
print(*[step.id for step in build.steps], build.options.logging)
"""
    output = run_in_gcloud_python(cloud, script)
    assert output.split() == ["test", "copy-gcloud", "deploy", "CLOUD_LOGGING_ONLY"]


def test_setup_creates_a_bucket_pipeline_and_adopts_it_on_a_second_run(cloud, tmp_path):
    # `gcloud run` prefixes its endpoint's host with the region, so it cannot use loopback.
    wrapper = f'#!/bin/sh\n[ "$1" = run ] || exec {shutil.which("gcloud")} "$@"'
    (write_files(tmp_path / "bin", {"gcloud": wrapper}) / "gcloud").chmod(0o755)
    variables = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", **cloud.variables}
    source, resources = create_webhook_project(tmp_path / "source"), cloud.resources
    resources["b/uploads"] = {"name": "uploads", "location": "EU"}

    def run_make(*arguments):
        return run_command(*build_make_command(*arguments, "PROJECT=shop"), cwd=source, **variables)

    run_make("setup", "BUCKET=uploads", "SECRETS=WEBHOOK_SECRET")
    version = resources["projects/shop/secrets/adk-agent-webhook-secret/versions/1"]
    assert base64.urlsafe_b64decode(version["payload"]["data"]) == b"local-value"
    subscription = resources["projects/shop/subscriptions/adk-agent"]
    assert subscription["pushConfig"]["pushEndpoint"] == f"{FUNCTION_URL}/events"
    [binding] = cloud.policies["b/shop-adk-agent-keys"]["bindings"]
    assert binding["members"] == ["serviceAccount:adk-agent@shop.iam.gserviceaccount.com"]

    bucket, names = resources["b/shop-adk-agent-keys"], set(resources)
    bucket["lifecycle"]["rule"][0]["condition"]["age"] = 8
    output = run_make("setup", "BUCKET=uploads")
    assert (set(resources), " create " in output, "functions deploy" in output) == (
        names,
        False,
        False,
    )
    assert bucket["lifecycle"]["rule"][0]["condition"]["age"] == 40

    run_make("deploy", "AGENT_DEADLINE_SECONDS=400")
    trigger_subscription = resources["projects/shop/subscriptions/eventarc"]
    assert subscription["ackDeadlineSeconds"] == trigger_subscription["ackDeadlineSeconds"] == 460
    assert not [call for call in cloud.calls if "CONNECT" in call]
