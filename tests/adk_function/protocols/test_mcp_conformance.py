"""MCP's official conformance suite and TypeScript clients, against the real server."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from tests.adk_function.support.gemini import build_grounded_turn, build_tool_call
from tests.adk_function.support.install import run_command
from tests.adk_function.support.processes import (
    build_model_env,
    create_project,
    start_function_server,
)
from tests.adk_function.support.replies import require_tool

CLIENT = Path(__file__).parent / "mcp_client"
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
SCENARIOS = [
    ("server-initialize", HANDSHAKE),
    ("server-session-lifecycle", HANDSHAKE),
    ("ping", HANDSHAKE),
    ("server-sse-multiple-streams", HANDSHAKE),
    ("tools-list", HANDSHAKE),
    ("dns-rebinding-protection", HANDSHAKE),
    ("server-stateless", STATELESS),
    ("http-header-validation", STATELESS),
    ("caching", STATELESS),
    ("server-sse-multiple-streams", STATELESS),
    ("tools-list", STATELESS),
    ("dns-rebinding-protection", STATELESS),
]
"""The others need the suite's own tools, or capabilities that the server does not declare."""
INAPPLICABLE_CHECKS = {
    "server-stateless": {  # Each calls a diagnostic tool of the suite's reference server.
        "sep-2575-server-rejects-undeclared-capability",
        "sep-2575-missing-capability-http-400",
        "sep-2575-http-server-no-independent-requests-on-stream",
        "sep-2575-server-no-log-without-loglevel",
    },
    "caching": {  # Each lists prompts or resources.
        "sep-2549-prompts-list-caching-hints",
        "sep-2549-resources-list-caching-hints",
        "sep-2549-resources-templates-list-caching-hints",
    },
}
BOOKING_AGENT_SOURCE = """
from datetime import datetime, time
from decimal import Decimal

from google.adk.agents import LlmAgent
from pydantic import BaseModel, Field


class Booking(BaseModel):
    start: datetime
    reminders: list[time]
    price: Decimal
    code: str = Field(pattern="(?i)^k")
    weight: float = Field(multiple_of=0.1)


def find_slot() -> dict:
    return {}


root_agent = LlmAgent(name="booker", tools=[find_slot], output_schema=Booking)
"""
BOOKING = {
    "start": "2027-01-08T09:30:00",
    "reminders": ["09:00:00"],
    "price": "9.50",
    "code": "K7Q",
    "weight": 0.3,
}


@pytest.fixture(autouse=True)
def require_packages():
    require_tool(shutil.which("node") and (CLIENT / "node_modules").exists(), "MCP's Node packages")


@pytest.mark.parametrize(("scenario", "version"), SCENARIOS)
def test_conformance_scenario_passes(worker, tmp_path, scenario, version):
    command = ["node", "node_modules/.bin/conformance", "server", "--url", f"{worker.url}/mcp"]
    options = ["--scenario", scenario, "--spec-version", version, "--output-dir", tmp_path]
    with suppress(AssertionError):  # An inapplicable check also makes the exit status nonzero.
        run_command(*command, *options, cwd=CLIENT)
    [report] = tmp_path.rglob("checks.json")
    checks = json.loads(report.read_text())
    failures = {
        check["id"]: check.get("errorMessage")
        for check in checks
        if check["status"] in {"FAILURE", "WARNING"}
    }
    assert failures.keys() == INAPPLICABLE_CHECKS.get(scenario, set()), failures
    assert any(check["status"] == "SUCCESS" for check in checks)


@pytest.mark.subprocess
def test_typescript_clients_of_each_version_accept_the_output_and_progress(gemini, tmp_path):
    answer = build_grounded_turn(json.dumps(BOOKING), "K7Q", "atlas")
    gemini.enqueue_responses(*[build_tool_call("find_slot"), answer] * 4)
    project = create_project(tmp_path, BOOKING_AGENT_SOURCE)
    with start_function_server(project, **build_model_env(gemini.url)) as server:
        calls = json.loads(run_command("node", "call.js", f"{server.url}/mcp", cwd=CLIENT))
    assert [call["version"] for call in calls] == [None, HANDSHAKE, STATELESS, STATELESS]
    assert [call["result"].get("structuredContent") for call in calls] == [BOOKING] * 4
    assert {call["progress"][0] for call in calls} == {"Running find_slot."}
    source_types = [call["result"]["content"][1]["type"] for call in calls]
    assert source_types == ["text", *["resource_link"] * 3]
