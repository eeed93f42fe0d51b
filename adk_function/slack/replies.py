"""Posting a run's outcome to Slack, without posting any part of it twice."""

import mimetypes

from adk_function.context import get_current_context
from adk_function.models.delivery import Delivery
from adk_function.models.reply import Artifact, Outcome, Reply
from adk_function.slack.api import API_ERRORS, is_transient_error, log_api_error, open_client
from adk_function.slack.mrkdwn import convert_markdown, escape_text, split_mrkdwn
from adk_function.slack.thread import PROGRESS_REACTION, Question, Thread


async def on_reply(delivery: Delivery, outcome: Outcome) -> None:
    """Post the answer and its files, or an apology, for a `delivery` from Slack's `map_event`.

    If Slack rejects a post, this raises slack-sdk's exception. The job is then redelivered, and
    the next call posts only the missing parts. Their names include the outcome's request id, so
    the outcome of a redrive is posted after the earlier apology.
    """
    question = Question.model_validate(delivery.context)
    async with open_client() as client:
        thread = Thread(client, question)
        posted_ids = await find_posted_block_ids(thread)
        for index, text in enumerate(format_messages(outcome)):
            part_name = f"{outcome.request_id}/text-{index}"
            if thread.format_block_id(part_name) not in posted_ids:
                await thread.post_message(part_name, text)
        for index, artifact in enumerate(list_files(outcome)):
            part_name = f"{outcome.request_id}/file-{index}"
            if thread.format_block_id(part_name) not in posted_ids:
                await post_artifact(thread, part_name, artifact)
        await thread.set_reaction(PROGRESS_REACTION, is_present=False)


def format_messages(outcome: Outcome) -> list[str]:
    """Return the mrkdwn messages for `outcome`. A failure keeps the text of a truncated answer."""
    if isinstance(outcome, Reply):
        messages = split_mrkdwn(convert_markdown(outcome.full_text))
        return messages if messages or list_files(outcome) else ["Done."]
    apology = f"Sorry, I could not finish that. {outcome.title} (request {outcome.request_id})."
    if outcome.tools_started:
        apology += " Some of the work may have been done."
    return [*split_mrkdwn(convert_markdown(outcome.text or "")), escape_text(apology)]


def list_files(outcome: Outcome) -> list[Artifact]:
    """Return the latest version of each artifact, and the answer's other files, such as images."""
    files = list({artifact.name: artifact for artifact in outcome.artifacts or ()}.values())
    for number, blob in enumerate(outcome.content.files if isinstance(outcome, Reply) else (), 1):
        if not any(file.data == blob.data for file in files):
            extension = mimetypes.guess_extension(blob.mime_type) or ""
            name = blob.display_name or f"file-{number}{extension}"
            files.append(Artifact(name=name, version=0, data=blob.data))
    return files


async def find_posted_block_ids(thread: Thread) -> set[str]:
    """Return the ids of the parts that are already posted.

    If the thread cannot be read, assume that there are none. The exception is a transient error
    on a redelivery, which is raised so that a later attempt can avoid duplicates.
    """
    try:
        return await thread.fetch_posted_block_ids()
    except API_ERRORS as error:
        context = get_current_context()
        if context and context.stats.is_replay and is_transient_error(error):
            raise
        log_api_error("reading the posted parts", error)
        return set()


async def post_artifact(thread: Thread, part_name: str, artifact: Artifact) -> None:
    """Upload `artifact`. If it has no data or Slack refuses it, post a message that says so."""
    filename = artifact.name.removeprefix("user:")
    if artifact.data:
        try:
            caption = escape_text(filename[:255])
            return await thread.upload_file(part_name, filename, artifact.data, caption)
        except API_ERRORS as error:
            if is_transient_error(error):
                raise
            text = f"I could not upload {filename} ({log_api_error('uploading a file', error)})."
    else:
        text = f"I saved {filename} at {artifact.uri}" if artifact.uri else f"{filename} is empty."
    await thread.post_message(part_name, split_mrkdwn(escape_text(text))[0])
