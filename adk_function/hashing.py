"""The hash behind idempotency keys, request fingerprints and stable event ids."""

import hashlib
import json
from typing import Any


def compute_digest(*values: Any) -> str:
    """Hash JSON data. Stored idempotency records depend on the result, so it must never change."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def hash_bytes(data: bytes) -> str:
    """Return the SHA-256 of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()
