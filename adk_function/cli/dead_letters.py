"""A dead letter, and the push request in which its subscription first delivered it."""

import base64
import json
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from adk_function.background.push import STORAGE_EVENT_PREFIX
from adk_function.background.queue import JOB_ATTRIBUTE
from adk_function.models.delivery import PUBSUB_EVENT
from adk_function.models.messages import decode_base64

SOURCE_PREFIX = "CloudPubSubDeadLetterSource"
"""The prefix of the attributes that Pub/Sub adds to a dead letter."""
STORAGE_EVENT_TYPES = {
    "OBJECT_FINALIZE": "finalized",
    "OBJECT_DELETE": "deleted",
    "OBJECT_ARCHIVE": "archived",
    "OBJECT_METADATA_UPDATE": "metadataUpdated",
}


class Push(NamedTuple):
    """The headers, with names in lower case, and the body of a push request."""

    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True, kw_only=True)
class DeadLetter:
    """A message of the dead-letter subscription."""

    ack_id: str
    message_id: str
    """The dead letter's own id, which is not that of the original message."""
    data: bytes
    attributes: dict[str, str]
    """Those of the original message."""
    publish_time: str
    subscription: str | None
    """The subscription that failed to deliver it. None if it was published to the topic itself."""

    @classmethod
    def from_received_message(cls, received: dict[str, Any]) -> Self:
        """Parse one item of `gcloud pubsub subscriptions pull`."""
        message = received["message"]
        attributes = message.get("attributes", {})
        project = attributes.get(f"{SOURCE_PREFIX}SubscriptionProject")
        name = attributes.get(f"{SOURCE_PREFIX}Subscription")
        return cls(
            ack_id=received["ackId"],
            message_id=message["messageId"],
            data=decode_base64(message.get("data", "")),
            attributes={k: v for k, v in attributes.items() if not k.startswith(SOURCE_PREFIX)},
            publish_time=attributes.get(f"{SOURCE_PREFIX}TopicPublishTime", message["publishTime"]),
            subscription=f"projects/{project}/subscriptions/{name}" if project and name else None,
        )

    def format_summary(self) -> str:
        """Return one line that identifies the message. Its data may be private, and is omitted."""
        subject = "background job" if JOB_ATTRIBUTE in self.attributes else "event"
        if "objectId" in self.attributes:
            subject = repr(f"gs://{self.attributes.get('bucketId')}/{self.attributes['objectId']}")
        return f"{self.message_id}  {self.publish_time}  {subject}"

    def build_push(self, subscription: dict[str, Any], message_id: str) -> Push:
        """Build the request with which `subscription` pushes this message as `message_id`."""
        config = subscription["pushConfig"]
        if "noWrapper" in config:
            metadata = {
                "x-goog-pubsub-message-id": message_id,
                "x-goog-pubsub-publish-time": self.publish_time,
                "x-goog-pubsub-subscription-name": subscription["name"],
            }
            has_metadata = config["noWrapper"].get("writeMetadata")
            return Push(
                encode_headers(self.attributes | metadata if has_metadata else {}), self.data
            )
        # Cloud Run converts Eventarc's pushes to CloudEvents, as the endpoint's query tells it to.
        mode = config["pushEndpoint"].partition("__GCP_CloudEventsMode=")[2]
        headers = {"content-type": "application/json"}
        if mode:
            headers |= {"ce-specversion": "1.0", "ce-id": message_id, "ce-time": self.publish_time}
        if mode.startswith("GCS_NOTIFICATION"):
            return Push(encode_headers(headers | self.build_storage_headers()), self.data)
        if mode:
            source = f"//pubsub.googleapis.com/{subscription['topic']}"
            headers |= {"ce-type": PUBSUB_EVENT, "ce-source": source}
        message = {
            "data": base64.b64encode(self.data).decode(),
            "attributes": self.attributes,
            **dict.fromkeys(("messageId", "message_id"), message_id),
            **dict.fromkeys(("publishTime", "publish_time"), self.publish_time),
        }
        envelope = {"message": message, "subscription": subscription["name"]}
        return Push(headers, json.dumps(envelope).encode())

    def build_storage_headers(self) -> dict[str, str]:
        """Build the CloudEvent attributes that Eventarc gives a bucket's notification."""
        bucket = self.attributes["bucketId"]
        return {
            "ce-type": STORAGE_EVENT_PREFIX + STORAGE_EVENT_TYPES[self.attributes["eventType"]],
            "ce-source": f"//storage.googleapis.com/projects/_/buckets/{bucket}",
            "ce-subject": f"objects/{self.attributes['objectId']}",
            "ce-bucket": bucket,
        }


def encode_headers(headers: dict[str, str]) -> dict[str, str]:
    """Return `headers` as the server reads them: names in lower case, and UTF-8 as Latin-1."""
    return {name.lower(): value.encode().decode("latin-1") for name, value in headers.items()}
