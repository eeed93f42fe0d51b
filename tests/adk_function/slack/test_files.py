"""Files that users attach."""

import base64

import pytest

from adk_function.slack.files import is_slack_file_url
from tests.adk_function.support.replies import get_model_turns
from tests.adk_function.support.slack import FakeSlackServer


def list_model_files(body):
    blobs = [part.get("inlineData") for turn in body["contents"] for part in turn["parts"]]
    return [
        (blob.get("mimeType") or blob["mime_type"], base64.urlsafe_b64decode(blob["data"]))
        for blob in filter(None, blobs)
    ]


def add_direct_files(slack, *files, text=""):
    return slack.add_message(text, "D1", subtype="file_share", files=list(files))


@pytest.mark.parametrize("text", ["Summarize", ""])
async def test_model_receives_the_file_now_and_in_a_follow_up(bot, slack, gemini, text):
    gemini.enqueue_responses("An invoice.", "12.")
    await bot.answer_message(add_direct_files(slack, slack.add_file("a.pdf"), text=text))
    await bot.answer_message(slack.add_message("The total?", "D1"))
    assert list(map(list_model_files, gemini.bodies)) == [[("application/pdf", b"%PDF")]] * 2
    assert get_model_turns(gemini.bodies[0]) == [("user", f'{text}\n[Attached file "a.pdf"]\n')]
    assert slack.texts == ["An invoice.", "12."]


async def test_slack_connect_file_is_looked_up_and_json_is_sent_as_text(bot, slack, gemini):
    file_id = slack.add_file("a.json", b"{}", "application/json")["id"]
    file = {"id": file_id, "file_access": "check_file_info"}
    await bot.answer_message(add_direct_files(slack, file))
    assert get_model_turns(gemini.bodies[0]) == [("user", '\n[Attached file "a.json"]\n{}')]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"mimetype": "application/zip"}, "its type is not supported"),
        ({"content": b""}, "it is empty"),
        ({"size": 2**30}, "the files for one answer are limited to 0.75 MiB"),
        ({"content": bytes(2**20), "size": 1}, "the files for one answer are limited to 0.75 MiB"),
        (
            {"mimetype": "text/csv", "size": 2**21},
            "the text files for one answer are limited to 1 MiB",
        ),
        ({"url_private": None}, "it is not stored in Slack"),
    ],
    ids=["type", "empty", "declared size", "actual size", "text size", "no URL"],
)
async def test_unreadable_file_is_reported_once(start_bot, slack, gemini, fields, reason):
    bot = await start_bot(max_body_bytes=2**20)
    gemini.enqueue_responses("One.", "Two.")
    files = slack.add_file("<!here>", **fields), slack.add_file("b.pdf")
    await bot.answer_message(add_direct_files(slack, *files))
    await bot.answer_message(slack.add_message("And now?", "D1"))
    assert slack.texts == [f'I could not read "&lt;!here&gt;": {reason}.', "One.", "Two."]
    assert list_model_files(gemini.bodies[0]) == [("application/pdf", b"%PDF")]
    turns = get_model_turns(gemini.bodies[1])
    assert reason in turns[0][1]
    assert turns[1:] == [("model", "One."), ("user", "And now?")]


async def test_login_page_is_not_sent_as_the_file(bot, slack, gemini):
    slack.scopes.remove("files:read")
    await bot.answer_message(add_direct_files(slack, slack.add_file("a.pdf")))
    assert list_model_files(gemini.bodies[0]) == []
    assert "files:read" in slack.texts[0]


async def test_no_request_goes_to_another_origin(bot, slack, gemini):
    with FakeSlackServer() as other_host:
        url = other_host.add_file("a.pdf")["url_private"]
        external, redirected = slack.add_file("a.pdf", url_private=url), slack.add_file("b.pdf")
        slack.redirects[redirected["id"]] = url
        await bot.answer_message(add_direct_files(slack, external, redirected))
    assert (other_host.requests, list_model_files(gemini.bodies[0])) == ([], [])
    assert slack.texts[0].count("I could not read") == 2


async def test_newest_files_have_priority(bot, slack, gemini):
    for index in range(12):
        question = add_direct_files(slack, slack.add_file("a.png", b"%d" % index, "image/png"))
    await bot.answer_message(question)
    assert [int(data) for _, data in list_model_files(gemini.bodies[0])] == list(range(2, 12))


def test_only_the_file_host_is_accepted_by_default(monkeypatch):
    monkeypatch.delenv("SLACK_API_URL", raising=False)
    assert is_slack_file_url("https://files.slack.com/files-pri/T1-F1/a.pdf")
    for origin in (
        "http://files.slack.com",
        "https://files.slack.com.example",
        "https://a.example",
    ):
        assert not is_slack_file_url(f"{origin}/a.pdf")
