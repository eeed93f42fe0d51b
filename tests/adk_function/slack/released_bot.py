"""The bot that docs/slack.md had in release a07440d. It must keep working unmodified."""

import json
import os
from xml.sax.saxutils import escape, unescape

from google.adk import Agent
from slack_sdk.signature import SignatureVerifier
from slack_sdk.web.async_client import AsyncWebClient
from starlette.responses import PlainTextResponse

from adk_function import Delivery, Reply

root_agent = Agent(
    name="helper",
    model="gemini-3.8-flash",
    instruction="You answer colleagues in Slack. Be brief, and write plain text.",
)
slack = AsyncWebClient(os.environ["SLACK_BOT_TOKEN"])
verifier = SignatureVerifier(os.environ["SLACK_SIGNING_SECRET"])


async def map_event(headers, body):
    if not verifier.is_valid_request(body, headers):
        raise PermissionError
    payload = json.loads(body)
    if payload["type"] == "url_verification":
        return PlainTextResponse(payload["challenge"])
    event = payload.get("event", {})
    is_for_us = event.get("type") == "app_mention" or event.get("channel_type") == "im"
    if not is_for_us or event.get("bot_id") or not event.get("text"):
        return None  # Our own answers come back as events too.
    return Delivery(
        message=unescape(event["text"]),
        key=f"slack/{event['channel']}/{event['ts']}",  # One message can cause several events.
        user_id=event["user"],
        history=await thread_before(event, bot=payload["authorizations"][0]["user_id"]),
        context={"channel": event["channel"], "thread_ts": event.get("thread_ts", event["ts"])},
        background=True,
    )


async def thread_before(event, bot):
    if "thread_ts" not in event:
        return []
    pages = await slack.conversations_replies(channel=event["channel"], ts=event["thread_ts"])
    return [
        {"role": "model" if m.get("user") == bot else "user", "content": unescape(m["text"])}
        async for page in pages
        for m in page["messages"]
        if m.get("text") and m["ts"] < event["ts"]
    ]


async def on_reply(delivery, outcome):
    if isinstance(outcome, Reply):
        text = outcome.full_text or "Done."
    else:
        text = f"I could not finish that. {outcome.title} (request {outcome.request_id})."
    # Escaped, so that the model cannot notify a whole channel by writing <!channel>.
    await slack.chat_postMessage(text=escape(text), **delivery.context)
