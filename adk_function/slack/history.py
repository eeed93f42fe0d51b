"""Building the agent's message and history from Slack, in the background job."""

import asyncio
import json
import re
from dataclasses import dataclass, field, replace

from slack_sdk.web.async_client import AsyncWebClient

from adk_function.context import get_current_context
from adk_function.models.delivery import Delivery
from adk_function.slack.api import API_ERRORS, JsonObject, log_api_error, open_client
from adk_function.slack.content import extract_text, has_content, restore_bold
from adk_function.slack.files import FileDownloader, UnreadableFileError, get_filename
from adk_function.slack.mrkdwn import escape_text, split_mrkdwn
from adk_function.slack.thread import NOTICE_PART, PROGRESS_REACTION, Question, Thread, is_notice

MAX_HISTORY_CHARACTERS = 200_000
MAX_NAME_LOOKUPS = 20
NOTICE_REACTION = "warning"
USER_MENTION = re.compile(r"<@(\w+)>")


@dataclass
class SlackMessage:
    """A Slack message that becomes one turn."""

    speaker_id: str
    text: str
    files: list[JsonObject]
    app_name: str | None = None
    """The name under which an app posted the message."""
    parts: list[JsonObject] = field(default_factory=list)
    """The parts that follow the text, such as downloaded files."""


async def prepare_delivery(delivery: Delivery) -> Delivery:
    """Add the earlier messages and the files to `delivery`, and report what cannot be read.

    Queued jobs store this function's import path, so it must not change.
    """
    context = get_current_context()
    assert context
    question = Question.model_validate(delivery.context)
    if not isinstance(delivery.message, str):
        raise TypeError("The message of a Slack Delivery must be a string.")
    latest = SlackMessage(question.user, delivery.message, question.files)
    attributes, notices = dict(delivery.attributes), []
    async with open_client() as client:
        thread = Thread(client, question)
        await thread.set_reaction(PROGRESS_REACTION, is_present=True)
        try:
            earlier, is_truncated = await read_history(thread)
            if is_truncated:
                attributes["history"] = "Some earlier messages are omitted."
        except API_ERRORS as error:
            earlier, cause = [], log_api_error("reading the earlier messages", error)
            notices.append(f"I could not read the earlier messages in this thread ({cause}).")
            attributes["history"] = "The earlier messages could not be read."
        downloader = FileDownloader(client, context.settings.max_body_bytes * 3 // 4)  # As base64.
        notices += await attach_files(latest, downloader)
        for message in reversed(earlier):  # The newest files have priority.
            await attach_files(message, downloader)
        if notices:
            await post_notice(thread, "\n".join(notices))
        names = await fetch_user_names(client, question, [latest, *reversed(earlier)])
    return replace(
        delivery,
        message=build_turn(latest, question, names),
        history=[*delivery.history, *(build_turn(item, question, names) for item in earlier)],
        attributes=attributes,
    )


async def read_history(thread: Thread) -> tuple[list[SlackMessage], bool]:
    """Return the messages before the question, and whether any were omitted."""
    raw_messages, is_truncated = await thread.fetch_earlier_messages()
    messages = []
    for raw in filter(has_content, raw_messages):
        speaker_id, text = raw.get("user") or raw.get("bot_id", ""), extract_text(raw)
        if not thread.is_own_message(raw):
            app_name = raw.get("username") or raw.get("bot_profile", {}).get("name")
            messages.append(SlackMessage(speaker_id, text, raw.get("files", []), app_name))
        elif not is_notice(raw):
            messages.append(SlackMessage(speaker_id, restore_bold(text), []))
    # The first message of a thread is its subject, so it is always kept.
    index = 1 if thread.question.thread_ts else 0
    character_count = sum(len(message.text) for message in messages)
    while character_count > MAX_HISTORY_CHARACTERS and index < len(messages):
        character_count -= len(messages.pop(index).text)
        is_truncated = True
    return [message for message in messages if message.text or message.files], is_truncated


async def attach_files(message: SlackMessage, downloader: FileDownloader) -> list[str]:
    """Add each file of `message`, or the reason why it is unreadable, to its `parts`.

    Returns a notice for each unreadable file.
    """
    notices = []
    for file in message.files:
        try:
            part = await downloader.download_file(file)
            name = json.dumps(part["inline_data"]["display_name"], ensure_ascii=False)
            message.parts += [{"text": f"\n[Attached file {name}]\n"}, part]
        except UnreadableFileError as error:
            name = json.dumps(get_filename(file), ensure_ascii=False)
            message.parts.append({"text": f"\n[The file {name} could not be read: {error}.]"})
            notices.append(f"I could not read {name}: {error}.")
    return notices


async def post_notice(thread: Thread, text: str) -> None:
    """Post `text` once for all attempts of a job. An error is logged and not raised.

    A reaction records the post, because the thread may be what cannot be read.
    """
    if await thread.set_reaction(NOTICE_REACTION, is_present=True):
        try:
            await thread.post_message(NOTICE_PART, split_mrkdwn(escape_text(text))[0])
        except API_ERRORS as error:
            log_api_error("posting a notice", error)


async def fetch_user_names(
    client: AsyncWebClient, question: Question, messages: list[SlackMessage]
) -> dict[str, str]:
    """Map the ids of the speakers and mentioned users to names. A failed lookup gives the id."""

    async def fetch_name(user_id: str) -> tuple[str, str]:
        try:
            user = (await client.users_info(user=user_id))["user"]
        except API_ERRORS as error:
            log_api_error("users.info", error)
            return user_id, user_id
        return user_id, user.get("profile", {}).get("real_name") or user.get("name") or user_id

    speaker_ids = [] if question.is_direct else [m.speaker_id for m in messages if not m.app_name]
    mentioned_ids = [user_id for m in messages for user_id in USER_MENTION.findall(m.text)]
    user_ids = list(dict.fromkeys([*speaker_ids, *mentioned_ids]))[:MAX_NAME_LOOKUPS]
    return dict(await asyncio.gather(*map(fetch_name, user_ids)))


def build_turn(message: SlackMessage, question: Question, names: dict[str, str]) -> JsonObject:
    """Convert `message` to a turn.

    Outside direct messages, a user turn is a JSON object that names its speaker. The text is a
    JSON string inside it, so it cannot imitate another speaker's turn.
    """
    text = USER_MENTION.sub(lambda match: f"@{names.get(match[1], match[1])}", message.text)
    if message.speaker_id == question.bot_user_id:
        return {"role": "model", "parts": [{"text": text}]}
    if not question.is_direct:
        speaker_id = message.speaker_id
        # An app can post under any name, so its key differs from a person's.
        speaker = (
            {"app": message.app_name}
            if message.app_name
            else {"name": names.get(speaker_id, speaker_id)}
        )
        text = json.dumps({**speaker, "id": speaker_id, "text": text}, ensure_ascii=False)
    return {"role": "user", "parts": [*([{"text": text}] if text else []), *message.parts]}
