"""Export ADK's spans over OTLP. Imported only when the OpenTelemetry variables enable export."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

from adk_function.errors import SetupError

FLUSH_TIMEOUT_SECONDS = 2


class TraceExporter:
    """Sends spans to the collector before each reply."""

    def __init__(self, *, keep_content: bool) -> None:
        for name in ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
            if (os.getenv(name) or "http/protobuf") != "http/protobuf":
                raise SetupError(f"{name}: spans are exported as http/protobuf only.")
        self.keep_content = keep_content
        self.provider: TracerProvider | None = None
        # A dedicated thread, so that a slow collector blocks no other work.
        self.executor = ThreadPoolExecutor(1)

    def start_provider(self) -> None:
        """Create the tracer provider on the first call.

        This is deferred because the provider's thread would not survive the fork for `WORKERS`.
        """
        if self.provider is None:
            exporter = OTLPSpanExporter() if self.keep_content else RedactingSpanExporter()
            self.provider = TracerProvider()
            self.provider.add_span_processor(BatchSpanProcessor(exporter))
            trace.set_tracer_provider(self.provider)

    async def flush_spans(self) -> None:
        """Export pending spans, waiting at most `FLUSH_TIMEOUT_SECONDS`.

        An instance may get no CPU after it sends the response.
        """
        if self.provider:
            flush_future = asyncio.wrap_future(self.executor.submit(self.provider.force_flush))
            await asyncio.wait([flush_future], timeout=FLUSH_TIMEOUT_SECONDS)
            flush_future.cancel()


class RedactingSpanExporter(OTLPSpanExporter):
    """Exports spans without the exception messages that ADK puts in their status and events."""

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Export redacted copies of `spans`."""
        return super().export([redact_span(span) for span in spans])


def redact_span(span: ReadableSpan) -> ReadableSpan:
    """Return a copy of `span` that keeps only the type of each exception."""
    events = [
        Event(
            event.name,
            {"exception.type": (event.attributes or {}).get("exception.type", "")},
            event.timestamp,
        )
        if event.name == "exception"
        else event
        for event in span.events
    ]
    return ReadableSpan(
        name=span.name,
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=span.attributes,
        events=events,
        links=span.links,
        kind=span.kind,
        status=trace.Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
