"""The objects in the idempotency bucket through which `make redrive` and the function cooperate.

`messages/FINGERPRINT/ID` keeps the id of a Pub/Sub message, because its dead letter gets a new one.
`redrives/DIGEST` is a `RedriveGrant`. So only someone who can write to the bucket can make a stored
failure run again, however public `/events` is.
"""

import hashlib
import time

from adk_function.errors import build_field_error, build_invalid_request_error
from adk_function.hashing import compute_digest
from adk_function.idempotency.bucket import Bucket
from adk_function.models.event_run import RedriveGrant

REDRIVE_HEADER = "adk-function-redrive"
"""Holds the secret token of a grant."""


class RedriveStore:
    """Message ids and grants in `bucket`. Each call to it times out after `timeout` seconds."""

    def __init__(self, bucket: Bucket, timeout: float) -> None:
        self.bucket, self.timeout = bucket, timeout

    async def save_message_id(self, message_id: str, fingerprint: str) -> None:
        """Store `message_id` under the `fingerprint` of its message."""
        await self.bucket.create_object(f"messages/{fingerprint}/{message_id}", b"", self.timeout)

    async def list_message_ids(self, fingerprint: str) -> list[str]:
        """List the ids of `fingerprint`. Equal messages that were published together share it."""
        return await self.bucket.list_names(f"messages/{fingerprint}", self.timeout)

    async def save_grant(self, token: str, body: bytes, grant: RedriveGrant) -> None:
        """Store `grant` for the request that has `token` and `body`."""
        path = f"{format_grant_directory(token, body)}/grant"
        await self.bucket.create_object(path, grant.model_dump_json().encode(), self.timeout)

    async def load_grant(self, token: str, body: bytes) -> RedriveGrant:
        """Return the grant for a request with `token` and `body`, or raise `invalid_request`."""
        directory = format_grant_directory(token, body)
        if await self.bucket.list_names(directory, self.timeout):
            data = await self.bucket.read_object(f"{directory}/grant", self.timeout)
            if (grant := RedriveGrant.model_validate_json(data)).expires_at > time.time():
                return grant
        detail = f"The {REDRIVE_HEADER} header is unknown or has expired. Use `make redrive`."
        raise build_invalid_request_error(build_field_error([], detail))


def format_grant_directory(token: str, body: bytes) -> str:
    """Return the directory of a grant. Its name does not reveal `token`."""
    return f"redrives/{compute_digest(token, hashlib.sha256(body).hexdigest())}"
