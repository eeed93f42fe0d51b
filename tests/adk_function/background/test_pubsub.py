import asyncio
import json
from urllib.parse import parse_qs

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from tests.adk_function.support.processes import find_free_port
from tests.adk_function.support.pubsub import DISCONNECT, build_wrapped_push
from tests.adk_function.support.replies import get_status_and_code

UNAVAILABLE = (503, "queue_unavailable")


@pytest.mark.parametrize("statuses", [[503], [429, 500], [DISCONNECT]])
async def test_publish_retries_transient_errors(shop, pubsub, statuses):
    client, pubsub.error_statuses = await shop.start_instance(), statuses.copy()
    assert (await client.post("/events", json={})).status_code == 202
    assert pubsub.authorizations == [None] * (len(statuses) + 1)
    for message in pubsub.messages:
        await client.post("/events", **build_wrapped_push(message))
    assert (len(shop.refunds), len(shop.replies)) == (1, 1)


@pytest.mark.parametrize("statuses", [[403], [404], [503] * 3])
async def test_publish_returns_503_when_pubsub_rejects_the_job(shop, pubsub, statuses):
    client, pubsub.error_statuses = await shop.start_instance(), statuses.copy()
    response = await client.post("/events", json={})
    assert (get_status_and_code(response), response.json()["retryable"]) == (UNAVAILABLE, True)
    assert f"answered {statuses[0]}" in response.json()["detail"]
    assert (len(pubsub.authorizations), pubsub.messages, shop.refunds) == (len(statuses), [], [])


async def test_publish_returns_503_when_pubsub_is_unreachable(shop, monkeypatch):
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{find_free_port()}")
    assert (
        get_status_and_code(await (await shop.start_instance()).post("/events", json={}))
        == UNAVAILABLE
    )


@pytest.fixture
def account(pubsub, monkeypatch, tmp_path):
    """A service account's key file, whose tokens and topic are on loopback."""
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    info = {
        "type": "service_account",
        "project_id": "shop",
        "client_email": "function@shop.example",
        "private_key": key.decode(),
        "token_uri": f"http://{pubsub.host}/token",
    }
    (file := tmp_path / "account.json").write_text(json.dumps(info))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    monkeypatch.delenv("PUBSUB_EMULATOR_HOST")
    monkeypatch.setattr("adk_function.background.pubsub.ENDPOINT", f"http://{pubsub.host}")
    return file


async def test_access_token_is_cached_until_it_expires(shop, pubsub, account):
    client, pubsub.token_lifetime = await shop.start_instance(), 0
    assert pubsub.token_requests == []
    await client.post("/events", json={})
    pubsub.token_lifetime = 3600
    await asyncio.gather(*(client.post("/events", json={}) for _ in range(5)))
    assert pubsub.authorizations == ["Bearer token-1", *["Bearer token-2"] * 5]
    [assertion] = parse_qs(pubsub.token_requests[0])[b"assertion"]
    assert jwt.decode(assertion, verify=False)["scope"] == "https://www.googleapis.com/auth/pubsub"


async def test_publish_returns_503_without_credentials(shop, pubsub, account):
    account.unlink()
    response = await (await shop.start_instance()).post("/events", json={})
    assert (get_status_and_code(response), pubsub.authorizations) == (UNAVAILABLE, [])
