"""Verifying tokens, caching the issuer's keys, and calling `authenticate_request`."""

import asyncio
import base64
import json
import math
import subprocess
import sys
import time

import pytest
from google.adk import Agent
from joserfc import jwk, jws, jwt
from mcp.client.auth.utils import extract_resource_metadata_from_www_auth
from mcp.shared.auth import ProtectedResourceMetadata

from adk_function import Principal, SetupError
from adk_function.server.auth.authenticator import IAP_HEADER
from adk_function.settings import IAP_ISSUER, load_settings
from tests.adk_function.support.issuer import (
    AUDIENCE,
    DISCOVERY_PATH,
    JWKS_PATH,
    generate_signing_key,
)
from tests.adk_function.support.processes import DEPLOYED_ENV, ROOT
from tests.adk_function.support.replies import get_status_and_code
from tests.adk_function.support.routes import RUN_PATHS, post_turn


def encode_segment(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


async def get_status(client, token):
    return (await client.get("/", headers={"authorization": f"Bearer {token}"})).status_code


def get_key_cache(client):
    return client.server.access_policy.authenticator.verifier.keys


@pytest.mark.parametrize("algorithm", ["RS256", "ES256", "Ed25519"])
async def test_valid_token_is_accepted(serve, issuer, algorithm):
    issuer.rotate_key(algorithm)
    client = await serve(**issuer.settings)
    token = issuer.create_token("ann", aud=["other", AUDIENCE], iat=int(time.time()) + 10)
    response = await post_turn(client, "/", headers={"authorization": f"bearer  {token}"})
    assert response.json()["text"] == "You said: hi"


async def test_unknown_header_parameters_and_unusable_keys_are_ignored(serve, issuer):
    key = issuer.keys[0]
    issuer.keys.insert(0, jwk.generate_key("OKP", "X25519", {"use": "enc"}))
    header = {"alg": "ES256", "kid": key.kid, "cat": "a" * 2000}
    claims = {"iss": issuer.url, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 60}
    token = jwt.encode(header, claims, key, registry=jws.JWSRegistry(strict_check_header=False))
    assert await get_status(await serve(**issuer.settings), token) == 200


@pytest.mark.parametrize(
    "claims",
    [
        *({name: None} for name in ("iss", "aud", "sub", "exp")),
        {"iss": "https://other.example"},
        {"aud": "other"},
        {"aud": AUDIENCE + "x"},
        {"sub": ""},
        {"sub": 7},
        {"exp": int(time.time()) - 1},
        {"exp": math.nan},
        {"nbf": 2**40},
    ],
    ids=lambda claims: next(iter(claims)),
)
async def test_token_with_an_invalid_claim_is_rejected(serve, issuer, claims):
    client = await serve(**issuer.settings)
    response = await client.get("/", headers=issuer.create_headers("ann", **claims))
    assert get_status_and_code(response) == (401, "unauthenticated")
    assert response.headers["www-authenticate"] == 'Bearer error="invalid_token"'
    assert next(iter(claims)) in response.json()["detail"]


async def test_forged_and_malformed_tokens_are_rejected(serve, issuer, caplog):
    client, key_id = await serve(**issuer.settings), issuer.keys[0].kid
    header, payload, signature = issuer.create_token("ann").split(".")
    secret = jwk.generate_key("oct", 256, {"alg": "HS256", "kid": "secret"})
    issuer.keys.insert(0, secret)
    malformed_headers = [
        {"alg": "none", "kid": key_id},
        {"alg": "RS256", "kid": key_id},
        {"alg": ["ES256"], "kid": key_id},
        {"alg": "ES256", "kid": {}},
        {"alg": "ES256", "kid": key_id, "crit": 1},
        {"alg": "ES256", "b64": False, "crit": ["b64"]},
        ["alg"],
        "alg",
        None,
    ]
    tokens = [
        *("", "a", "a.b.c", "a.b.c.d.e", "a b", "a" * 200_000, f"{header}.{payload}."),
        f"{header}.{issuer.create_token('bob').split('.')[1]}.{signature}",
        issuer.create_token("ann", key=secret),
        issuer.create_token("ann", key=generate_signing_key("ES256")),
        *(f"{encode_segment(each)}.{payload}.{signature}" for each in malformed_headers),
    ]
    assert [await get_status(client, token) for token in tokens] == [401] * len(tokens)
    assert payload not in caplog.text


@pytest.mark.parametrize("path", [*RUN_PATHS, "/unknown"])
async def test_request_without_a_token_is_rejected_before_its_body_is_read(serve, issuer, path):
    async def stream_body():
        pytest.fail("The body was read.")
        yield b"{}"

    response = await (await serve(**issuer.settings)).post(path, content=stream_body())
    assert (response.status_code, response.headers["www-authenticate"][:6]) == (401, "Bearer")
    assert "unauthenticated" in response.text


async def test_only_health_cards_and_metadata_are_open(serve, issuer):
    client = await serve(**issuer.settings)
    routes = [route for route in client.server.app.routes if route.path != "/events"]
    assert {
        route.path
        for route in routes
        if (await client.request(route.method, route.path)).status_code != 401
    } == {
        "/health",
        "/.well-known/agent-card.json",
        "/a2a/conversation/.well-known/agent-card.json",
        "/.well-known/oauth-protected-resource",
        "/.well-known/oauth-protected-resource/mcp",
    }


async def test_mcp_challenge_leads_to_the_issuer(serve, issuer):
    client = await serve(**issuer.settings, routes="/mcp")
    url = extract_resource_metadata_from_www_auth(await client.post("/mcp"))
    metadata = ProtectedResourceMetadata.model_validate((await client.get(url)).json())
    assert str(metadata.resource) == "http://function/mcp"
    assert [str(each).rstrip("/") for each in metadata.authorization_servers] == [issuer.url]


async def test_agent_card_requires_the_issuers_token(serve, issuer):
    card = (await (await serve(**issuer.settings)).get("/.well-known/agent-card.json")).json()
    assert (card["security"], list(card["securitySchemes"])) == ([{"endUser": []}], ["endUser"])
    assert issuer.url in card["securitySchemes"]["endUser"]["description"]


async def test_iap_token_is_read_from_its_own_header(serve, issuer):
    settings = {"auth_issuer": IAP_ISSUER, "auth_jwks_url": issuer.url + JWKS_PATH}
    client = await serve(**issuer.settings | settings)
    token = issuer.create_token("accounts.google.com:1", iss=IAP_ISSUER)
    assert (await client.get("/", headers={IAP_HEADER: token})).status_code == 200
    assert (await get_status(client, token), issuer.requested_paths) == (401, [JWKS_PATH])


async def test_cached_token_is_rejected_once_it_expires(serve, issuer, monkeypatch):
    client, token = await serve(**issuer.settings), issuer.create_token("ann")
    assert await get_status(client, token) == 200
    expiry_time = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: expiry_time)
    assert await get_status(client, token) == 401


