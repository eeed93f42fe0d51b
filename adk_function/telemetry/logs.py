"""Configure logging and write the request log, which excludes prompts, replies and state."""

import logging
import os
import sys
import threading
from typing import Any

lazy from google.cloud.logging_v2.handlers import StructuredLogHandler

from adk_function.context import RequestContext
from adk_function.models.reply import Failure
from adk_function.settings import Settings, is_deployed
from adk_function.telemetry.redaction import LIBRARY_LOGGERS, RedactingFilter

logger = logging.getLogger("adk_function")


def configure_logging(settings: Settings) -> None:
    """Send all logs to stdout: as JSON when deployed, and as plain lines otherwise."""
    # If this is set, the framework disables every logger after it imports main.py. Its only
    # benefit is the execution id, which the server already adds.
    os.environ.pop("LOG_EXECUTION_ID", None)
    handler = build_cloud_handler() if is_deployed() else build_plain_handler()
    handler.filters.insert(0, RedactingFilter(settings.log_content))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in LIBRARY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    # The default hooks would print the exception message unredacted.
    threading.excepthook = sys.unraisablehook = log_uncaught_exception
    if settings.log_content:  # Show only the stack frames of user code.
        sys.excepthook = lambda _, error, __: logger.error("Stopped: %s", error, exc_info=error)


def log_uncaught_exception(hook_args: Any) -> None:
    """Log an uncaught exception from a thread or a destructor."""
    logger.error("An exception was not caught.", exc_info=hook_args.exc_value)


def build_plain_handler() -> logging.Handler:
    """Build the plain-text handler for local use."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%X"))
    return handler


def build_cloud_handler() -> logging.Handler:
    """Build the handler that writes Cloud Logging's JSON format."""

    class Handler(StructuredLogHandler):
        def emit_instrumentation_info(self) -> None:
            """Suppress the log entry that reports the library's version."""

    return Handler(stream=sys.stdout, project_id=os.getenv("GOOGLE_CLOUD_PROJECT"))  # type: ignore[no-untyped-call]


def log_request(
    context: RequestContext, route: str, session_id: str | None, failure: Failure | None
) -> None:
    """Log the summary line of a request. `failure` is None if the request succeeded."""
    stats = context.stats
    fields = {
        "request_id": context.request_id,
        "route": route,
        "session_id": session_id,
        "outcome": failure.code if failure else "ok",
        "finish_reason": stats.finish_reason,
        "latency_ms": round(context.cancel_scope.elapsed_seconds * 1000),
        "tools_started": stats.tools_started,
        "replayed": stats.is_replay,
        "models": list(dict.fromkeys(call.model for call in stats.model_calls if call.model)),
        **vars(stats.usage),
    }
    if failure and (event_key := context.log_labels.get("event_key")):
        fields["event_key"] = event_key
    template = "{route} {outcome} in {latency_ms} ms, {total_tokens} tokens, tools {tools_started}"
    template += (
        ", finish reason {finish_reason}" if stats.finish_reason not in {None, "STOP"} else ""
    )
    template += ", session {session_id!r}" if session_id else ""
    template += ", event {event_key!r}" if "event_key" in fields else ""
    template += ", replayed" if stats.is_replay else ""
    detail_suffix = f". {failure.detail}" if failure and context.settings.log_content else ""
    logger.info("%s%s", template.format(**fields), detail_suffix, extra={"json_fields": fields})
