"""The error codes and advice for the exceptions that real provider clients raise."""

import datetime
import ipaddress
import json
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.adk.agents import LlmAgent
from google.adk.models import FallbackModel, Gemini
from google.adk.models.lite_llm import LiteLlm
from google.auth.exceptions import RefreshError, TransportError
from google.genai import types

from adk_function.testing import ScriptedModel
from tests.adk_function.support.gemini import (
    EventStream,
    HttpResponse,
    ModelTurn,
    build_error_response,
)
from tests.adk_function.support.replies import get_outcome

ONE_ATTEMPT = types.HttpRetryOptions(attempts=1)
KEY = rsa.generate_private_key(65537, 2048)
KEY_PEM = KEY.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)
SIGN_IN = "gcloud auth application-default login"
TOO_LONG = "Your input exceeds the context window of this model."


@pytest.fixture
def run_model(serve):
    async def run_model(model, **fields):
        client = await serve(LlmAgent(name="a", model=model))
        return get_outcome(await client.post("/", json={"new_message": "hi", **fields}))

    return run_model


@pytest.fixture
async def vertex(gemini, monkeypatch, tmp_path):
    """A model on Vertex AI, which signs in with a key file at a token endpoint on loopback."""

    async def issue_token(request):
        return web.json_response(answers[-1].body, status=answers[-1].status)

    answers = [HttpResponse(200, {"access_token": "token", "expires_in": 3600})]
    endpoint = web.Application()
    endpoint.router.add_post("/token", issue_token)
    async with LoopbackServer(endpoint) as server:
        account = {
            "type": "service_account",
            "client_email": "agent@shop.example",
            "private_key": KEY_PEM.decode(),
            "token_uri": str(server.make_url("/token")),
        }
        (tmp_path / "account.json").write_text(json.dumps(account))
        # With this set, google-auth looks nowhere else for credentials.
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        monkeypatch.setenv("GOOGLE_GENAI_USE_ENTERPRISE", "true")
        monkeypatch.delenv("GOOGLE_API_KEY")

        def build_model(*token_answer):
            answers.extend(token_answer)
            location = {"project": "shop", "location": "global"}
            return Gemini(base_url=gemini.url, retry_options=ONE_ATTEMPT, client_kwargs=location)

        yield build_model


def get_code_and_retryable(problem):
    return problem["code"], problem["retryable"]


async def test_missing_credentials_error_says_how_to_sign_in(run_model, vertex, tmp_path):
    (tmp_path / "account.json").unlink()
    problem = await run_model(vertex())
    assert (get_code_and_retryable(problem), SIGN_IN in problem["detail"]) == (
        ("model_failed", False),
        True,
    )


@pytest.mark.parametrize("error", ["invalid_grant", "disabled_client"])
async def test_rejected_credentials_error_says_how_to_sign_in(run_model, vertex, error):
    problem = await run_model(
        vertex(HttpResponse(400, {"error": error, "error_description": "Bad Request"}))
    )
    assert (get_code_and_retryable(problem), SIGN_IN in problem["detail"]) == (
        ("model_failed", False),
        True,
    )


async def test_unavailable_token_service_is_retryable(run_model):
    unreachable = RefreshError("The metadata server did not answer.")
    unreachable.__cause__ = TransportError()
    for error in (unreachable, RefreshError("temporarily_unavailable", retryable=True)):
        assert get_code_and_retryable(await run_model(ScriptedModel(error))) == (
            "model_failed",
            True,
        )


@pytest.mark.parametrize(
    ("answer", "expected", "advice"),
    [
        (
            build_error_response("Request had invalid authentication credentials.", 401),
            "model_failed",
            SIGN_IN,
        ),
        (
            build_error_response("API keys are not supported by this API.", 401),
            "model_failed",
            SIGN_IN,
        ),
        (
            build_error_response("Permission denied on resource.", 403),
            "model_failed",
            "roles/aiplatform.user",
        ),
        (
            build_error_response("The document has no pages."),
            "invalid_request",
            "cannot open a file",
        ),
        (
            build_error_response("Provided image is not valid."),
            "invalid_request",
            "cannot open a file",
        ),
    ],
)
async def test_vertex_ai_errors_include_advice(run_model, vertex, gemini, answer, expected, advice):
    gemini.enqueue_responses(answer)
    problem = await run_model(vertex())
    assert (get_code_and_retryable(problem), advice in problem["detail"]) == (
        (expected, False),
        True,
    )
    assert "API_KEY" not in problem["detail"]


async def test_other_provider_401_names_its_key_even_with_vertex_ai_enabled(
    run_model, vertex, gemini
):
    gemini.enqueue_responses(build_error_response("Unauthorized", 401))
    problem = await run_model(LiteLlm("openai/any", api_base=gemini.url, api_key="key"))
    assert "did not accept the key" in problem["detail"]


