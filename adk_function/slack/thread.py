"""Reading and writing the thread, or the direct messages, in which a question was asked."""

from collections import deque
from dataclasses import dataclass
from decimal import Decimal

from pydantic import BaseModel
from slack_sdk.web.async_client import AsyncWebClient

from adk_function.slack.api import API_ERRORS, JsonObject, get_error_code, log_api_error

PAGE_SIZE = 200
MAX_THREAD_REPLIES = 100
MAX_DIRECT_MESSAGES = 20
PROGRESS_REACTION = "eyes"
NOTICE_PART = "notice"


class Question(BaseModel, frozen=True):
    """The message to answer. It is the `context` of a queued job, and so a stored format."""

    channel: str
    ts: str
    thread_ts: str | None
    """The thread for the answer. It is None for a direct message outside a thread."""
    user: str
    is_direct: bool
    bot_user_id: str
    files: list[JsonObject]


@dataclass(frozen=True)
class Thread:
    """The Web API calls for one question. Unless noted, each method raises `API_ERRORS`."""

    client: AsyncWebClient
    question: Question

    async def fetch_earlier_messages(self) -> tuple[list[JsonObject], bool]:
        """Return the messages before the question, oldest first, and whether any were omitted."""
        question = self.question
        if question.thread_ts == question.ts:
            return [], False
        if question.thread_ts is None:
            response = await self.client.conversations_history(
                channel=question.channel, latest=question.ts, limit=MAX_DIRECT_MESSAGES
            )
            return response["messages"][::-1], bool(response.get("has_more"))
        parent: list[JsonObject] = []
        replies: deque[JsonObject] = deque(maxlen=MAX_THREAD_REPLIES)
        reply_count = 0
        async for page in await self.client.conversations_replies(
            channel=question.channel, ts=question.thread_ts, latest=question.ts, limit=PAGE_SIZE
        ):
            for message in page["messages"]:
                if message["ts"] == question.thread_ts:  # Every page starts with the parent.
                    parent = [message]
                elif Decimal(message["ts"]) < Decimal(question.ts):
                    replies.append(message)
                    reply_count += 1
        return [*parent, *replies], reply_count > len(replies)

    async def fetch_posted_block_ids(self) -> set[str]:
        """Return the block ids in the bot's messages after the question."""
        question = self.question
        arguments: JsonObject = {
            "channel": question.channel,
            "oldest": question.ts,
            "limit": PAGE_SIZE,
        }
        pages = await (
            self.client.conversations_replies(ts=question.thread_ts, **arguments)
            if question.thread_ts
            else self.client.conversations_history(**arguments)
        )
        return {
            block.get("block_id")
            async for page in pages
            for message in page["messages"]
            if self.is_own_message(message)
            for block in message.get("blocks", ())
        }

    def is_own_message(self, message: JsonObject) -> bool:
        """Return whether the bot posted `message`."""
        return message.get("user") == self.question.bot_user_id

    def format_block_id(self, part_name: str) -> str:
        """Return the block id by which a retry recognises the part `part_name` of the answer."""
        return f"adk-function/{self.question.ts}/{part_name}"

    def build_blocks(self, part_name: str, mrkdwn: str) -> list[JsonObject]:
        """Build a message's blocks. `verbatim` stops Slack from parsing `@here` as a mention."""
        text = {"type": "mrkdwn", "text": mrkdwn, "verbatim": True}
        block_id = self.format_block_id(part_name)
        return [{"type": "section", "block_id": block_id, "text": text, "expand": True}]

    async def post_message(self, part_name: str, mrkdwn: str) -> None:
        """Post `mrkdwn`. Links are not unfurled, so Slack requests no URL that the model wrote."""
        await self.client.chat_postMessage(
            channel=self.question.channel,
            thread_ts=self.question.thread_ts,
            text=mrkdwn,
            blocks=self.build_blocks(part_name, mrkdwn),
            unfurl_links=False,
            unfurl_media=False,
        )

    async def upload_file(self, part_name: str, filename: str, data: bytes, caption: str) -> None:
        """Share `data` as a file, in a message with the mrkdwn `caption`."""
        await self.client.files_upload_v2(
            channel=self.question.channel,
            thread_ts=self.question.thread_ts,
            filename=filename,
            content=data,
            blocks=self.build_blocks(part_name, caption),
        )

    async def set_reaction(self, name: str, *, is_present: bool) -> bool:
        """Add or remove a reaction to the question. Errors are logged and not raised.

        Returns False only if the reaction was already in that state.
        """
        method = self.client.reactions_add if is_present else self.client.reactions_remove
        try:
            await method(channel=self.question.channel, timestamp=self.question.ts, name=name)
        except API_ERRORS as error:
            if get_error_code(error) in {"already_reacted", "no_reaction"}:
                return False
            log_api_error("changing a reaction", error)
        return True


def is_notice(message: JsonObject) -> bool:
    """Return whether the bot's `message` is a notice about unreadable input, and not an answer."""
    blocks = message.get("blocks", ())
    return any(block.get("block_id", "").endswith(f"/{NOTICE_PART}") for block in blocks)