async def test_concurrent_requests_share_one_fetch(serve, issuer):
    client, token = await serve(**issuer.settings), issuer.create_token("ann")
    assert issuer.requested_paths == []
    assert await asyncio.gather(*(get_status(client, token) for _ in range(10))) == [200] * 10
    assert await get_status(client, token) == 200
    assert issuer.requested_paths == [DISCOVERY_PATH, JWKS_PATH]


async def test_unknown_key_id_causes_one_refresh_per_interval(serve, issuer):
    client, old_token = await serve(**issuer.settings), issuer.create_token("ann")
    assert await get_status(client, old_token) == 200
    issuer.rotate_key("ES256")
    assert await get_status(client, issuer.create_token("ann")) == 200
    assert [await get_status(client, old_token) for _ in range(3)] == [401] * 3
    assert issuer.requested_paths.count(JWKS_PATH) == 2


async def test_expired_keys_are_kept_until_the_issuer_recovers(serve, issuer):
    client, token = await serve(**issuer.settings), issuer.create_token("ann")
    await get_status(client, token)
    issuer.is_available, get_key_cache(client).expiry_time = False, -math.inf
    issuer.rotate_key("ES256")
    assert [await get_status(client, token) for _ in range(3)] == [200] * 3
    assert len(issuer.requested_paths) == 3
    issuer.is_available, get_key_cache(client).next_refresh_time = True, -math.inf
    assert await get_status(client, token) == 401


@pytest.mark.parametrize("path", RUN_PATHS)
async def test_outage_before_the_first_fetch_fails_closed(serve, issuer, gemini, path):
    client, headers = await serve(**issuer.settings), issuer.create_headers("ann")
    issuer.is_available = False
    response = await post_turn(client, path, headers=headers)
    assert (response.status_code, response.headers["retry-after"], gemini.bodies) == (503, "2", [])
    assert "auth_unavailable" in response.text
    issuer.is_available = True
    assert "You said" in (await post_turn(client, path, headers=headers)).text


