"""Fetching and caching an issuer's public keys."""

import asyncio
import json
import logging
import math
import time
from contextlib import suppress
from contextvars import Context
from typing import Any

import aiohttp
from joserfc.errors import JoseError
from joserfc.jwk import KeySet, import_key

from adk_function.cancellation import enforce_io_timeout
from adk_function.errors import TRY_AGAIN, ProblemError
from adk_function.http_client import get_connection_pool, get_tls_context
from adk_function.settings import require_https

logger = logging.getLogger("adk_function")

MAX_AGE_SECONDS = 3600
MIN_REFRESH_INTERVAL_SECONDS = 60
"""Anyone can send a token with an unknown key id, so this limits the load on the issuer."""
FETCH_TIMEOUT_SECONDS = 5
MAX_DOCUMENT_BYTES = 2**20


class KeyCache:
    """The keys of `issuer`, from `jwks_url` or else from OIDC discovery.

    One fetch runs at a time. If it fails, the previous keys stay in use.
    """

    def __init__(self, issuer: str, jwks_url: str | None) -> None:
        self.issuer, self.jwks_url = issuer, jwks_url
        self.key_set = KeySet([])
        self.expiry_time = self.next_refresh_time = -math.inf
        self.fetch_task: asyncio.Task[None] | None = None

    async def get_keys(self, key_id: object) -> KeySet:
        """Return the keys, after a refresh if they have expired or do not include `key_id`.

        Raises `auth_unavailable` if no fetch has ever succeeded.
        """
        now = time.monotonic()
        is_known = any(key_id in (key.kid, None) for key in self.key_set)
        if self.fetch_task and not self.fetch_task.done():
            if not is_known:
                await asyncio.shield(self.fetch_task)
        elif (now >= self.expiry_time or not is_known) and now >= self.next_refresh_time:
            if self.key_set:
                self.next_refresh_time = now + MIN_REFRESH_INTERVAL_SECONDS
            self.fetch_task = asyncio.create_task(self.refresh_keys(), context=Context())
            await asyncio.shield(self.fetch_task)
        if not self.key_set:
            detail = f"The issuer's keys could not be fetched. The log has the cause. {TRY_AGAIN}"
            raise ProblemError("auth_unavailable", detail, retry_after=2)
        return self.key_set

    async def refresh_keys(self) -> None:
        """Replace the keys with the issuer's current ones, or log why that failed."""
        try:
            async with enforce_io_timeout(FETCH_TIMEOUT_SECONDS):
                document = await fetch_json(self.jwks_url or await self.discover_jwks_url())
            self.key_set = parse_key_set(document)
            self.expiry_time = time.monotonic() + MAX_AGE_SECONDS
        except (aiohttp.ClientError, OSError, ValueError, LookupError, TypeError) as error:
            cause = f"{type(error).__name__}: {error}"
            logger.error("The keys of the issuer %s could not be fetched. %s", self.issuer, cause)

    async def discover_jwks_url(self) -> str:
        """Read the URL of the key set from the issuer's discovery document."""
        document = await fetch_json(f"{self.issuer.rstrip('/')}/.well-known/openid-configuration")
        if document["issuer"] != self.issuer:
            raise ValueError(f"AGENT_AUTH_ISSUER must be exactly {document['issuer']!r}.")
        return require_https(str(document["jwks_uri"]))


async def fetch_json(url: str) -> Any:
    """Fetch a JSON document. A redirect is not followed, because it could lead to plain HTTP."""
    session, body = get_connection_pool().session, bytearray()
    async with session.get(url, allow_redirects=False, ssl=get_tls_context()) as response:
        if response.status != 200:
            raise ValueError(f"{url} returned the status {response.status}.")
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > MAX_DOCUMENT_BYTES:
                raise ValueError(f"{url} returned more than {MAX_DOCUMENT_BYTES} bytes.")
    return json.loads(body)


def parse_key_set(document: Any) -> KeySet:
    """Parse a JWKS. As RFC 7517 requires, a key that cannot be used is skipped."""
    keys = []
    for key in document["keys"]:
        with suppress(JoseError, ValueError, LookupError, TypeError):
            if key["kty"] != "oct":
                keys.append(import_key(key))
    if not keys:
        raise ValueError("The key set has no public key.")
    return KeySet(keys)
