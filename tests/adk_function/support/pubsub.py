"""Fake Pub/Sub publish and OAuth token endpoints on loopback, and builders of push requests."""

import base64
import json
from http.server import BaseHTTPRequestHandler
from itertools import count
from typing import Any

from tests.adk_function.support.loopback import LoopbackServer

Json = dict[str, Any]
TOPIC = "projects/shop/topics/jobs"
SUBSCRIPTION = "projects/shop/subscriptions/jobs"
PUBLISH_TIME = "2027-01-01T00:00:00Z"
MAX_BYTES = 10_000_000
DISCONNECT = 0
"""A value for `error_statuses`: store the message, then disconnect without a response."""


class FakePubSubServer(LoopbackServer):
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(Handler)
        self.messages: list[Json] = []
        self.error_statuses: list[int] = []
        """The statuses of the next publish calls."""
        self.authorizations: list[str | None] = []
        self.token_requests: list[bytes] = []
        self.token_lifetime = 3600
        self.ids = count(1)

    def handle_error(self, *_: object) -> None:
        """Ignore connection errors, because tests kill publishers."""

    def route_request(self, path: str, authorization: str | None, body: bytes) -> tuple[int, Json]:
        if path == "/token":
            self.token_requests.append(body)
            token = f"token-{len(self.token_requests)}"
            return 200, {"access_token": token, "expires_in": self.token_lifetime}
        self.authorizations.append(authorization)
        status = self.error_statuses.pop(0) if self.error_statuses else 200
        if path != f"/v1/{TOPIC}:publish":
            status = 404
        elif len(body) > MAX_BYTES:
            status = 400
        if status not in {200, DISCONNECT}:
            return status, {"error": {"code": status, "message": "Refused."}}
        stored = [{**m, "messageId": str(next(self.ids))} for m in json.loads(body)["messages"]]
        self.messages += stored
        return status, {"messageIds": [message["messageId"] for message in stored]}


class Handler(BaseHTTPRequestHandler):
    server: FakePubSubServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        status, response_body = self.server.route_request(
            self.path, self.headers["authorization"], body
        )
        if status == DISCONNECT:
            self.close_connection = True
            return
        text = json.dumps(response_body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_: Any) -> None:
        pass


def build_wrapped_push(message: Json, attempt: int | None = None) -> Json:
    """Return the httpx arguments of the POST that a push subscription sends for `message`."""
    extra_fields = {"message_id": message["messageId"], "publishTime": PUBLISH_TIME}
    envelope = {"message": message | extra_fields, "subscription": SUBSCRIPTION}
    return {"json": envelope | ({"deliveryAttempt": attempt} if attempt else {})}


def build_unwrapped_push(message: Json, attempt: int | None = None) -> Json:
    """Return the httpx arguments of a push with payload unwrapping and metadata headers."""
    headers = {
        "x-goog-pubsub-message-id": message["messageId"],
        "x-goog-pubsub-publish-time": PUBLISH_TIME,
        "x-goog-pubsub-subscription-name": SUBSCRIPTION,
        **({"x-goog-pubsub-delivery-attempt": str(attempt)} if attempt else {}),
    }
    return {"headers": headers | message["attributes"], "content": decode_message_data(message)}


def build_eventarc_push(message: Json, attempt: int | None = None) -> Json:
    headers = {
        "ce-specversion": "1.0",
        "ce-id": message["messageId"],
        "ce-source": f"//pubsub.googleapis.com/{TOPIC}",
        "ce-type": "google.cloud.pubsub.topic.v1.messagePublished",
    }
    return {"headers": headers, **build_wrapped_push(message, attempt)}


def build_storage_push(message: Json) -> Json:
    """Return the CloudEvent into which Eventarc converts a notification of the bucket `in`."""
    verb = {"OBJECT_FINALIZE": "finalized", "OBJECT_DELETE": "deleted"}
    headers = {
        "ce-specversion": "1.0",
        "ce-id": message["messageId"],
        "ce-source": "//storage.googleapis.com/projects/_/buckets/in",
        "ce-type": f"google.cloud.storage.object.v1.{verb[message['attributes']['eventType']]}",
    }
    return {"headers": headers, "json": json.loads(decode_message_data(message))}


def decode_message_data(message: Json) -> bytes:
    return base64.b64decode(message["data"], validate=True)
