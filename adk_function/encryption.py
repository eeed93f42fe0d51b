"""Encrypting and authenticating conversation tokens and queued jobs. This is a stored format.

A token is `v1.` followed by the unpadded URL-safe base64 of a random salt and an AES-256-GCM
ciphertext. Each token has its own key, derived from a secret and the salt with HKDF-SHA256, so the
nonce can be fixed. Nothing is compressed, because the length would then leak the content.
"""

import json
import os
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import pybase64
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

TOKEN_PREFIX = "v1."
SALT_BYTES = TAG_BYTES = 16
NONCE = bytes(12)


class DecryptedToken(NamedTuple):
    """The plaintext of a token."""

    payload: bytes
    is_current: bool
    """The token was encrypted with the first secret and for the first owner, as a new one is."""


class TokenCipher:
    """Encrypts tokens that can be decrypted only for the same `purpose` and one of the `owners`."""

    def __init__(self, secrets: list[str], purpose: str, *owners: tuple[str | None, ...]) -> None:
        self.secrets = secrets
        self.purpose = f"adk-function {purpose}".encode()
        self.owners = [json.dumps([TOKEN_PREFIX, *each]).encode() for each in dict.fromkeys(owners)]

    def encrypt_payload(self, payload: bytes) -> str:
        """Encrypt `payload` with the first secret, for the first owner."""
        salt = os.urandom(SALT_BYTES)
        ciphertext = self.derive_key(self.secrets[0], salt).encrypt(NONCE, payload, self.owners[0])
        return TOKEN_PREFIX + pybase64.b64encode_as_string(salt + ciphertext, b"-_", padded=False)

    def decrypt_token(self, token: str) -> DecryptedToken | None:
        """Decrypt `token` with any secret, for any owner. Return None if it is not valid."""
        try:
            # base64 can encode the same bytes in several ways. Accept only the one that we write.
            strict: dict[str, Any] = {"padded": False, "ignorechars": b"", "canonical": True}
            raw = memoryview(pybase64.b64decode(token[len(TOKEN_PREFIX) :], b"-_", **strict))
        except ValueError:
            return None
        secrets = self.secrets if token.startswith(TOKEN_PREFIX) else []
        for index, (secret, owner) in enumerate(product(secrets, self.owners)):
            with suppress(InvalidTag):
                key = self.derive_key(secret, bytes(raw[:SALT_BYTES]))
                return DecryptedToken(key.decrypt(NONCE, raw[SALT_BYTES:], owner), index == 0)
        return None

    def derive_key(self, secret: str, salt: bytes) -> AESGCM:
        """Derive the key of the token that has this `salt`."""
        return AESGCM(HKDF(SHA256(), 32, salt, self.purpose).derive(secret.encode()))


def get_payload_capacity(token_length: int) -> int:
    """Return how many bytes of payload a token of `token_length` characters holds."""
    return (token_length - len(TOKEN_PREFIX)) * 3 // 4 - SALT_BYTES - TAG_BYTES
