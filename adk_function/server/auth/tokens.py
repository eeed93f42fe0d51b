"""Verifying an end user's JWT. This module is imported only if there is an issuer."""

import hashlib
import json
from typing import Any

from joserfc import jws, jwt
from joserfc.errors import BadSignatureError, ClaimError, ExpiredTokenError, JoseError
from joserfc.jwk import KeySet

from adk_function.errors import ProblemError
from adk_function.server.auth.keys import KeyCache

ALGORITHMS = (
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    *("EdDSA", "Ed25519", "Ed448"),
)
CLOCK_SKEW_SECONDS = 30
"""How far in the future `iat` and `nbf` may be."""
MAX_HEADER_BYTES = 2**14
"""A JOSE header may hold a certificate chain."""
MAX_CACHED_TOKENS = 1000


class TokenVerifier:
    """Accepts the unexpired tokens that `issuer` has signed for `audience`."""

    def __init__(self, issuer: str, audience: str, jwks_url: str | None) -> None:
        self.keys = KeyCache(issuer, jwks_url)
        self.verified_tokens: dict[bytes, KeySet] = {}
        """By a token's digest, the key set that verified its signature."""
        # Issuers add their own header parameters, which RFC 7515 says to ignore.
        self.registry = jws.JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
        self.registry.max_header_length = MAX_HEADER_BYTES
        self.claims_registry = jwt.JWTClaimsRegistry(
            leeway=CLOCK_SKEW_SECONDS,
            iss={"essential": True, "value": issuer},
            aud={"essential": True, "value": audience},
            sub={"essential": True},
            exp={"essential": True},
        )

    async def verify_token(self, token: str) -> dict[str, Any]:
        """Return the claims of `token`. Raises `unauthenticated` or `auth_unavailable`."""
        try:
            claims: dict[str, Any] = json.loads(await self.verify_signature(token.encode()))
            self.claims_registry.validate(claims)
            jwt.JWTClaimsRegistry().validate_exp(claims["exp"])  # With no leeway.
        except ExpiredTokenError:
            detail = "The token has expired. Get a new one."
        except ClaimError as error:
            detail = f"The token's claim {error.claim} is missing, or its value is not accepted."
        # joserfc raises the built-in types for some malformed headers.
        except JoseError, ValueError, TypeError, LookupError, AttributeError, RecursionError:
            detail = "The token is not a JWT that the issuer has signed with a current public key."
        else:
            return claims
        raise ProblemError("unauthenticated", detail)

    async def verify_signature(self, token: bytes) -> bytes:
        """Return the payload of `token`. Raises `JoseError` unless a current key has signed it.

        A client sends one token many times, so the result is cached until the keys are refreshed.
        """
        signature = jws.extract_compact(token, registry=self.registry)
        key_set = await self.keys.get_keys(signature.headers().get("kid"))
        digest = hashlib.sha256(token).digest()
        if self.verified_tokens.get(digest) is not key_set:
            if not jws.validate_compact(signature, key_set, registry=self.registry):
                raise BadSignatureError
            if len(self.verified_tokens) >= MAX_CACHED_TOKENS:
                self.verified_tokens.clear()
            self.verified_tokens[digest] = key_set
        return signature.payload