@pytest.mark.parametrize(
    ("fields", "expected_log"),
    [
        ({"issuer": "https://other.example/"}, "must be exactly 'https://other.example/'"),
        ({"jwks_uri": "ftp://127.0.0.1/jwks"}, "Use an https:// URL"),
    ],
)
async def test_invalid_discovery_document_is_logged(serve, issuer, caplog, fields, expected_log):
    issuer.discovery |= fields
    assert await get_status(await serve(**issuer.settings), issuer.create_token("ann")) == 503
    assert expected_log in caplog.text


async def test_subject_that_is_not_a_valid_user_id_is_forbidden(serve, issuer):
    client = await serve(**issuer.settings)
    tokens = [issuer.create_token(subject) for subject in ("a" * 128, "a" * 129, "a\nb")]
    assert [await get_status(client, token) for token in tokens] == [200, 403, 403]


def reject_request(request, claims):
    raise PermissionError("hook-secret")


async def read_body(request, claims):
    return Principal((await request.json())["user_id"])


@pytest.mark.parametrize(
    ("hook", "has_issuer", "expected"),
    [
        (reject_request, True, (403, "forbidden")),
        (reject_request, False, (401, "unauthenticated")),
        (lambda request, claims: None, True, (500, "agent_failed")),
        (lambda request, claims: Principal(None), True, (500, "agent_failed")),
        (lambda request, claims: Principal(""), False, (500, "agent_failed")),
        (read_body, False, (500, "agent_failed")),
    ],
)
async def test_hook_fails_closed(serve_with_hook, issuer, gemini, hook, has_issuer, expected):
    client = await serve_with_hook(hook, **issuer.settings if has_issuer else {})
    response = await post_turn(client, "/", headers=issuer.create_headers("ann"), user_id="bob")
    assert (get_status_and_code(response), gemini.bodies) == (expected, [])
    assert "hook-secret" not in response.text


async def test_hook_without_an_issuer_reads_the_headers(serve_with_hook, gemini):
    def authenticate_request(request, claims):
        return Principal(request.headers["x-api-key"], {"claims": repr(claims)})

    root = Agent(
        name="root", instruction=lambda context: f"{context.user_id} {context.state['claims']}"
    )
    client = await serve_with_hook(authenticate_request, root)
    await post_turn(client, "/", headers={"x-api-key": "ann"})
    assert gemini.bodies[0]["systemInstruction"]["parts"][0]["text"].startswith("ann None")


@pytest.mark.parametrize(
    ("variables", "expected_error"),
    [
        ({"AUTH_ISSUER": "https://a.example"}, "needs both"),
        ({"AUTH_AUDIENCE": "a"}, "needs both"),
        ({"AUTH_JWKS_URL": "https://a.example"}, "needs both"),
        ({"AUTH_ISSUER": "http://localhost.example", "AUTH_AUDIENCE": "a"}, "ISSUER: Use an https"),
        ({"CORS_ORIGINS": "*"}, "AGENT_CORS_ORIGINS: List exact origins"),
        ({"CORS_ORIGINS": "https://a.example/app"}, "AGENT_CORS_ORIGINS: List exact origins"),
    ],
)
def test_invalid_setting_stops_start_up(monkeypatch, tmp_path, variables, expected_error):
    for name, value in variables.items():
        monkeypatch.setenv(f"AGENT_{name}", value)
    with pytest.raises(SetupError, match=expected_error):
        load_settings(tmp_path / "main.py")


@pytest.mark.subprocess
def test_token_verifier_is_not_imported_without_an_issuer():
    source = "import sys, adk_function; print('adk_function.server.auth.tokens' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", source], cwd=ROOT).strip() == b"False"


def test_real_server_authenticates_a_page_on_another_origin(start_worker, issuer, http):
    origin, token = "https://app.example", issuer.create_token("ann")
    body = {"new_message": "hi", "streaming": True}
    with start_worker(**DEPLOYED_ENV, **issuer.env, AGENT_CORS_ORIGINS=origin) as server:
        preflight = {"origin": origin, "access-control-request-method": "POST"}
        responses = [
            http.options(server.url, headers=preflight),
            *(
                http.post(server.url, json=body, headers={"origin": origin, "authorization": value})
                for value in (f"Bearer {token}", f"Bearer {token[:-4]}")
            ),
        ]
        assert token.split(".")[1] not in server.output
    assert [response.status_code for response in responses] == [200, 200, 401]
    assert {response.headers["access-control-allow-origin"] for response in responses} == {origin}
    assert "You said: hi" in responses[1].text