async def test_project_provisioning_error_is_retryable(run_model, vertex, gemini):
    gemini.enqueue_responses(
        build_error_response("Service agents are being provisioned. Try again in a few minutes.")
    )
    problem = await run_model(vertex())
    assert (get_code_and_retryable(problem), problem["retry_after"]) == (("model_failed", True), 60)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("reason", "expected", "advice"),
    [
        ("ESCALATION", "content_blocked", "Rephrase"),
        ("PUP_LIMITED_DISABLED", "model_failed", "Prohibited Use Policy"),
        ("CONTINUATION", "model_failed", "truncated"),
    ],
)
async def test_permanent_finish_reason_is_not_retryable(
    run_model, gemini, streaming, reason, expected, advice
):
    gemini.enqueue_responses(ModelTurn(finish=reason))
    problem = await run_model(Gemini(), streaming=streaming)
    assert (get_code_and_retryable(problem), advice in problem["detail"]) == (
        (expected, False),
        True,
    )


@pytest.fixture
async def untrusted_url(tmp_path):
    """The URL of a loopback server with a self-signed certificate."""
    name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.datetime.now(datetime.UTC)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, KEY.public_key(), 1, now, now + datetime.timedelta(1))
        .add_extension(address, critical=False)
        .sign(KEY, hashes.SHA256())
    )
    (tmp_path / "tls").write_bytes(KEY_PEM + certificate.public_bytes(serialization.Encoding.PEM))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "tls")
    server = LoopbackServer(web.Application())
    await server.start_server(ssl=context)
    yield f"https://127.0.0.1:{server.port}"
    await server.close()


@pytest.mark.parametrize(
    "model",
    [
        lambda url: Gemini(base_url=url, retry_options=ONE_ATTEMPT),
        lambda url: LiteLlm("anthropic/any", api_base=url, api_key="key"),
    ],
)
async def test_untrusted_certificate_error_names_ssl_cert_file(run_model, untrusted_url, model):
    problem = await run_model(model(untrusted_url))
    assert get_code_and_retryable(problem) == ("model_failed", False)
    assert "SSL_CERT_FILE" in problem["detail"]


@pytest.mark.parametrize(
    ("model", "event"),
    [
        (
            lambda url: Gemini(),
            build_error_response("The input token count exceeds the maximum.").body,
        ),
        (
            lambda url: Gemini(use_interactions_api=True),
            {"event_type": "error", "error": {"code": "invalid_request", "message": TOO_LONG}},
        ),
        (
            lambda url: LiteLlm("openai/any", api_base=url, api_key="key"),
            {"error": {"code": "context_length_exceeded", "message": TOO_LONG}},
        ),
        (
            lambda url: LiteLlm("anthropic/any", api_base=url, api_key="key"),
            {"type": "error", "error": {"type": "api_error", "message": "prompt is too long"}},
        ),
    ],
)
async def test_context_overflow_inside_a_200_stream_returns_request_too_large(
    run_model, gemini, model, event
):
    gemini.enqueue_responses(HttpResponse(200, event))
    assert get_code_and_retryable(await run_model(model(gemini.url), streaming=True)) == (
        "request_too_large",
        False,
    )


async def test_input_token_quota_error_is_a_rate_limit(run_model, gemini):
    gemini.enqueue_responses(
        build_error_response("Quota exceeded for the input token count per minute.", 429)
    )
    assert get_code_and_retryable(await run_model(Gemini(retry_options=ONE_ATTEMPT))) == (
        "model_rate_limited",
        True,
    )


def build_interaction(status, *, streaming):
    interaction, text = {"id": "1", "status": status}, {"type": "text", "text": "Half"}
    if not streaming:
        step = {"type": "model_output", "content": [text]}
        return HttpResponse(200, interaction | {"model": "gemini", "steps": [step]})
    return EventStream(
        [
            {"event_type": "step.delta", "index": 0, "delta": text},
            {"event_type": "interaction.completed", "interaction": interaction},
        ]
    )


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: FallbackModel(models=[model])])
async def test_incomplete_interaction_is_a_truncated_answer(run_model, gemini, streaming, wrap):
    outcomes = []
    for status in ("completed", "incomplete"):
        gemini.enqueue_responses(build_interaction(status, streaming=streaming))
        model = wrap(Gemini(use_interactions_api=True))
        outcomes.append(await run_model(model, streaming=streaming))
    complete, truncated = outcomes
    assert (complete["text"], "code" in complete) == ("Half", False)
    assert get_code_and_retryable(truncated) == ("model_failed", False)
    assert truncated["text"] == "Half"


async def test_interaction_stream_without_its_last_event_fails(run_model, gemini):
    gemini.enqueue_responses(EventStream(build_interaction("completed", streaming=True).events[:1]))
    problem = await run_model(Gemini(use_interactions_api=True), streaming=True)
    assert problem["code"] == "model_failed"
