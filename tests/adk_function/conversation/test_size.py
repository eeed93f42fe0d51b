"""The size of conversation tokens, and the order of eviction at the size limit."""

import base64
import random

import pytest
from google.adk import Agent, Context, Workflow
from google.adk.apps.app import App, EventsCompactionConfig
from google.genai import types

from adk_function.conversation import turn
from adk_function.conversation.turn import MAX_TOKEN_LENGTH
from tests.adk_function.agents.conversations import build_agent, build_booking_agent
from tests.adk_function.support.gemini import (
    ModelTurn,
    build_tool_call,
    build_tool_prompt,
    get_agent_name,
    respond_to_prompt,
)
from tests.adk_function.support.replies import get_model_turns
from tests.adk_function.support.stock import run_stock_turns
from tests.adk_function.support.threads import AgUiThread, NativeThread


def generate_image(size, seed=0):
    return random.Random(seed).randbytes(size)


def get_images(body):
    parts = (part for content in body["contents"] for part in content["parts"])
    return [base64.urlsafe_b64decode(p["inlineData"]["data"]) for p in parts if "inlineData" in p]


def get_evicted_items(outcome):
    return [(item["kind"], item["name"]) for item in outcome.get("conversation_dropped", ())]


def fetch_text(size: int, tool_context: Context) -> dict:
    tool_context.state["fetched"] = count = tool_context.state.get("fetched", 0) + 1
    return {"text": f"{count:04}" * (size // 4)}


def append_note(size: int, tool_context: Context) -> dict:
    tool_context.state["notes"] = [*tool_context.state.get("notes", []), "n" * size]
    return {"notes": len(tool_context.state["notes"])}


async def draw_chart(seed: int, tool_context: Context) -> dict:
    part = types.Part.from_bytes(data=generate_image(10_000, seed), mime_type="image/png")
    return {"version": await tool_context.save_artifact("chart.png", part)}


def respond_briefly(body):
    step = respond_to_prompt(body)
    return ModelTurn([step[:40] if isinstance(step, str) else step])


@pytest.fixture
def small_token_limit(monkeypatch, gemini):
    """Limits the token payload to 45 KB."""
    monkeypatch.setattr(turn, "MAX_TOKEN_LENGTH", 60_000)
    gemini.respond = respond_briefly


@pytest.mark.parametrize("kind", [NativeThread, AgUiThread])
async def test_image_costs_its_base64_size_and_reaches_the_next_turn(serve, gemini, kind):
    thread, photo = kind(await serve()), generate_image(5_000_000)
    reply = await thread.say("Look.", photo)
    assert len(reply["conversation"]) < len(photo) * 1.34
    assert (get_evicted_items(await thread.say("And?")), get_images(gemini.bodies[-1])) == (
        [],
        [photo],
    )


@pytest.mark.parametrize("streaming", [False, True])
async def test_oldest_generated_images_are_evicted_first(serve, gemini, streaming):
    client, images = await serve(), [generate_image(1_500_000, seed) for seed in range(6)]
    for data in images:
        blob = {"mimeType": "image/png", "data": base64.b64encode(data).decode()}
        gemini.enqueue_responses({"inlineData": blob})
        reply = await client.say("Again.", streaming=streaming)
        assert len(reply["conversation"]) <= MAX_TOKEN_LENGTH
    kept = get_images(gemini.bodies[-1])
    assert (get_evicted_items(reply), len(kept) >= 3) == ([("file", "image/png")], True)
    assert kept == images[-1 - len(kept) : -1]
    assert "was left out" in get_model_turns(gemini.bodies[-1])[1][1]


@pytest.mark.parametrize("kind", [NativeThread, AgUiThread])
async def test_token_size_grows_linearly_with_a_list_in_state(serve, gemini, kind):
    thread = kind(await serve(Agent(name="a", tools=[append_note])))
    for _ in range(30):
        reply = await thread.say(build_tool_prompt("append_note", size=10_000))
    sent_tokens = thread.tokens if kind is AgUiThread else thread.tokens[-1:]
    assert (reply["text"], sum(map(len, sent_tokens)) < 30 * 10_000 * 1.7) == (
        '{"notes": 30}',
        True,
    )


@pytest.mark.parametrize(
    "config",
    [
        {"token_threshold": 5000, "event_retention_size": 4},
        {"compaction_interval": 3, "overlap_size": 1},
    ],
)
async def test_compacted_turns_are_removed_without_changing_model_requests(serve, gemini, config):
    def build_app():
        root = Agent(name="desk", sub_agents=[Agent(name="billing", tools=[fetch_text])])
        compaction = EventsCompactionConfig(**config)
        return App(name="agent", root_agent=root, events_compaction_config=compaction)

    gemini.respond = lambda body: ModelTurn(
        respond_briefly(body).items, usage={"promptTokenCount": len(str(body)) // 4}
    )
    messages = [
        build_tool_prompt("transfer_to_agent", agent_name="billing"),
        *[build_tool_prompt("fetch_text", size=8000)] * 30,
    ]
    await run_stock_turns(build_app(), messages)
    expected, gemini.bodies = gemini.bodies, []
    client = await serve(build_app())
    sizes = [len((await client.say(message))["conversation"]) for message in messages]
    assert gemini.bodies == expected
    assert max(sizes[-10:]) < max(sizes[:10]) * 1.2


async def test_compacted_image_is_removed_from_the_last_turn_of_an_agent(serve, gemini):
    root = Agent(name="desk", sub_agents=[Agent(name="billing")])
    config = EventsCompactionConfig(compaction_interval=2, overlap_size=0)
    thread = NativeThread(
        await serve(App(name="a", root_agent=root, events_compaction_config=config))
    )
    gemini.respond = respond_briefly
    await thread.say(
        build_tool_prompt("transfer_to_agent", agent_name="billing"), generate_image(100_000)
    )
    reply = await thread.say("And?")
    assert (len(reply["conversation"]) < 20_000, get_evicted_items(reply)) == (True, [])
    await thread.say("Well?")
    assert ("left out" in str(gemini.bodies[-1]), get_agent_name(gemini.bodies[-1])) == (
        False,
        "billing",
    )


@pytest.mark.usefixtures("small_token_limit")
async def test_eviction_follows_priority_order_and_is_reported(serve, gemini, caplog):
    billing = Agent(name="billing", instruction="<{fetched?}>", tools=[fetch_text, draw_chart])
    thread = NativeThread(await serve(Agent(name="desk", sub_agents=[billing])))
    await thread.say(build_tool_prompt("transfer_to_agent", agent_name="billing"))
    await thread.say(build_tool_prompt("fetch_text", size=5000))
    await thread.say("Look.", generate_image(5000))
    for seed in (1, 2):
        await thread.say(build_tool_prompt("draw_chart", seed=seed))
    assert get_evicted_items(await thread.say("Too large.", generate_image(60_000))) == [
        ("file", "image/png")
    ]
    assert len(get_images(gemini.bodies[-1])) == 2
    evicted = [
        item for _ in range(14) for item in get_evicted_items(await thread.say("hush " * 800))
    ]
    files = [("file", "chart.png"), ("file", "image/png"), ("file", "chart.png")]
    assert evicted[:4] == [*files, ("tool_result", "fetch_text")]
    assert {kind for kind, _ in evicted[4:]} == {"turns"}
    request = gemini.bodies[-1]
    assert (
        "<1>" in str(request),
        "Earlier turns were left out" in get_model_turns(request)[0][1],
    ) == (
        True,
        True,
    )
    assert (await thread.say(build_tool_prompt("draw_chart", seed=3)))["text"] == '{"version": 2}'
    assert ("evicted" in caplog.text, "hush" in caplog.text) == (True, False)


@pytest.mark.usefixtures("small_token_limit")
@pytest.mark.parametrize("shape", ["delegated", "workflow", "root"])
async def test_long_task_survives_eviction_without_rerunning_earlier_steps(serve, gemini, shape):
    runs = []

    def prepare_task(node_input):
        runs.append(1)
        return "Go."

    root = {
        "delegated": Agent(name="a", sub_agents=[build_booking_agent()]),
        "workflow": Workflow(
            name="flow", edges=[("START", prepare_task, build_booking_agent(), build_agent())]
        ),
        "root": build_booking_agent(),
    }[shape]
    gemini.enqueue_responses(
        a=[*[build_tool_call("booker", request="Go.")] * (shape == "delegated"), "Monday."],
        booker=["Which day?"] * 12 + [build_tool_call("finish_task", day="Monday")],
    )
    client = await serve(root)
    replies = [await client.say("hm " * 2000) for _ in range(13)]
    assert (any(map(get_evicted_items, replies)), "Monday" in replies[-1]["text"]) == (True, True)
    assert len(runs) == (shape == "workflow")


@pytest.mark.usefixtures("small_token_limit")
async def test_oversized_message_is_answered_and_evicted_alone(serve, gemini):
    client = await serve()
    await client.say("one")
    assert get_evicted_items(await client.say("a" * 100_000)) == [("turns", "user")]
    await client.say("three")
    assert [text[:9] for _, text in get_model_turns(gemini.bodies[-1])[::2]] == [
        "one",
        "[This was",
        "three",
    ]


@pytest.mark.usefixtures("small_token_limit")
async def test_oversized_state_is_named_and_its_tool_call_is_kept(serve, gemini):
    client = await serve(Agent(name="a", tools=[append_note]))
    await client.say(build_tool_prompt("append_note", size=10))
    problem = await client.say(build_tool_prompt("append_note", size=50_000))
    assert (problem["code"], "'notes'" in problem["detail"]) == ("reply_too_large", True)
    assert (await client.say(build_tool_prompt("append_note", size=10)))["text"] == '{"notes": 2}'
    assert "'size': 50000" in str(gemini.bodies[-1])


async def test_token_fits_the_next_request_under_max_body_bytes(serve, gemini):
    gemini.respond = respond_briefly
    client = await serve(Agent(name="a", tools=[fetch_text]), max_body_bytes=40_000)
    replies = [await client.say(build_tool_prompt("fetch_text", size=8000)) for _ in range(6)]
    assert [reply.get("code") for reply in replies] == [None] * 6
