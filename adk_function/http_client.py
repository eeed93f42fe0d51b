"""The HTTP connection pool and the TLS context that an instance's outgoing requests share."""

import asyncio
import os
import ssl
from contextvars import Context
from functools import cache
from typing import Any
from urllib.request import getproxies

import aiohttp
import certifi


@cache
def get_tls_context() -> ssl.SSLContext:
    """Return a cached equivalent of the TLS context that genai builds three times per client."""
    ca_file = os.getenv("SSL_CERT_FILE", certifi.where())
    return ssl.create_default_context(cafile=ca_file, capath=os.getenv("SSL_CERT_DIR"))


class ConnectionPool:
    """The HTTP session of one event loop. It is closed when the loop shuts down."""

    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            # With trust_env, which genai always sets, each request looks up proxies in a thread.
            trust_env=bool(getproxies().keys() - {"no"}),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[send_without_context],
        )
        self.clients: dict[object, Any] = {}
        """Cached API clients that use `session`, keyed by their settings."""
        self.cleanup_task = asyncio.create_task(self.close_on_shutdown(), context=Context())

    async def close_on_shutdown(self) -> None:
        """Wait until the loop cancels its tasks, then close the connections."""
        try:
            await asyncio.Future()
        finally:
            del pools_by_loop[asyncio.get_running_loop()]
            await self.session.close()


async def send_without_context(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Send `request` with no context variables.

    Otherwise the pooled connection would keep the context, and with it the ADK session, in memory.
    """
    response_future: asyncio.Future[aiohttp.ClientResponse]
    response_future = Context().run(asyncio.ensure_future, send(request))
    return await response_future


pools_by_loop: dict[asyncio.AbstractEventLoop, ConnectionPool] = {}


def get_connection_pool() -> ConnectionPool:
    """Return the running loop's pool. Raises `RuntimeError` if there is no loop."""
    loop = asyncio.get_running_loop()
    return pools_by_loop.get(loop) or pools_by_loop.setdefault(loop, ConnectionPool())
