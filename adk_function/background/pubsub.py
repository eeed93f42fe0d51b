"""Publishing to Pub/Sub with one REST call. Google's client would slow a cold start."""

import asyncio
import os
from io import BytesIO
from typing import Any

import aiohttp
import google.auth
import pybase64
from pydantic_core import to_json
lazy from google.auth.transport.requests import Request

from adk_function.cancellation import enforce_io_timeout
from adk_function.errors import TRY_AGAIN, ProblemError
from adk_function.exception_info import is_transient_status, log_exception
from adk_function.http_client import get_connection_pool, get_tls_context

ENDPOINT = "https://pubsub.googleapis.com"
SCOPE = "https://www.googleapis.com/auth/pubsub"
MAX_REQUEST_BYTES = 10_000_000
RETRY_DELAYS = (0.05, 0.25)
"""In seconds. They are short because a webhook's sender waits. A job published twice runs once."""


class Topic:
    """A topic on Pub/Sub, or with no credentials on the emulator at `PUBSUB_EMULATOR_HOST`."""

    def __init__(self, name: str) -> None:
        self.emulator = os.getenv("PUBSUB_EMULATOR_HOST")
        endpoint = f"http://{self.emulator}" if self.emulator else ENDPOINT
        self.url = f"{endpoint}/v1/{name.replace('%', '%25')}:publish"
        self.credentials: Any = None
        self.refresh_lock = asyncio.Lock()

    async def publish_message(
        self, data: bytes, attributes: dict[str, str], timeout: float
    ) -> None:
        """Return once Pub/Sub has stored the message, or raise `queue_unavailable`."""
        message = {"data": pybase64.b64encode_as_string(data), "attributes": attributes}
        try:
            async with enforce_io_timeout(timeout):
                await self.post_with_retries(to_json({"messages": [message]}))
        except Exception as error:
            log_exception(error)
            status = error.status if isinstance(error, aiohttp.ClientResponseError) else None
            cause = f"answered {status}" if status else "could not be reached with credentials"
            hint = "Check AGENT_QUEUE_TOPIC, and that the function may publish to it."
            detail = f"Pub/Sub {cause}. {hint} {TRY_AGAIN}"
            raise ProblemError("queue_unavailable", detail, retry_after=5) from None

    async def post_with_retries(self, body: bytes) -> None:
        """Post `body`, and retry after a transient status or a stale connection."""
        for delay in RETRY_DELAYS:
            try:
                return await self.post_body(body)
            except aiohttp.ClientError as error:
                if isinstance(error, aiohttp.ClientResponseError) and not is_transient_status(
                    error.status
                ):
                    raise
            await asyncio.sleep(delay)
        await self.post_body(body)

    async def post_body(self, body: bytes) -> None:
        """Make one publish call, on the instance's connection pool."""
        headers = {"content-type": "application/json"}
        if not self.emulator:
            async with self.refresh_lock:
                if not (self.credentials and self.credentials.valid):
                    await asyncio.to_thread(self.refresh_credentials)
            self.credentials.apply(headers)
        async with get_connection_pool().session.post(
            self.url,
            data=BytesIO(body),
            headers=headers,
            ssl=get_tls_context(),
            raise_for_status=True,
        ) as response:
            [_] = (await response.json())["messageIds"]  # Only an id shows that it is stored.

    def refresh_credentials(self) -> None:
        """Get an access token for the application's default credentials."""
        self.credentials = self.credentials or google.auth.default([SCOPE])[0]
        self.credentials.refresh(Request())
