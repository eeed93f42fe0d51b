"""Redact text that may contain user content from log records."""

import logging
import re
import traceback

from adk_function.context import get_current_context
from adk_function.exception_info import get_http_status, list_causes
from adk_function.settings import is_deployed

LIBRARY_LOGGERS = {
    *("google_adk", "google_genai", "google", "LiteLLM", "anthropic", "openai", "mcp"),
    *("aiohttp", "httpx", "httpx2", "aiobotocore", "botocore", "sqlspec", "asyncio", "py"),
}
"""The loggers whose messages may contain user content. Python's warnings use `py.warnings`."""
LIBRARY_FILE = re.compile(r"site-packages|adk_function|python3\.\d+|<frozen |<string>|/bin/")
REDACTION_NOTICE = "(set AGENT_LOG_CONTENT=true to see the text)"
FORMAT_SPECIFIER = re.compile(r"%(\(\w+\))?[-#0 +.\d]*[a-z]")
IGNORED_MESSAGES = re.compile(r"has no context_cache_config|UserWarning: \[EXPERIMENTAL\] feature")
"""ADK's suggestion to use a paid context cache, and its warnings about features that it enables."""


class RedactingFilter(logging.Filter):
    """Adds the request's labels to each record, and redacts text that may contain user content."""

    def __init__(self, keep_content: bool) -> None:
        self.keep_content = keep_content
        self.is_structured = is_deployed()

    def filter(self, record: logging.LogRecord) -> bool:
        """Rewrite the record in place. Return False to drop it."""
        labels = context.log_labels if (context := get_current_context()) else None
        error = (
            list_causes(record.exc_info[1])[-1] if record.exc_info and record.exc_info[1] else None
        )
        root_logger_name = record.name.partition(".")[0]
        text = format_message(record)
        if root_logger_name in {*LIBRARY_LOGGERS, "adk_function"} and error and labels:
            # Each layer of ADK logs the same exception again.
            if vars(error).get("logged_for") is labels:
                return False
            vars(error)["logged_for"] = labels
            text = "An exception was raised."
        elif root_logger_name in LIBRARY_LOGGERS:
            if IGNORED_MESSAGES.search(text):
                return False
            # asyncio reports a task's exception when the task is collected, outside its request.
            if (labels or error or root_logger_name == "asyncio") and not self.keep_content:
                template = str(record.msg) if record.args else "..."  # It may be an f-string.
                redacted = FORMAT_SPECIFIER.sub("...", template)
                text = f"{record.name}:{record.lineno}: {redacted} {REDACTION_NOTICE}"
        if not self.is_structured:
            # Escape control characters, so that text cannot forge a log line.
            text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
            text = f"[{labels['request_id']}] {text}" if labels else text
        if error:
            text += "\n" + self.format_stack_trace(error)
        # Pass a mapping, or the handler would parse JSON-like text into structured fields.
        record.msg = {"message": text} if self.is_structured else text
        record.args = record.exc_info = record.exc_text = None
        if labels:
            record.labels = {**getattr(record, "labels", {}), **labels}
        return True

    def format_stack_trace(self, error: BaseException) -> str:
        """Format `error` for Error Reporting. Locally, include only the frames of user code."""
        frames = list(traceback.extract_tb(error.__traceback__))
        if not self.is_structured:
            frames = [
                frame for frame in frames if not LIBRARY_FILE.search(frame.filename)
            ] or frames[-1:]
        if self.keep_content:
            summary = "".join(traceback.format_exception_only(error)).rstrip()
        else:
            status = f"HTTP {code} " if (code := get_http_status(error)) else ""
            summary = f"{type(error).__name__}: {status}{REDACTION_NOTICE}"
        return (
            f"Traceback (most recent call last):\n{''.join(traceback.format_list(frames))}{summary}"
        )


def format_message(record: logging.LogRecord) -> str:
    """Format the message of `record`. Invalid log arguments must not fail the calling tool."""
    try:
        return record.getMessage()
    except Exception:
        template = record.msg if isinstance(record.msg, str) else "A message"
        return f"{template} (the arguments at {record.filename}:{record.lineno} do not fit it)"
