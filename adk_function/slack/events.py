"""Mapping a request of Slack's Events API to a background job."""

import logging
from collections.abc import Mapping
from contextlib import suppress

from pydantic import TypeAdapter
from slack_sdk.signature import SignatureVerifier
from starlette.responses import PlainTextResponse, Response

from adk_function.models.delivery import Delivery
from adk_function.models.json_parsing import parse_json
from adk_function.slack.api import JsonObject, read_secret
from adk_function.slack.content import extract_text, has_content
from adk_function.slack.history import prepare_delivery
from adk_function.slack.thread import Question

PAYLOAD = TypeAdapter[JsonObject](JsonObject)
SLACKBOT_USER_ID = "USLACKBOT"

logger = logging.getLogger("adk_function")


async def map_event(headers: Mapping[str, str], body: bytes) -> Delivery | Response | None:
    """Return a job for a mention or a direct message, and None for any other event.

    The job's `context` has `channel`, `ts`, `thread_ts`, `user` and `is_direct`. This function
    makes no network call. Raises `PermissionError` for an invalid or expired signature.
    """
    verify_signature(headers, body)
    payload = PAYLOAD.validate_python(parse_json(body))
    if payload.get("type") == "url_verification":
        return PlainTextResponse(payload["challenge"])
    event = payload.get("event", {})
    is_direct = event.get("type") == "message" and event.get("channel_type") == "im"
    if not (is_direct or event.get("type") == "app_mention") or not has_content(event):
        return None
    bot_user_id = payload["authorizations"][0]["user_id"]
    # Two bots that answer each other would never stop.
    if event.get("bot_id") or event.get("user") in {None, bot_user_id, SLACKBOT_USER_ID}:
        return None
    question = Question(
        channel=event["channel"],
        ts=event["ts"],
        thread_ts=event.get("thread_ts") or (None if is_direct else event["ts"]),
        user=event["user"],
        is_direct=is_direct,
        bot_user_id=bot_user_id,
        files=event.get("files", []),
    )
    text = extract_text(event)
    if not (text or question.files):
        return None
    return Delivery(
        message=text,
        key=f"slack/{question.channel}/{question.ts}",  # One message can cause several events.
        user_id=question.user,
        context=question.model_dump(),
        prepare=prepare_delivery,
        background=True,
    )


def verify_signature(headers: Mapping[str, str], body: bytes) -> None:
    """Log one line and raise `PermissionError` unless the request has a valid Slack signature."""
    verifier = SignatureVerifier(read_secret("SLACK_SIGNING_SECRET"))
    with suppress(ValueError, TypeError, OverflowError):  # A header or the body is malformed.
        if verifier.is_valid_request(body, headers):
            return
    message = (
        "X-Slack-Signature is missing, invalid or expired. If Slack sent this request, check that "
        "SLACK_SIGNING_SECRET is the app's signing secret."
    )
    logger.warning(message)
    raise PermissionError(message)
