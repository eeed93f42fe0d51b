"""Propagate the caller's trace context to logs and to ADK's spans."""

import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property

from google.adk.telemetry import TelemetryConfig
from opentelemetry import context
from opentelemetry._logs import get_logger_provider
from opentelemetry.trace import get_tracer_provider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from adk_function.errors import require_extra
from adk_function.settings import Settings

CLOUD_TRACE_HEADER = re.compile(r"([0-9a-f]{32})(?:/([0-9]{1,20}))?(?:;o=([01]))?")


class Tracing:
    """Runs each request under its caller's span, and exports spans if export is enabled."""

    def __init__(self, settings: Settings) -> None:
        self.exporter = None
        if is_export_enabled():
            with require_extra("tracing"):
                from adk_function.telemetry.export import TraceExporter
            self.exporter = TraceExporter(keep_content=settings.log_content)

    @asynccontextmanager
    async def join_trace(self, headers: Mapping[str, str]) -> AsyncIterator[None]:
        """Run the block in the caller's trace, then export its spans."""
        if self.exporter:
            self.exporter.start_provider()
        token = context.attach(extract_trace_context(headers))
        try:
            yield
        finally:
            context.detach(token)
            if self.exporter:
                await self.exporter.flush_spans()


class CachedTelemetryConfig(TelemetryConfig, defer_build=True):
    """ADK's default telemetry configuration, with less overhead per model call."""

    @cached_property
    def should_add_content_to_logs(self) -> bool:
        """Whether OpenTelemetry logs include messages. Cached because ADK reads it per message."""
        return super().should_add_content_to_logs

    @property
    def should_use_experimental_genai_semconv(self) -> bool:
        """Whether spans use the experimental conventions, which cost CPU even with no provider."""
        return has_telemetry_provider() and super().should_use_experimental_genai_semconv


def has_telemetry_provider() -> bool:
    """Return whether a tracer provider or logger provider has replaced OpenTelemetry's proxy."""
    providers = get_tracer_provider(), get_logger_provider()
    return not all(type(provider).__name__.startswith("Proxy") for provider in providers)


def is_export_enabled() -> bool:
    """Return whether the OpenTelemetry environment variables enable span export."""
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    default = "otlp" if any(map(os.getenv, endpoints)) else "none"
    return "otlp" in (os.getenv("OTEL_TRACES_EXPORTER") or default).lower()


def extract_trace_context(headers: Mapping[str, str]) -> context.Context:
    """Extract the caller's span from `traceparent`, or else from `X-Cloud-Trace-Context`."""
    traceparent = headers.get("traceparent", "")
    match = not traceparent and CLOUD_TRACE_HEADER.fullmatch(
        headers.get("x-cloud-trace-context", "").lower()
    )
    if match:
        traceparent = f"00-{match[1]}-{int(match[2] or 0) or 1:016x}-0{match[3] or 0}"
    return TraceContextTextMapPropagator().extract({"traceparent": traceparent})
