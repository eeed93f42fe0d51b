"""The run that an event asks for, and the default mapping of Pub/Sub and CloudEvents to it."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from cloudevents.exceptions import GenericException
from cloudevents.http import from_http

from adk_function.errors import ProblemError, build_field_error, build_invalid_request_error
from adk_function.models.json_parsing import parse_json
from adk_function.models.json_values import require_json_data
from adk_function.models.messages import decode_base64

DEFAULT_MAX_ATTEMPTS = 10
"""Equal to the subscription's `--max-delivery-attempts`."""
PUBSUB_EVENT = "google.cloud.pubsub.topic.v1.messagePublished"
TRANSPORT_ATTRIBUTES = {"specversion", "id", "datacontenttype", "traceparent", "tracestate", "time"}
"""Attributes that do not describe the event. The library generates a missing `time`."""
STORAGE_ATTRIBUTES = (
    "bucketId",
    "eventTime",
    "eventType",
    "notificationConfig",
    "objectGeneration",
    "objectId",
    "overwrittenByGeneration",
    "overwroteGeneration",
    "payloadFormat",
)
"""Cloud Storage's attributes. In an unwrapped push, others look like ordinary headers."""


@dataclass(kw_only=True)
class Delivery:
    """The run that an event asks for. `map_event` returns one."""

    message: str | dict[str, Any]
    """As `new_message` in a request. It may name any file in `file_data`."""
    key: str
    """The same on every redelivery, and on no other event."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """What the model is told about the event, before the message."""
    state: dict[str, Any] = field(default_factory=dict)
    user_id: str | None = None
    history: list[Any] = field(default_factory=list)
    """As in a request."""
    conversation: str | None = field(default=None, repr=False)
    """As in a request."""
    context: Any = field(default_factory=dict)
    """JSON data for `on_reply`. The model never sees it."""
    background: bool = False
    """Answer 202 once the job is queued, and run it afterwards."""
    prepare: Callable[[Delivery], Delivery | Awaitable[Delivery]] | None = None
    """Called before the run. It may change `message`, `history`, `state` and `attributes`."""
    max_attempts: int = DEFAULT_MAX_ATTEMPTS
    """From this delivery attempt on, a retryable failure is final and goes to `on_reply`."""

    def get_data_fields(self) -> dict[str, Any]:
        """Return every field except `prepare`, by name."""
        return {f.name: getattr(self, f.name) for f in fields(Delivery) if f.name != "prepare"}

    def copy_as_json(self) -> Delivery:
        """Return a deep copy that holds JSON data. Raises `ProblemError` for other `context`."""
        context = require_json_data("The Delivery's context", self.context, unknown=None)
        values = require_json_data("The Delivery", self.get_data_fields() | {"context": None})
        return Delivery(**values | {"context": context}, prepare=self.prepare)

    @classmethod
    def read(cls, headers: Mapping[str, str], body: bytes) -> Delivery:
        """Map an event by default: its payload is the message, and its source and id the key."""
        try:
            source, event_id, attributes, payload = unwrap_event(headers, body)
            if source and event_id and (payload or attributes):
                key = json.dumps([source, event_id])
                if not payload:
                    return cls(message=to_text(attributes), key=key)
                return cls(message=to_text(payload), key=key, attributes=attributes)
        except UnicodeDecodeError:
            raise build_unreadable_event_error("The payload is not UTF-8 text.") from None
        except GenericException, LookupError, TypeError, ValueError, AttributeError:
            pass
        raise build_unreadable_event_error(
            "Send a Pub/Sub push message or a CloudEvent, with its id and source."
        )


def unwrap_event(headers: Mapping[str, str], body: bytes) -> tuple[Any, Any, dict[str, Any], Any]:
    """Return an event's source, id, attributes and payload."""
    if event_id := headers.get("x-goog-pubsub-message-id"):  # A push with payload unwrapping.
        attributes = {
            name: value.encode("latin-1").decode(errors="replace")  # Headers are read as Latin-1.
            for name in STORAGE_ATTRIBUTES
            if (value := headers.get(name.lower()))
        }
        return headers["x-goog-pubsub-subscription-name"], event_id, attributes, body
    is_binary = "ce-specversion" in headers
    if not is_binary:
        envelope = parse_json(body)
        if "specversion" not in envelope:
            message = envelope["message"]
            event_id = message.get("messageId") or message["message_id"]
            return envelope["subscription"], event_id, *unwrap_pubsub(message)
    event = from_http(dict(headers), body)
    if event["type"] == PUBSUB_EVENT:
        return event["source"], event["id"], *unwrap_pubsub(event.data["message"])
    attributes = {name: event[name] for name in sorted(set(event) - TRANSPORT_ATTRIBUTES)}
    payload = None if event.data is None else to_text(body if is_binary else event.data)
    return event["source"], event["id"], attributes, payload


def unwrap_pubsub(message: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    """Return a Pub/Sub message's attributes and data. It may lack either."""
    return dict(message.get("attributes") or {}), decode_base64(message.get("data") or "")


def to_text(payload: Any) -> str:
    """Return a payload as text: bytes are UTF-8, and other data becomes JSON."""
    if isinstance(payload, bytes):
        return payload.decode("utf-8-sig")
    return payload if isinstance(payload, str) else json.dumps(payload, ensure_ascii=False)


def build_unreadable_event_error(detail: str) -> ProblemError:
    """Build the error for an event that the default mapping cannot read."""
    return build_invalid_request_error(
        build_field_error([], f"{detail} For other events, define map_event.")
    )
