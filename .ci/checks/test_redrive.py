"""Runs `adk-function redrive` with the real gcloud and server, on Google's Pub/Sub emulator."""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.adk_function.support.gemini import ModelTurn, build_tool_call
from tests.adk_function.support.processes import (
    ServerProcess,
    build_environment,
    build_model_env,
    create_project,
    start_function_server,
    wait_until,
)

GCLOUD = shutil.which("gcloud")
EMULATOR = Path(GCLOUD or "/").resolve().parent.parent / "platform/pubsub-emulator/bin"
AGENT = """
from google.adk import Agent

def refund() -> dict:
    return {}

root_agent = Agent(name="root", model="gemini-3.8-flash", tools=[refund])
"""
GCLOUD_WRAPPER = """#!/bin/sh
case "$1 $3" in
  auth*) echo token ;;
  functions*) echo "$FUNCTION_DESCRIPTION" ;;
  "pubsub pull") exec "$REAL_GCLOUD" beta "$@" --return-immediately ;;
  *) exec "$REAL_GCLOUD" "$@" ;;
esac
"""
"""Answers the commands that the emulator cannot, and avoids its 90 s wait on an empty pull."""


@pytest.mark.skipif(not EMULATOR.is_dir(), reason="gcloud has no pubsub-emulator component")
def test_redrive_reruns_failures_and_forces_only_on_request(cloud, gemini, http, tmp_path):
    project = create_project(tmp_path / "project", AGENT)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/gcloud").write_text(GCLOUD_WRAPPER)
    (tmp_path / "bin/gcloud").chmod(0o755)
    store = {"AGENT_IDEMPOTENCY_URI": (tmp_path / "keys").as_uri()}

    def respond_with_failure(body):
        if body["contents"][-1]["parts"][-1].get("text") == "refund":
            return build_tool_call("refund")
        return ModelTurn(["Half"], finish="MAX_TOKENS")

    gemini.respond = respond_with_failure
    command = [EMULATOR / "cloud-pubsub-emulator", "--host=127.0.0.1", "--port={port}"]
    with (
        ServerProcess(command, tmp_path, {}) as emulator,
        start_function_server(project, **build_model_env(gemini.url), **store) as server,
    ):
        api, prefix = f"{emulator.url}/v1/projects/shop", "projects/shop/topics"
        for name in ("adk-agent", "adk-agent-dead"):
            http.put(f"{api}/topics/{name}").raise_for_status()
        dead_letter_topic = f"{prefix}/adk-agent-dead"
        for name in ("adk-agent-dead", "observer"):
            http.put(f"{api}/subscriptions/{name}", json={"topic": dead_letter_topic})
        subscription = {
            "topic": f"{prefix}/adk-agent",
            "pushConfig": {"pushEndpoint": f"{server.url}/events"},
            "deadLetterPolicy": {"deadLetterTopic": dead_letter_topic, "maxDeliveryAttempts": 5},
        }
        http.put(f"{api}/subscriptions/adk-agent", json=subscription).raise_for_status()
        messages = [{"data": base64.b64encode(text).decode()} for text in (b"???>>>", b"refund")]
        http.post(f"{api}/topics/adk-agent:publish", json={"messages": messages})
        dead_ids = set()

        def has_both_dead_letters():
            options = {"maxMessages": 2, "returnImmediately": True}
            pulled = http.post(f"{api}/subscriptions/observer:pull", json=options).json()
            dead_ids.update(x["message"]["messageId"] for x in pulled.get("receivedMessages", ()))
            return len(dead_ids) == 2

        def run_redrive(*arguments):
            service = {"uri": server.url, "timeoutSeconds": 150, "environmentVariables": store}
            environment = build_environment(
                **cloud.variables | {"CLOUDSDK_API_ENDPOINT_OVERRIDES_PUBSUB": f"{emulator.url}/"},
                PATH=f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}",
                PROJECT="shop",
                REAL_GCLOUD=GCLOUD,
                FUNCTION_DESCRIPTION=json.dumps({"serviceConfig": service}),
            )
            command = [sys.executable, "-m", "adk_function", "redrive", *arguments]
            result = subprocess.run(
                command, cwd=project, env=environment, capture_output=True, text=True
            )
            assert result.stdout, result.stderr
            return result.returncode, result.stdout.splitlines()[-1], len(gemini.bodies)

        wait_until(has_both_dead_letters, interval=0.2)
        gemini.respond = lambda _: "Done."
        assert run_redrive("--list") == (0, "Dead letters: 2 found, 0 handled.", 3)
        assert run_redrive() == (1, "Dead letters: 2 found, 1 handled.", 4)
        assert run_redrive("--force") == (0, "Dead letters: 1 found, 1 handled.", 5)
