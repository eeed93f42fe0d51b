"""The Pub/Sub subscriptions that push to the function."""

from typing import Any
from urllib.parse import urlsplit

from adk_function.cli.deployed_function import DeployedFunction
from adk_function.cli.gcloud import Gcloud, print_comment

MAX_ACK_DEADLINE_SECONDS = 600
ACK_MARGIN_SECONDS = 30


def compute_ack_deadline(function: DeployedFunction) -> int:
    """Return an ack deadline above the function's timeout, up to Pub/Sub's maximum."""
    return min(function.timeout_seconds + ACK_MARGIN_SECONDS, MAX_ACK_DEADLINE_SECONDS)


def is_pushing_to(subscription: dict[str, Any], function: DeployedFunction) -> bool:
    """Return whether the push endpoint of `subscription` is under one of the function's URLs."""
    endpoint = urlsplit(subscription.get("pushConfig", {}).get("pushEndpoint", ""))
    address = f"{endpoint.scheme}://{endpoint.netloc}{endpoint.path}/"
    return address.startswith(tuple(f"{url}/" for url in function.urls))


def raise_ack_deadlines(
    gcloud: Gcloud, function: DeployedFunction, subscriptions: list[dict[str, Any]]
) -> None:
    """Raise each ack deadline in `subscriptions` that would redeliver a running event."""
    ack_deadline = compute_ack_deadline(function)
    for subscription in subscriptions:
        if subscription.get("ackDeadlineSeconds", 0) < ack_deadline:
            gcloud.run(
                *("pubsub", "subscriptions", "update", subscription["name"]),
                f"--ack-deadline={ack_deadline}",
            )
    if subscriptions and function.timeout_seconds > MAX_ACK_DEADLINE_SECONDS:
        print_comment(
            f"Warning: Pub/Sub waits {MAX_ACK_DEADLINE_SECONDS} s at most, and the function's "
            f"timeout is {function.timeout_seconds} s. Set AGENT_DEADLINE_SECONDS to 570 or less."
        )
