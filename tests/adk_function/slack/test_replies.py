"""What the bot posts."""

import pytest
from google.adk import Agent, Context
from google.genai import types

from adk_function.idempotency.redrive import REDRIVE_HEADER, RedriveStore
from adk_function.models.event_run import RedriveGrant
from tests.adk_function.support.gemini import HttpResponse, ModelTurn, build_tool_call
from tests.adk_function.support.pubsub import build_unwrapped_push
from tests.adk_function.support.slack import DISCONNECT

LONG_ANSWER = "\n\n".join(f"Paragraph {index}: {'word ' * 100}end." for index in range(120))


async def save_reports(tool_context: Context) -> dict:
    for name, data in [("a.csv", b"old"), ("a.csv", b"new"), ("user:b.csv", b"b")]:
        await tool_context.save_artifact(
            name, types.Part.from_bytes(data=data, mime_type="text/csv")
        )
    return {}


@pytest.fixture
def report_agent(gemini):
    gemini.enqueue_responses(build_tool_call("save_reports"), "Here.")
    return Agent(name="root", tools=[save_reports])


async def test_answer_is_formatted_and_a_reaction_shows_progress(bot, slack, gemini):
    question, reactions = slack.add_message("hi"), []
    answer = "**Hi** <!channel> @here"
    gemini.enqueue_responses(
        ModelTurn([answer], on_request=lambda: reactions.extend(slack.reactions))
    )
    await bot.answer_message(question)
    [post] = slack.posts
    text = "*Hi* &lt;!channel&gt; @here"
    assert (post["text"], post["thread_ts"]) == (text, question["ts"])
    assert post["blocks"][0]["text"] == {"type": "mrkdwn", "text": text, "verbatim": True}
    assert (post["unfurl_links"], post["unfurl_media"]) == (False, False)
    assert (reactions, slack.reactions) == ([(question["ts"], "eyes")], set())


async def test_scopes_of_the_released_bot_are_enough_for_an_answer(bot, slack, gemini):
    slack.scopes = {"app_mentions:read", "chat:write", "channels:history", "im:history"}
    gemini.enqueue_responses("Hello.")
    assert await bot.answer_message(slack.add_message("hi")) == 204
    assert slack.texts == ["Hello."]


@pytest.mark.parametrize("channel", ["C1", "D1"])
@pytest.mark.parametrize("error", ["internal_error", "ratelimited", DISCONNECT])
async def test_retry_posts_each_part_of_a_long_answer_once(bot, slack, gemini, channel, error):
    gemini.enqueue_responses(LONG_ANSWER)
    slack.max_page_size = 2
    slack.errors["chat.postMessage"] = [None] * 5 + [error]
    assert await bot.answer_message(slack.add_message("hi", channel)) == 500
    for method in ("conversations.replies", "conversations.history"):
        slack.errors[method] = ["ratelimited"]
    assert [await bot.push_job() for _ in range(3)] == [500, 204, 204]
    assert len(LONG_ANSWER) > 60_000
    assert "\n\n".join(slack.texts) == LONG_ANSWER


async def test_short_rate_limit_is_retried_in_the_same_attempt(bot, slack, monkeypatch):
    monkeypatch.setattr("random.random", lambda: 0)
    slack.retry_after, slack.errors["chat.postMessage"] = 0, ["ratelimited"]
    assert await bot.answer_message(slack.add_message("hi", "D1")) == 204
    assert slack.texts == ["You said: hi"]


async def test_overlapping_questions_each_get_an_answer(bot, slack):
    for text in ("one", "two"):
        await bot.send_event(slack.add_message(text, "D1"))
    assert [await bot.push_job(index) for index in (1, 0)] == [204, 204]
    assert slack.texts == ["You said: two", "You said: one"]


async def test_lasting_model_rate_limit_gets_an_apology(bot, slack, gemini):
    gemini.respond = lambda _: HttpResponse(429)
    assert await bot.answer_message(slack.add_message("hi")) == 429
    assert slack.posts == []
    await bot.push_job(attempt=10)
    [apology] = slack.texts
    assert apology.startswith("Sorry, I could not finish that. The model is rate limited (request ")
    assert slack.reactions == set()


async def test_answer_of_a_redrive_is_posted_after_the_apology(bot, slack, gemini, pubsub):
    gemini.enqueue_responses(ModelTurn(finish="SAFETY"), "Hello.")
    await bot.answer_message(slack.add_message("hi"))
    push = build_unwrapped_push(pubsub.messages[0])
    push["headers"][REDRIVE_HEADER] = "token"
    grant = RedriveGrant(redrive_id="1", force=True, has_original_id=True, expires_at=2**40)
    store = RedriveStore(bot.client.server.app.store.bucket, timeout=60)
    await store.save_grant("token", push["content"], grant)
    assert (await bot.client.post("/events", **push)).status_code == 204
    assert [text.partition(",")[0] for text in slack.texts] == ["Sorry", "Hello."]


async def test_truncated_answer_is_posted_before_the_apology(bot, slack, gemini):
    gemini.enqueue_responses(ModelTurn(["The start"], finish="MAX_TOKENS"))
    await bot.answer_message(slack.add_message("hi"))
    assert [text.partition(",")[0] for text in slack.texts] == ["The start", "Sorry"]


async def test_latest_version_of_each_file_is_uploaded_once(start_bot, report_agent, slack):
    bot, question = await start_bot(report_agent), slack.add_message("hi")
    slack.errors["files.completeUploadExternal"] = [DISCONNECT]
    assert [await bot.answer_message(question), await bot.push_job()] == [500, 204]
    answer, *uploads = slack.posts
    assert answer["text"] == "Here."
    assert [
        (post["thread_ts"], file["name"], slack.contents[file["id"]])
        for post in uploads
        for file in post["files"]
    ] == [(question["ts"], "a.csv", b"new"), (question["ts"], "b.csv", b"b")]


@pytest.mark.parametrize("texts", [[], ["A chart."]])
async def test_image_in_the_answer_is_uploaded(bot, slack, gemini, texts):
    image = {"inlineData": {"mimeType": "image/png", "data": "cG5n"}}
    gemini.enqueue_responses(ModelTurn([*texts, image]))
    assert await bot.answer_message(slack.add_message("hi")) == 204
    *text_posts, upload = slack.posts
    assert [post["text"] for post in text_posts] == texts
    assert [(file["name"], slack.contents[file["id"]]) for file in upload["files"]] == [
        ("file-1.png", b"png")
    ]


async def test_refused_upload_is_reported(start_bot, report_agent, slack):
    slack.scopes.remove("files:write")
    assert await (await start_bot(report_agent)).answer_message(slack.add_message("hi")) == 204
    assert slack.texts[1] == "I could not upload a.csv (missing_scope)."


async def test_stored_file_is_named_with_its_uri(start_bot, report_agent, slack, tmp_path):
    uri = (tmp_path / "artifacts").as_uri()
    bot = await start_bot(report_agent, artifact_uri=uri)
    await bot.answer_message(slack.add_message("hi"))
    assert slack.texts[1].startswith(f"I saved a.csv at {uri}")
