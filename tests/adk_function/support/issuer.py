"""A loopback OpenID Connect issuer: a discovery document, a key set and signed tokens."""

import json
import time
from http.server import BaseHTTPRequestHandler

from joserfc import jwk, jwt

from tests.adk_function.support.loopback import LoopbackServer

AUDIENCE = "test-audience"
DISCOVERY_PATH = "/.well-known/openid-configuration"
JWKS_PATH = "/jwks"
KEY_TYPES = {"RS256": ("RSA", 2048), "ES256": ("EC", "P-256"), "Ed25519": ("OKP", "Ed25519")}


def generate_signing_key(algorithm="RS256"):
    return jwk.generate_key(*KEY_TYPES[algorithm], {"alg": algorithm, "use": "sig"}, auto_kid=True)


class FakeIssuer(LoopbackServer):
    """Serves while its `with` block runs. Pass `settings` or `env` to the function."""

    def __init__(self, algorithm="RS256"):
        super().__init__(IssuerHandler)
        self.keys = [generate_signing_key(algorithm)]
        """The published keys. The last one signs."""
        self.discovery = {"issuer": self.url, "jwks_uri": self.url + JWKS_PATH}
        self.is_available = True
        self.requested_paths = []
        self.settings = {"auth_issuer": self.url, "auth_audience": AUDIENCE}
        self.env = {f"AGENT_{name.upper()}": value for name, value in self.settings.items()}

    def create_token(self, subject, *, key=None, **claims):
        """Sign a token that is valid for an hour. A claim that is None is omitted."""
        key, now = key or self.keys[-1], int(time.time())
        defaults = {"iss": self.url, "aud": AUDIENCE, "sub": subject, "iat": now, "exp": now + 3600}
        payload = {name: value for name, value in (defaults | claims).items() if value is not None}
        return jwt.encode({"alg": key.alg, "kid": key.kid}, payload, key, [key.alg])

    def create_headers(self, subject, **claims):
        return {"authorization": f"Bearer {self.create_token(subject, **claims)}"}

    def rotate_key(self, algorithm="RS256"):
        """Replace the published keys with a new one."""
        self.keys = [generate_signing_key(algorithm)]


class IssuerHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        issuer.requested_paths.append(self.path)
        key_set = {"keys": [key.as_dict(private=False) for key in issuer.keys]}
        document = {DISCOVERY_PATH: issuer.discovery, JWKS_PATH: key_set}.get(self.path)
        if not (issuer.is_available and document):
            return self.send_error(404 if issuer.is_available else 503)
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
