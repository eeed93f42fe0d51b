"""Log and inspect exceptions that other libraries raise."""

import logging
import re

logger = logging.getLogger("adk_function")


def log_exception(error: BaseException) -> None:
    """Log an exception with its stack trace."""
    logger.error("An exception was raised.", exc_info=error)


def list_causes(error: BaseException) -> list[BaseException]:
    """List `error` and all of its causes, outermost first."""
    causes = [error]
    for outer in causes:
        inner = outer.exceptions if isinstance(outer, BaseExceptionGroup) else [outer.__cause__]
        causes += [cause for cause in inner if cause is not None and cause not in causes]
    return causes


def get_http_status(error: BaseException) -> int | None:
    """Return the HTTP error status of `error`: `code` in genai, `status_code` in other SDKs.

    An error inside a stream may carry the stream's status 200, which is ignored.
    """
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) and 300 <= status < 600 else None


def is_transient_status(status: int) -> bool:
    """Return whether a call that failed with the HTTP `status` may succeed on retry."""
    return status in {408, 429, 499} or status >= 500


def get_retry_delay(error: BaseException) -> float | None:
    """Return the delay, in seconds, from a `Retry-After` header or Google's `RetryInfo`."""
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    if re.fullmatch(r"\d{1,6}", seconds := headers.get("retry-after", "")):
        return float(seconds)
    delay = re.search(r"'retryDelay': '(\d{1,6}(\.\d+)?)s'", str(getattr(error, "details", "")))
    return float(delay[1]) if delay else None
