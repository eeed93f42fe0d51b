"""Identifying the end user of a request, from its token and the agent's hook."""

from collections.abc import Callable
from typing import Any

from starlette.requests import Request

from adk_function.errors import ProblemError
from adk_function.hooks import call_hook
from adk_function.models.principal import Principal
from adk_function.settings import IAP_ISSUER, Settings
lazy from adk_function.server.auth.tokens import TokenVerifier

IAP_HEADER = "x-goog-iap-jwt-assertion"
IAP_JWKS_URL = "https://www.gstatic.com/iap/verify/public_key-jwk"


class Authenticator:
    """Verifies a token if `settings` name an issuer, and then calls `hook` if there is one."""

    def __init__(self, settings: Settings, hook: Callable[..., Any] | None) -> None:
        self.hook = hook
        self.uses_iap = settings.auth_issuer == IAP_ISSUER
        self.verifier: TokenVerifier | None = None
        if settings.auth_issuer and settings.auth_audience:
            jwks_url = settings.auth_jwks_url or (IAP_JWKS_URL if self.uses_iap else None)
            self.verifier = TokenVerifier(settings.auth_issuer, settings.auth_audience, jwks_url)

    async def authenticate_request(self, request: Request) -> Principal:
        """Return the end user who sent `request`, without reading its body.

        Raises `ProblemError`.
        """
        claims = None
        if self.verifier:
            claims = await self.verifier.verify_token(self.read_token(request))
        if not self.hook:
            assert claims  # A server has an authenticator only with an issuer or a hook.
            return build_default_principal(claims["sub"])
        rejection = ProblemError(
            "forbidden" if claims else "unauthenticated",
            "The agent's authenticate_request rejected this request.",
        )
        principal = await call_hook(
            "authenticate_request",
            self.hook,
            Request(request.scope),  # This one cannot consume the body.
            claims,
            rejections={PermissionError: rejection},
        )
        if not isinstance(principal, Principal):
            detail = "The agent's authenticate_request must return a Principal."
            raise ProblemError("agent_failed", detail, transient=False)
        return principal

    def read_token(self, request: Request) -> str:
        """Return the token in the request's headers. Raises `unauthenticated` if there is none."""
        if self.uses_iap:
            if token := request.headers.get(IAP_HEADER):
                return token
            detail = f"Send the request through IAP, which adds the header {IAP_HEADER}."
            raise ProblemError("unauthenticated", detail)
        match request.headers.get("authorization", "").split():
            case [scheme, token] if scheme.lower() == "bearer":
                return token
        raise ProblemError("unauthenticated", "Send the header Authorization: Bearer TOKEN.")


def build_default_principal(subject: str) -> Principal:
    """Build the principal whose user id is the token's `subject`. Raises `forbidden`."""
    try:
        return Principal(subject)
    except ValueError:
        raise ProblemError(
            "forbidden",
            "The token's sub has over 128 characters, or a control character. Define "
            "authenticate_request to derive a user id from it.",
        ) from None
