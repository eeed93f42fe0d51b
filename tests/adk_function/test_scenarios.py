"""Runs each scenario streamed and unstreamed, through the real server and Gemini client."""

import pytest

from tests.adk_function.agents.scenarios import ANSWERS, SCENARIOS
from tests.adk_function.support.processes import (
    DEPLOYED_ENV,
    ROOT,
    build_model_env,
    start_function_server,
)
from tests.adk_function.support.replies import get_text_deltas, parse_sse_events

pytestmark = pytest.mark.subprocess


@pytest.fixture(scope="module")
def server(gemini_server):
    source = {
        "FUNCTION_SOURCE": "tests/adk_function/agents/scenarios_main.py",
        "PYTHONPATH": str(ROOT),
    }
    with start_function_server(
        ROOT, **build_model_env(gemini_server.url), **DEPLOYED_ENV, **source
    ) as process:
        yield process


@pytest.mark.parametrize("name", SCENARIOS)
def test_streamed_and_unstreamed_requests_have_the_expected_outcome(name, server, gemini, http):
    scenario = SCENARIOS[name]

    def send_request(**fields):
        gemini.bodies.clear()
        gemini.enqueue_responses(**scenario.script)
        body = {"new_message": "prompt-secret", **fields}
        response = http.post(server.url, json=body, headers={"scenario": name})
        assert "secret" not in response.text
        assert len(gemini.bodies) <= sum(map(len, scenario.script.values())), (
            "Too many model calls."
        )
        return response

    unstreamed, streamed = send_request(), send_request(streaming=True)

    outcome = unstreamed.json()
    assert {field: outcome.get(field) for field in scenario.expect} == scenario.expect
    assert scenario.detail in outcome.get("detail", "")
    assert unstreamed.status_code == outcome.get("status", 200)
    assert unstreamed.headers["x-request-id"] == outcome.pop("request_id")
    assert outcome.get("retryable") or "send the request again" not in unstreamed.text
    assert unstreamed.headers.get("retry-after", "0") == str(outcome.get("retry_after", 0))

    if streamed.headers["content-type"].startswith("text/event-stream"):
        *progress, (last, final) = parse_sse_events(streamed.text)
        assert last == ("result" if name in ANSWERS else "error")
        assert progress or name in ANSWERS, "A failure before the first event has its own status."
        assert {kind for kind, _ in progress} <= {"delta", "tool"}
        assert [data["name"] for kind, data in progress if kind == "tool"] == final["tools_started"]
        deltas = get_text_deltas(streamed.text)
        if name in ANSWERS:
            assert deltas == ([final["text"]] if scenario.deltas is None else scenario.deltas)
        else:
            assert deltas == (scenario.deltas or [])
    else:
        assert streamed.status_code == unstreamed.status_code != 200
        final = streamed.json()
    del final["request_id"]
    if name in {"fallback after a broken stream", "dropped midway"}:  # Only a stream saw tokens.
        assert final.pop("usage")["total_tokens"] == 12 + outcome.pop("usage")["total_tokens"]
    assert final == outcome

    messages = [entry["message"] for entry in server.get_logs(unstreamed.headers["x-request-id"])]
    assert sum("Traceback" in message for message in messages) in scenario.stack_traces
    secrets = ("prompt-secret", "provider-secret", "toolset-secret")
    for forbidden in (*secrets, "detach context", "never retrieved"):
        assert forbidden not in server.output
