"""Reading the transport metadata of a push from Pub/Sub or Eventarc."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from cloudevents.exceptions import GenericException

from adk_function.errors import ProblemError
from adk_function.hashing import compute_digest
from adk_function.models.delivery import unwrap_event
from adk_function.models.json_parsing import parse_json

ATTEMPT_HEADER = "x-goog-pubsub-delivery-attempt"
STORAGE_EVENT_PREFIX = "google.cloud.storage.object.v1."
PARSE_ERRORS = (
    *(ProblemError, GenericException),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
)


class MessageIdentity(NamedTuple):
    """The id of a Pub/Sub message, and a digest by which its dead letter finds that id."""

    message_id: str
    fingerprint: str


def read_envelope(body: bytes) -> Any:
    """Parse a wrapped push, which may be the data of a structured CloudEvent."""
    envelope = parse_json(body)
    return envelope.get("data", envelope)


def read_attempt(headers: Mapping[str, str], body: bytes) -> int | None:
    """Return the delivery attempt. Pub/Sub reports it only under a dead-letter policy."""
    with suppress(*PARSE_ERRORS):
        if ATTEMPT_HEADER in headers:
            return int(headers[ATTEMPT_HEADER])
        if b"deliveryAttempt" in body and "x-goog-pubsub-message-id" not in headers:
            return int(read_envelope(body)["deliveryAttempt"])
    return None


def read_message_identity(headers: Mapping[str, str], body: bytes) -> MessageIdentity | None:
    """Identify a push that Pub/Sub can dead-letter. Return None for any other event.

    The fingerprint uses only what a dead letter keeps. For stored ids, it must never change.
    """
    with suppress(*PARSE_ERRORS):
        _, message_id, attributes, payload = unwrap_event(headers, body)
        if headers.get("ce-type", "").startswith(STORAGE_EVENT_PREFIX):
            file = parse_json(body)
            fingerprint = compute_digest(headers["ce-type"], file["id"], file["metageneration"])
        else:
            publish_time = datetime.fromisoformat(
                headers.get("x-goog-pubsub-publish-time")
                or read_envelope(body)["message"]["publishTime"]
            )
            timestamp = publish_time.astimezone(UTC).isoformat(timespec="milliseconds")
            fingerprint = compute_digest(timestamp, attributes, hashlib.sha256(payload).hexdigest())
        if re.fullmatch(r"[\w-]{1,64}", message_id, re.ASCII):  # It becomes an object's name.
            return MessageIdentity(message_id, fingerprint)
    return None
