"""The shared pool connects as genai's own client would."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.adk import Agent
from google.adk.agents import SequentialAgent
from google.adk.models import Gemini

from adk_function.http_client import get_tls_context
from adk_function.patches.gemini.clients import get_pooled_client
from tests.adk_function.support.gemini import (
    FakeGeminiServer,
    HttpResponse,
    ModelTurn,
    build_response_body,
)

MODEL = "gemini-3.5-flash"
PEM = serialization.Encoding.PEM


def write_self_signed_certificate(file):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=model"), timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = unsigned.add_extension(address, critical=False).sign(key, hashes.SHA256())
    secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(secret + signed.public_bytes(PEM))
    return file


@pytest.mark.parametrize(("trusted", "text"), [("server", "You said: hi"), ("other", None)])
async def test_model_certificate_is_verified(serve, tmp_path, monkeypatch, trusted, text):
    files = {name: write_self_signed_certificate(tmp_path / name) for name in ("server", "other")}
    monkeypatch.setenv("SSL_CERT_FILE", str(files[trusted]))
    monkeypatch.setattr(
        "adk_function.patches.gemini.clients.get_tls_context", get_tls_context.__wrapped__
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files["server"])
    await (server := TestServer(FakeGeminiServer().app)).start_server(ssl=context)
    model = Gemini(model=MODEL, base_url=str(server.make_url("/")))
    assert (await (await serve(Agent(name="a", model=model))).say("hi")).get("text") == text
    await server.close()


async def test_proxy_variable_is_respected(serve, gemini, monkeypatch):
    monkeypatch.setenv("http_proxy", gemini.url)
    monkeypatch.delenv("no_proxy")
    model = Gemini(model=MODEL, base_url="http://127.0.0.1:9")
    assert (await (await serve(Agent(name="a", model=model))).say("hi"))["text"] == "You said: hi"


async def test_pool_is_not_used_with_mutual_tls(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_USE_CLIENT_CERTIFICATE", "true")
    assert get_pooled_client(Gemini(model=MODEL)) is None


async def test_each_base_url_receives_its_own_calls(serve, gemini):
    other = FakeGeminiServer()
    async with TestServer(other.app) as server:
        models = Gemini(model=MODEL), Gemini(model=MODEL, base_url=str(server.make_url("/")))
        steps = [Agent(name=name, model=model) for name, model in zip("ab", models, strict=True)]
        await (await serve(SequentialAgent(name="steps", sub_agents=steps))).say("hi")
    assert (len(gemini.bodies), len(other.bodies)) == (1, 1)


async def test_cookies_are_not_shared_between_calls(serve):
    model, cookies = FakeGeminiServer(), []
    reply = build_response_body(["ok"], ModelTurn(), is_last=True)
    model.respond = lambda body: HttpResponse(200, reply, {"set-cookie": "user=ann"})

    @web.middleware
    async def record_cookie(request, handler):
        cookies.append(request.headers.get("cookie"))
        return await handler(request)

    model.app.middlewares.append(record_cookie)
    async with TestServer(model.app) as server:
        url = f"http://localhost:{server.port}"  # aiohttp takes no cookie from an address.
        client = await serve(Agent(name="a", model=Gemini(model=MODEL, base_url=url)))
        for _ in range(2):
            await client.say("hi")
    assert cookies == [None, None]
