"""The URLs by which clients reach the function."""

import os

from starlette.requests import Request


def get_public_url(request: Request, path: str) -> str:
    """Return the external URL of the route `path`. The platform's proxy terminates TLS."""
    forwarded = request.headers.get("x-forwarded-proto", "").partition(",")[0].strip().lower()
    scheme = forwarded if forwarded in {"http", "https"} else request.url.scheme
    prefix = request.scope.get("root_path", "")
    if request.url.netloc.endswith(".cloudfunctions.net"):  # The proxy strips the function name.
        prefix = f"/{os.getenv('K_SERVICE')}{prefix}"
    return f"{scheme}://{request.url.netloc}{prefix}{path}"
