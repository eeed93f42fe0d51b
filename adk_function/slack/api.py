"""The client for Slack's Web API, and the classification of its errors."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.http_retry.builtin_async_handlers import AsyncRateLimitErrorRetryHandler
from slack_sdk.http_retry.response import HttpResponse
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from adk_function.errors import SetupError
from adk_function.exception_info import logger
from adk_function.http_client import get_tls_context

type JsonObject = dict[str, Any]

REQUEST_TIMEOUT_SECONDS = 20
MAX_RETRY_DELAY_SECONDS = 5
API_ERRORS = (SlackClientError, aiohttp.ClientError, TimeoutError)
TRANSIENT_ERROR_CODES = {
    *("ratelimited", "rate_limited", "request_timeout"),
    *("internal_error", "fatal_error", "service_unavailable"),
}


class ShortRateLimitRetryHandler(AsyncRateLimitErrorRetryHandler):
    """Retries a 429 response whose `Retry-After` is at most `MAX_RETRY_DELAY_SECONDS`."""

    async def _can_retry_async(self, *, response: HttpResponse | None = None, **_: Any) -> bool:
        if response is None or response.status_code != 429:
            return False
        headers = {name.lower(): values[0] for name, values in response.headers.items()}
        return int(headers.get("retry-after", 1)) <= MAX_RETRY_DELAY_SECONDS


def read_secret(variable: str) -> str:
    """Return the value of the environment variable `variable`. Raises `SetupError` if unset."""
    if value := os.getenv(variable, "").strip():
        return value
    raise SetupError(f"{variable} is not set. Put it in .env: see docs/slack.md.")


@asynccontextmanager
async def open_client() -> AsyncIterator[AsyncWebClient]:
    """Yield a client with the bot token.

    It has no retry handler for connection errors, because a retry could post a message twice.
    """
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=get_tls_context()),
        timeout=aiohttp.ClientTimeout(total=REQUEST_TIMEOUT_SECONDS),
        trust_env=True,
    ) as session:
        client = AsyncWebClient(
            read_secret("SLACK_BOT_TOKEN"),
            base_url=os.getenv("SLACK_API_URL", "").strip() or AsyncWebClient.BASE_URL,
            session=session,
            retry_handlers=[ShortRateLimitRetryHandler(max_retry_count=3)],
        )
        client.proxy = None  # The session reads the proxy variables. The SDK ignores NO_PROXY.
        yield client


def get_error_code(error: Exception) -> str | None:
    """Return the `error` field of Slack's response, or None if `error` has no such response."""
    if isinstance(error, SlackApiError) and isinstance(error.response, AsyncSlackResponse):
        data = error.response.data
        return data.get("error") if isinstance(data, dict) else None
    return None


def is_transient_error(error: Exception) -> bool:
    """Return whether the call that raised `error` may succeed on retry."""
    code = get_error_code(error)
    return code is None or code in TRANSIENT_ERROR_CODES


def log_api_error(operation: str, error: Exception) -> str:
    """Log that `operation` failed, and return Slack's error code or the exception's type."""
    cause = get_error_code(error) or type(error).__name__
    logger.warning("Slack: %s failed with %s.", operation, cause)
    return cause
