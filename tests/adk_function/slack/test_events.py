"""Which requests become jobs."""

import pytest

from tests.adk_function.support.replies import get_status_and_code
from tests.adk_function.support.slack import BOT, build_event_payload, sign_payload


async def test_url_verification_returns_the_challenge(bot):
    request = sign_payload({"type": "url_verification", "challenge": "abc"})
    assert (await bot.client.post("/events", **request)).text == "abc"


async def test_invalid_signatures_and_payloads_are_rejected(bot, slack, pubsub):
    payload = build_event_payload(slack.add_message("hi"))
    for request in (
        sign_payload(payload, secret="wrong"),
        sign_payload(payload, age_seconds=600),
        sign_payload(payload) | {"content": b"\xff"},
        sign_payload([]),
        {"json": payload},
    ):
        response = await bot.client.post("/events", **request)
        assert get_status_and_code(response) == (422, "invalid_request")
    assert pubsub.messages == []


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"x-slack-request-timestamp": "today"},
        {"x-slack-request-timestamp": "9" * 400},
        {"x-slack-signature": b"v0=\xe9"},
    ],
)
async def test_invalid_signature_logs_one_line_without_a_stack_trace(bot, caplog, headers):
    request = sign_payload({}, secret="wrong")
    request["headers"] = {k.lower(): v for k, v in request["headers"].items()} | headers
    assert (await bot.client.post("/events", **request)).status_code == 422
    [record] = (record for record in caplog.records if record.levelname != "INFO")
    assert "SLACK_SIGNING_SECRET" in record.message
    assert record.exc_info is None


async def test_missing_secret_is_named_in_the_log(bot, slack, monkeypatch, caplog):
    monkeypatch.setenv("SLACK_SIGNING_SECRET", " ")
    assert await bot.send_event(slack.add_message("hi")) == 500
    assert "SLACK_SIGNING_SECRET is not set" in caplog.text


async def test_secrets_may_end_in_a_line_break(bot, slack, monkeypatch):
    for name, value in slack.env.items():
        monkeypatch.setenv(name, f"{value}\r\n")
    assert await bot.answer_message(slack.add_message("hi", "D1")) == 204
    assert slack.texts == ["You said: hi"]


@pytest.mark.parametrize(
    "fields",
    [
        BOT,
        {"user": "UBOT"},
        {"bot_id": "B2", "user": "U9"},
        {"user": "USLACKBOT"},
        {"subtype": "pinned_item"},
        {"subtype": "message_changed"},
        {"subtype": "message_deleted"},
        {"channel_type": "channel"},
        {"type": "reaction_added"},
        {"text": " "},
    ],
)
async def test_other_events_are_skipped(bot, slack, fields):
    assert await bot.send_event(slack.add_message("hi", "D1"), **fields) == 204


async def test_acknowledgement_calls_neither_slack_nor_the_model(bot, slack, gemini):
    parent = slack.add_message("Earlier")
    question = slack.add_message("hi", thread_ts=parent["ts"], files=[slack.add_file("a.pdf")])
    assert await bot.send_event(question) == 202
    assert (slack.requests, gemini.bodies) == ([], [])


async def test_several_events_for_one_message_get_one_answer(bot, slack, gemini):
    question = slack.add_message("<@UBOT> hi", "D1")
    assert await bot.send_event(question) == 202
    assert await bot.send_event(question) == 202
    assert await bot.send_event(question, type="app_mention") == 202
    assert [await bot.push_job(index) for index in range(3)] == [204] * 3
    assert (slack.texts, len(gemini.bodies)) == (["You said: @agent hi"], 1)
