"""Create and cache genai clients that use the shared connection pool."""

from typing import NamedTuple

import aiohttp
import httpx
from google.adk.models.google_llm import Gemini
from google.auth.transport import mtls
from google.genai import Client, types

from adk_function.http_client import get_connection_pool, get_tls_context, send_without_context
from adk_function.patches.gemini.file_splicing import FileSplicer
from adk_function.patches.gemini.text_forwarding import forward_text


class PooledClient(NamedTuple):
    """A genai client, and the middleware that writes the files of its requests."""

    client: Client
    file_splicer: FileSplicer


def get_pooled_client(model: Gemini) -> PooledClient | None:
    """Return the running loop's cached client for the settings of `model`.

    Returns None with mutual TLS, and in a thread that has no event loop, such as a tool's.
    """
    try:
        pool = get_connection_pool()
    except RuntimeError:
        return None
    key = model.model, model.base_url, model.api_version, repr(model.retry_options)
    if key not in pool.clients:
        pool.clients[key] = create_client(model, pool.session)
    client: PooledClient | None = pool.clients[key]
    return client


def create_client(model: Gemini, session: aiohttp.ClientSession) -> PooledClient | None:
    """Create ADK's default client for `model` on `session`, or return None with mutual TLS."""
    if mtls.should_use_client_cert():  # type: ignore[no-untyped-call]
        return None
    tls_context, file_splicer = get_tls_context(), FileSplicer()
    middlewares = file_splicer, forward_text, send_without_context  # These replace the session's.
    options = types.HttpOptions(
        aiohttp_client=session,
        httpx_client=httpx.Client(verify=tls_context),
        async_client_args={"verify": tls_context, "ssl": tls_context, "middlewares": middlewares},
    )
    fields = {name: getattr(model, name) for name in Gemini.model_fields}
    stock_model = Gemini.model_validate(fields | {"client_kwargs": {"http_options": options}})
    return PooledClient(stock_model.api_client, file_splicer)
