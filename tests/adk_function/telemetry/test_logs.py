import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.adk_function.support.gemini import (
    ModelTurn,
    build_error_response,
    build_tool_call,
    build_tool_prompt,
)

TRACE = "0af7651916cd43dd8448eb211c80319c"
TRACEPARENT = {"traceparent": f"00-{TRACE}-00000000000000ff-01"}
FORGERY = '{"severity": "ERROR"}'


@pytest.fixture(scope="module")
def verbose_worker(start_worker):
    """A server with local log formatting, which logs message content."""
    with start_worker(AGENT_LOG_CONTENT="true") as server:
        yield server


def get_request_logs(server, response):
    return server.get_logs(response.headers["x-request-id"])


@pytest.mark.parametrize("header", [TRACEPARENT, {"x-cloud-trace-context": f"{TRACE}/255;o=1"}])
def test_request_logs_one_summary_and_tool_logs_share_its_ids(worker, http, header):
    body = {
        "new_message": build_tool_prompt("write_log", text=FORGERY),
        "history": [],
        "session_id": 'a"\nb',
    }
    response = http.post(worker.url, json=body, headers={**header, "function-execution-id": "e1"})
    assert json.loads(response.json()["text"])["thread"] == "MainThread"
    from_tool, line = get_request_logs(worker, response)
    assert from_tool["message"] == FORGERY
    expected = {
        "outcome": "ok",
        "total_tokens": 24,
        "models": ["gemini-3.5-flash"],
        "tools_started": ["write_log"],
        "session_id": 'a"\nb',
    }
    assert {name: line[name] for name in expected} == expected
    assert isinstance(line["latency_ms"], int)
    for entry in (from_tool, line):
        assert entry["severity"] == "INFO"
        assert entry["logging.googleapis.com/trace"] == f"projects/shop/traces/{TRACE}"
        assert entry["logging.googleapis.com/spanId"] == "00000000000000ff"
        assert entry["logging.googleapis.com/labels"]["execution_id"] == "e1"


def test_forged_trace_header_is_not_logged(worker, http):
    response = http.get(worker.url, headers={"x-cloud-trace-context": 'a", "severity": "ERROR'})
    [line] = get_request_logs(worker, response)
    assert (line["severity"], line["logging.googleapis.com/trace"]) == ("INFO", "")


def test_exception_is_logged_once_without_content(worker):
    state = {"note": "hush", "temp:token": "hush"}
    failed = worker.post(
        build_tool_prompt("raise_validation_error", text="hush"), state_delta=state, user_id="hush"
    )
    worker.post("hush", state_delta={"count": "hush", "hush": 1})
    worker.post(build_tool_prompt("hush"), key="hush")
    worker.post(build_tool_prompt("hush"))
    warning, error, line = get_request_logs(worker, failed)
    assert warning["severity"] == "WARNING"
    assert (error["severity"], line["outcome"]) == ("ERROR", "agent_failed")
    assert re.search(
        r"(?s)Traceback \(most recent.*in raise_validation_error\n.*\nValidationError: ",
        error["message"],
    )
    assert not re.search("hush|test-key", worker.output)


def test_local_logs_are_plain_text_and_can_include_content(verbose_worker):
    offset = len(verbose_worker.output)
    request_id = verbose_worker.post(build_tool_prompt("write_log", text="one\ntwo")).json()[
        "request_id"
    ]
    start = verbose_worker.output.splitlines()[0]
    first, second = verbose_worker.output[offset:].splitlines()
    assert start.endswith("Serving the agent worker. Model: gemini-3.5-flash.")
    assert first.endswith(f"INFO [{request_id}] one\\ntwo")
    assert re.search(r"POST / ok in \d+ ms, 24 tokens, tools \['write_log'\]$", second)
    verbose_worker.post(build_tool_prompt("raise_validation_error", text="hush"))
    assert "input_value='hush'" in verbose_worker.output[offset:]


@pytest.fixture(scope="module")
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received += self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received = b""
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def tracing_worker(start_worker, collector):
    endpoint = f"http://127.0.0.1:{collector.server_port}"
    with start_worker(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint) as server:
        yield server


@pytest.mark.parametrize("tool", ["write_log", "raise_validation_error"])
def test_spans_join_the_trace_and_are_exported_before_the_reply_ends(
    tracing_worker, collector, http, tool
):
    collector.received = b""
    body = {
        "new_message": build_tool_prompt(tool, text="hush"),
        "state_delta": {"note": "hush"},
    }
    http.post(
        tracing_worker.url, json={**body, "streaming": tool == "write_log"}, headers=TRACEPARENT
    )
    received = collector.received
    batches = ExportTraceServiceRequest.FromString(received).resource_spans
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert f"execute_tool {tool}" in {span.name for span in spans}
    assert "00000000000000ff" in {span.parent_span_id.hex() for span in spans}
    assert b"hush" not in received


def test_finish_reason_is_logged(worker, gemini):
    gemini.enqueue_responses(ModelTurn(["a"], "LANGUAGE"))
    [line] = get_request_logs(worker, worker.post("hi"))
    assert (line["outcome"], line["finish_reason"]) == ("model_failed", "LANGUAGE")


def test_conversation_token_is_never_logged(verbose_worker):
    token = verbose_worker.post("hi", conversation="new").json()["conversation"]
    for conversation in (token, token[:-1], [token]):
        verbose_worker.post(
            build_tool_prompt("raise_validation_error", text="a"), conversation=conversation
        )
    assert token[10:40] not in verbose_worker.output


def test_local_error_log_is_short_and_ends_with_advice(verbose_worker, gemini):
    errors = [
        (
            build_error_response("API key not valid. Please pass a valid API key."),
            "API key not valid",
            "GOOGLE_API_KEY",
        ),
        (
            build_error_response("models/x is not found for API version v1beta", 404),
            "is not found",
            "model name",
        ),
        (
            build_tool_call("raise_validation_error", text="hush"),
            "input_value='hush'",
            "The tool raise_validation_error raised",
        ),
    ]
    for step, text, advice in errors:
        gemini.enqueue_responses(step)
        before = len(verbose_worker.stdout)
        verbose_worker.post("hi")
        lines = verbose_worker.stdout[before:].splitlines()
        assert any(text in line for line in lines)
        assert advice in lines[-1]
        assert len(lines) < 15
