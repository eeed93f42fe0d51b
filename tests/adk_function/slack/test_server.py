"""Bots on the real server command."""

import re
from pathlib import Path

import pytest

from tests.adk_function.support.gemini import HttpResponse, ModelTurn
from tests.adk_function.support.processes import (
    CONVERSATION_KEYS_ENV,
    ROOT,
    build_model_env,
    create_project,
    start_function_server,
    wait_until,
)
from tests.adk_function.support.pubsub import TOPIC, build_wrapped_push
from tests.adk_function.support.replies import get_model_turns
from tests.adk_function.support.slack import BOT, build_event_payload, sign_payload

pytestmark = pytest.mark.subprocess
GUIDE_BOT, GUIDE_WRAPPER = re.findall(
    r"(?s)```python\n(.*?)```", (ROOT / "docs/slack.md").read_text()
)


@pytest.fixture
def start_server(slack, gemini, tmp_path):
    def start_project(source, **env):
        return start_function_server(
            create_project(tmp_path, source),
            AGENT_ROUTES="/events",
            AGENT_IDEMPOTENCY_URI=(tmp_path / "keys").as_uri(),
            **build_model_env(gemini.url) | CONVERSATION_KEYS_ENV | slack.env | env,
        )

    return start_project


def send_event(http, server, message):
    request = sign_payload(build_event_payload(message))
    return http.post(f"{server.url}/events", **request).status_code


def push_job(http, server, job):
    return http.post(f"{server.url}/events", **build_wrapped_push(job)).status_code


def test_guide_bot_answers_through_the_queue(start_server, slack, pubsub, gemini, http):
    alert = slack.add_message(bot_id="B2", username="Monitor", attachments=[{"text": "Disk full"}])
    question = slack.add_message("Why?", thread_ts=alert["ts"], files=[slack.add_file("a.pdf")])
    gemini.enqueue_responses("**Logs**.")
    slack.errors["chat.postMessage"] = ["internal_error"]
    with start_server(GUIDE_BOT, AGENT_QUEUE_TOPIC=TOPIC) as server:
        assert send_event(http, server, question) == 202
        assert [push_job(http, server, pubsub.messages[0]) for _ in range(3)] == [500, 204, 204]
        assert slack.env["SLACK_BOT_TOKEN"] not in server.output
    [body] = gemini.bodies
    assert "Disk full" in get_model_turns(body)[0][1]
    assert "inlineData" in body["contents"][-1]["parts"][-1]
    assert slack.texts == ["*Logs*."]


def test_guide_wrapper_restricts_channels_without_a_queue(start_server, slack, gemini, http):
    source = re.sub(r"from adk_function.slack import .*", "", GUIDE_BOT) + GUIDE_WRAPPER
    gemini.enqueue_responses("Hello.")
    with start_server(source) as server:
        assert send_event(http, server, slack.add_message("hi", "C2")) == 204
        assert send_event(http, server, slack.add_message("hi", "C0123456789")) == 202
        wait_until(lambda: slack.posts)
        gemini.respond = lambda _: HttpResponse(400)
        assert send_event(http, server, slack.add_message("hi", "C0123456789")) == 202
        wait_until(lambda: len(slack.posts) == 2)
    assert [text[:5] for text in slack.texts] == ["Hello", "Sorry"]


def test_released_bot_keeps_working(start_server, slack, pubsub, gemini, http):
    source = Path(__file__).with_name("released_bot.py").read_text()
    source += f"\nslack.base_url, slack.proxy = {slack.env['SLACK_API_URL']!r}, None\n"
    thread_ts = slack.add_message("Is 1 &lt; 2?")["ts"]
    slack.add_message("Yes.", thread_ts=thread_ts, **BOT)
    question = slack.add_message("And 3?", thread_ts=thread_ts)
    gemini.enqueue_responses("No, <!channel>.", ModelTurn(finish="SAFETY"))
    with start_server(source, AGENT_QUEUE_TOPIC=TOPIC) as server:
        for message in (question, question, slack.add_message("hi", "D1")):
            assert send_event(http, server, message) == 202
            push_job(http, server, pubsub.messages[-1])
    assert get_model_turns(gemini.bodies[0]) == [
        ("user", "Is 1 < 2?"),
        ("model", "Yes."),
        ("user", "And 3?"),
    ]
    answer, apology = slack.texts
    assert (answer, "blocked" in apology) == ("No, &lt;!channel&gt;.", True)
