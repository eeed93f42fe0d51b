"""Continuing from an older conversation token, as after a retry, an edit or a regeneration."""

import json
import time
from types import SimpleNamespace

import pytest
from google.adk import Agent, Context
from google.adk.apps.app import App, EventsCompactionConfig
from pydantic import BaseModel

from adk_function import idempotency_key
from tests.adk_function.agents.conversations import CASES, add_item
from tests.adk_function.agents.deadlines import expire_deadlines
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_tool_prompt,
    respond_to_prompt,
)
from tests.adk_function.support.replies import get_model_turns
from tests.adk_function.support.threads import AgUiThread, NativeThread

OLD_KEY, NEW_KEY = "old " * 9 + "secret", "new " * 9 + "secret"


def send_payment(note: str = "") -> dict:
    return {"key": idempotency_key("send_payment")}


@pytest.mark.parametrize("thread_class", [NativeThread, AgUiThread])
async def test_idempotency_key_repeats_only_for_the_same_message_and_token(serve, thread_class):
    thread = thread_class(await serve(Agent(name="a", tools=[send_payment])))

    async def get_key(turn, note=""):
        thread.truncate(turn)
        return json.loads((await thread.say(build_tool_prompt("send_payment", note=note)))["text"])[
            "key"
        ]

    first, first_again = await get_key(0), await get_key(0)
    second, regenerated, edited, third = (
        await get_key(1),
        await get_key(1),
        await get_key(1, "a"),
        await get_key(2),
    )
    assert (second == regenerated, len({first, first_again, second, edited, third})) == (True, 5)


@pytest.mark.parametrize("streaming", [False, True])
async def test_expired_context_cache_is_dropped_and_the_call_retried(serve, gemini, streaming):
    case = CASES["caching"]
    client = await serve(case.build())
    gemini.enqueue_responses(*case.script)
    for _ in range(2):
        await client.say("hi")
    message = "CachedContent not found (or permission denied)"
    cache_not_found = HttpResponse(
        403, {"error": {"code": 403, "message": message, "status": "PERMISSION_DENIED"}}
    )
    gemini.respond = lambda body: (
        cache_not_found if "cachedContent" in body else respond_to_prompt(body)
    )
    assert (await client.say("again", streaming=streaming))["text"] == "You said: again"
    assert ("cachedContent" in gemini.bodies[-2], len(get_model_turns(gemini.bodies[-1]))) == (
        True,
        5,
    )
    assert "The handbook." in str(gemini.bodies[-1]["systemInstruction"])


async def test_compaction_past_the_deadline_keeps_the_answer(serve, gemini):
    config = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
    app = App(name="agent", root_agent=Agent(name="a"), events_compaction_config=config)
    client = await serve(app)
    gemini.enqueue_responses(
        "one", ModelTurn(["late"], delay=60, on_request=expire_deadlines), "two", "The summary."
    )
    assert (await client.say("hi"))["text"] == "one"
    usage = (await client.say("And?"))["usage"]
    assert (
        len(get_model_turns(gemini.bodies[-2])),
        usage["model_calls"],
        usage["total_tokens"],
    ) == (
        3,
        2,
        24,
    )


async def test_expired_token_is_rejected_with_its_max_age(serve, monkeypatch):
    client = await serve(conversation_max_age_seconds=100)
    await client.say("hi")
    for offset, expected in [(10, None), (300, "invalid_conversation")]:
        clock = SimpleNamespace(time=lambda offset=offset: time.time() + offset)
        monkeypatch.setattr("adk_function.conversation.codec.time", clock)
        assert (outcome := await client.say("hi")).get("code") == expected
    assert "over 100 seconds old" in outcome["detail"]


async def test_undeclared_user_or_app_state_key_is_logged_once(serve, caplog):
    client = await serve(Agent(name="a", tools=[add_item]))
    for _ in range(2):
        await client.say(build_tool_prompt("add_item", item="hush"))
    lines = [record.getMessage() for record in caplog.records if "RequestState" in record.msg]
    assert sorted(line.split("'")[1] for line in lines) == ["app:items", "user:last"]


class Basket(BaseModel):
    customer: str
    items: list[str] = []
    total: float = 0


def add_to_basket(item: str, tool_context: Context) -> dict:
    state = tool_context.state
    state.update({"items": [*state["items"], item], "total": state["total"] + 1, "customer": "b"})
    return {"items": state["items"]}


async def test_regenerate_applies_state_once_and_client_state_takes_precedence(serve):
    thread = AgUiThread(await serve(Agent(name="a", tools=[add_to_basket]), state=Basket))
    thread.state = {"customer": "a"}
    for turn in (0, 0, 1, 1):
        thread.truncate(turn)
        await thread.say(build_tool_prompt("add_to_basket", item="pen"))
        thread.state["total"] = int(thread.state["total"])  # JavaScript writes 1.0 as 1.
    assert (thread.state["items"], thread.state["total"]) == (["pen", "pen"], 2)
    thread.state["items"] = ["own"]
    await thread.say(
        build_tool_prompt("add_to_basket", item="ink"),
        forwardedProps={"state_delta": {"total": 10}},
    )
    assert (thread.state["items"], thread.state["total"]) == (["own", "ink"], 11)


async def test_only_the_current_context_and_system_message_reach_the_model(serve, gemini):
    thread = AgUiThread(await serve())
    for n in range(3):
        await thread.say(
            "hi", system=f"rule {n}", context=[{"description": "Page", "value": f"{n}"}]
        )
    texts = [text.rpartition("\n")[2] for _, text in get_model_turns(gemini.bodies[-1])]
    assert texts == [*["hi", "You said: hi"] * 2, "rule 2", "Page: 2", "hi"]


async def test_token_with_a_missing_parent_is_rejected(serve):
    thread = AgUiThread(client := await serve())
    for _ in range(3):
        await thread.say("hi")
    del thread.turns[1]
    token = thread.tokens[-1]
    for problem in (await thread.say("hi"), await client.say("hi", conversation=token)):
        assert (problem["code"], "is missing" in problem["detail"]) == (
            "invalid_conversation",
            True,
        )


async def test_key_rotation_puts_a_snapshot_on_the_previous_answer(serve, gemini):
    thread = AgUiThread(await serve(conversation_keys=OLD_KEY))
    for keys in (OLD_KEY, OLD_KEY, f"{NEW_KEY},{OLD_KEY}", NEW_KEY):
        thread.client = await serve(conversation_keys=keys)
        await thread.say("hi")
    assert len(get_model_turns(gemini.bodies[-1])) == 7
    await thread.client.say("hi", conversation=thread.tokens[1])
    assert len(get_model_turns(gemini.bodies[-1])) == 5


async def test_edit_after_a_cleared_token_continues_from_history(serve, gemini):
    thread = AgUiThread(await serve())
    await thread.say("one")
    thread.turns[0][-1]["encryptedValue"] = ""
    [eviction] = (await thread.say("two"))["conversation_dropped"]
    assert (eviction["kind"], len(get_model_turns(gemini.bodies[-1]))) == ("tool_result", 3)
