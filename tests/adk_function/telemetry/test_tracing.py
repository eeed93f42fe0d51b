"""Custom OpenTelemetry providers receive the same data as under `adk api_server`."""

import httpx
import pytest

from tests.adk_function.support.processes import (
    build_model_env,
    create_project,
    start_adk_server,
    start_function_server,
)

AGENT = """
from google.adk.agents import LlmAgent
from opentelemetry import _logs, trace
from opentelemetry.sdk import _logs as sdk_logs, trace as sdk_trace
from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

found_spans, found_logs = InMemorySpanExporter(), InMemoryLogRecordExporter()

def spans(callback_context):
    trace.set_tracer_provider(sdk_trace.TracerProvider())  # ADK's server has set one already.
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(found_spans))

def logs(callback_context):
    _logs.set_logger_provider(sdk_logs.LoggerProvider())
    _logs.get_logger_provider().add_log_record_processor(SimpleLogRecordProcessor(found_logs))

def report(callback_context):
    calls = [s for s in found_spans.get_finished_spans() if s.name.startswith("generate_content")]
    events = [log.log_record.event_name for log in found_logs.get_finished_logs()]
    events += [str("hush" in str(log.log_record.body)) for log in found_logs.get_finished_logs()]
    print("Found:", sorted([*events, *(name for span in calls for name in span.attributes)]))

root_agent = LlmAgent(name="root", before_agent_callback={signal}, after_agent_callback=report)
"""


def get_report(server):
    [line] = [line for line in server.stdout.splitlines() if line.startswith("Found:")]
    return line


NEWEST = {
    "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_AND_EVENT",
}


@pytest.mark.parametrize(
    ("signal", "telemetry_env"), [("spans", NEWEST), ("logs", NEWEST), ("logs", {})]
)
@pytest.mark.subprocess
def test_custom_provider_receives_the_configured_conventions_and_content(
    tmp_path, gemini, signal, telemetry_env
):
    directory = create_project(tmp_path, AGENT.format(signal=signal))
    env = {**build_model_env(gemini.url), **telemetry_env}
    with (
        start_function_server(directory, **env) as ours,
        start_adk_server("api_server", directory, **env) as stock,
    ):
        ours.post("hush").raise_for_status()
        httpx.post(f"{stock.url}/apps/agent/users/ann/sessions/1").raise_for_status()
        message = {"role": "user", "parts": [{"text": "hush"}]}
        body = {"app_name": "agent", "user_id": "ann", "session_id": "1", "new_message": message}
        httpx.post(f"{stock.url}/run", json=body, timeout=60).raise_for_status()
        assert "gen_ai." in get_report(stock)
        assert telemetry_env or "True" not in get_report(ours)
        assert get_report(ours) == get_report(stock)
