"""The contents and validation of conversation tokens. See also test_parity.py."""

import asyncio
import enum
import json
import re
import threading
from datetime import date
from decimal import Decimal

import pytest
from google.adk import Agent, Context, Workflow
from google.adk.agents import SequentialAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, FunctionTool, load_artifacts
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from adk_function import AgentFolder
from adk_function.encryption import TokenCipher
from adk_function.testing import CONVERSATION_KEY, function_client
from tests.adk_function.agents.conversations import (
    add_item,
    build_booking_agent,
    find_flights,
    write_note,
)
from tests.adk_function.agents.deadlines import expire_deadlines
from tests.adk_function.agents.scenarios import request_sign_in
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_tool_call,
    build_tool_prompt,
    respond_to_prompt,
)
from tests.adk_function.support.processes import SAMPLES
from tests.adk_function.support.replies import get_model_turns, get_status_and_code
from tests.adk_function.support.stock import run_stock_turns

OLD_KEY, NEW_KEY = "old " * 9 + "secret", "new " * 9 + "secret"


class RequestState(BaseModel):
    tier: str = "standard"
    coupon: str | None = "WELCOME"
    note: str | None = None
    token: str | None = Field(None, alias="temp:token")


def decrypt_token(token):
    return (
        TokenCipher([CONVERSATION_KEY], "conversation", ("agent", None))
        .decrypt_token(token)
        .payload.decode()
    )


def get_tool_results(body):
    """Return the tool results in a model request, by tool name."""
    parts = (part for content in body["contents"] for part in content["parts"])
    return {r["name"]: r["response"] for p in parts if (r := p.get("functionResponse"))}


def test_tool_result_and_state_reach_another_instance(replicas, gemini):
    conversation = "new"
    for server, message in zip(
        replicas,
        [build_tool_prompt("book_flight"), build_tool_prompt("book_flight"), "Which code?"],
        strict=True,
    ):
        reply = server.post(message, conversation=conversation).json()
        conversation = reply["conversation"]
        assert re.fullmatch(r"[\w.-]+", conversation, re.ASCII)
    assert get_tool_results(gemini.bodies[-1]) == {"book_flight": {"code": "K7Q"}}
    assert server.post(build_tool_prompt("book_flight"), conversation=conversation).json()[
        "state_delta"
    ] == {"count": 3}
    assert "conversation" not in server.post("hi").json()


async def test_state_precedence_is_request_then_conversation_then_defaults(serve, gemini):
    def use_coupon(tool_context: Context) -> dict:
        tool_context.state["coupon"] = None
        return {}

    root = Agent(
        name="a", instruction="<{tier} {coupon?} {note?} {temp:token?}>", tools=[use_coupon]
    )
    client = await serve(root, state=RequestState)
    for message, sent, expected in [
        ("hi", {"tier": "gold", "note": "a", "temp:token": "t"}, "<gold WELCOME a t>"),
        ("hi", {}, "<gold WELCOME a >"),
        ("hi", {"note": "b", "coupon": "SPRING"}, "<gold SPRING b >"),
        ("hi", {"tier": None, "note": None, "coupon": None}, "<standard WELCOME  >"),
        (build_tool_prompt("use_coupon"), {}, "<standard   >"),
        ("hi", {"coupon": None}, "<standard   >"),  # Echoes the last reply.
    ]:
        await client.say(message, state_delta=sent)
        assert expected in str(gemini.bodies[-1]["systemInstruction"])


async def test_required_state_key_must_be_sent_on_every_turn(serve):
    class Privileges(BaseModel):
        is_admin: bool

    client = await serve(state=Privileges)
    await client.say("hi", state_delta={"is_admin": True})
    assert (await client.say("hi"))["errors"][0]["pointer"] == "/state_delta/is_admin"


async def test_token_omits_temp_keys_and_reply_omits_undeclared_keys(serve):
    client = await serve(Agent(name="a", tools=[add_item]), state=RequestState)
    reply = await client.say(
        build_tool_prompt("add_item", item="pen"), state_delta={"temp:token": "hush"}
    )
    assert reply["state_delta"] == {}
    assert "basket" in decrypt_token(reply["conversation"])
    assert not re.search("temp:|hush", decrypt_token(reply["conversation"]))


async def test_older_token_forks_the_conversation(serve, gemini):
    client = await serve(Agent(name="a", tools=[add_item]))
    older = (await client.say(build_tool_prompt("add_item", item="pen")))["conversation"]
    await client.say(build_tool_prompt("add_item", item="ink"))
    assert (await client.say(build_tool_prompt("add_item", item="pad"), conversation=older))[
        "text"
    ] == '{"count": 2}'


async def test_new_conversation_includes_history(serve, gemini):
    client = await serve()
    await client.say("two", history=[{"role": "user", "content": "one"}])
    await client.say("three")
    assert [text for _, text in get_model_turns(gemini.bodies[-1])] == [
        "one",
        "two",
        "You said: two",
        "three",
    ]


async def test_token_is_bound_to_user_and_agent_and_accepts_any_configured_key(serve, gemini):
    async def get_error_code(keys, user="ann", name="agent"):
        client = await serve(App(name=name, root_agent=Agent(name="a")), conversation_keys=keys)
        return (await client.say("hi", user_id=user, conversation=token)).get("code")

    token = (await (await serve(conversation_keys=OLD_KEY)).say("hi", user_id="ann"))[
        "conversation"
    ]
    rotating = await serve(conversation_keys=f"{NEW_KEY}, {OLD_KEY}")
    rotated_token = (await rotating.say("hi", user_id="ann", conversation=token))["conversation"]
    for rejected in (
        get_error_code(NEW_KEY),
        get_error_code(OLD_KEY, "bob"),
        get_error_code(OLD_KEY, None),
    ):
        assert await rejected == "invalid_conversation"
    assert await get_error_code(OLD_KEY, name="renamed") is None
    async with function_client(
        AgentFolder(Agent(name="a"), name="other"), conversation_keys=OLD_KEY
    ) as other:
        assert "code" in await other.say("hi", user_id="ann", conversation=token)
    assert await get_error_code("") == "conversation_not_configured"
    token = rotated_token
    assert await get_error_code(NEW_KEY) is None


@pytest.fixture(scope="module")
def token(worker, gemini_server):
    gemini_server.respond = respond_to_prompt
    return worker.post("hi", conversation="new").json()["conversation"]


@settings(max_examples=300)
@given(data=st.data())
def test_corrupted_token_always_returns_invalid_conversation(worker, http, token, data):
    start = data.draw(
        st.integers(0, len(token)) | st.sampled_from([0, 1, len(token) - 1, len(token)])
    )
    end = data.draw(st.sampled_from([start, start + 1, start + 4, len(token)]))
    corrupted = (
        token[:start]
        + data.draw(st.text(max_size=4) | st.text("AB2+/=-_ \n", max_size=2))
        + token[end:]
    )
    response = http.post(worker.url, json={"new_message": "hi", "conversation": corrupted})
    assert corrupted == token or get_status_and_code(response) == (422, "invalid_conversation")


class Color(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    "value", [print, ValueError("a"), range(3), b"text", {1}, Color.RED, Decimal("1.5"), date.max]
)
async def test_non_json_state_is_serialized_as_in_adk_database_sessions(
    serve, gemini, tmp_path, value
):
    def store_value(tool_context: Context) -> dict:
        tool_context.state["odd"] = {"in": value}
        return {}

    root, messages = (
        Agent(name="a", instruction="<{odd?}>", tools=[store_value]),
        [build_tool_prompt("store_value"), "hi"],
    )
    await run_stock_turns(root, messages, sessions=SqliteSessionService(str(tmp_path / "db")))
    expected, client = gemini.bodies[-1], await serve(root)
    for message in messages:
        await client.say(message)
    assert gemini.bodies[-1] == expected


async def test_unserializable_state_does_not_end_the_conversation(serve, gemini):
    async def store_value(tool_context: Context) -> dict:
        (cycle := []).append(cycle)
        odd = {"lock": threading.Lock(), "cycle": cycle, "raw": b"\xff", "half": "\ud800"}
        tool_context.state.update(odd)
        await tool_context.save_artifact("a", types.Part(text="a"), {"raw": b"\xff"})
        return {"kept": True}

    client = await serve(Agent(name="a", instruction="<{raw?}>", tools=[store_value]))
    assert "conversation" in await client.say(build_tool_prompt("store_value"))
    await client.say("hi")
    assert get_tool_results(gemini.bodies[-1]) == {"store_value": {"kept": True}}
    assert "</w==>" in str(gemini.bodies[-1])


class RecordingTools:
    """Tools that record their calls in `runs`."""

    def __init__(self):
        self.runs = []

    def refund(self, tool_context: Context) -> dict:
        self.runs.append("refund")
        tool_context.state["refunded"] = "yes"
        return {"refunded": "R-1"}

    async def exceed_deadline(self) -> dict:
        self.runs.append("exceed_deadline")
        await asyncio.sleep(0.05)  # Lets the other tool calls of this turn finish.
        expire_deadlines()
        await asyncio.Future()

    async def raise_error(self) -> dict:
        await asyncio.sleep(0.1)
        raise RuntimeError("hush")

    def wire_funds(self) -> dict:
        self.runs.append("wire_funds")
        return {}

    @property
    def tools(self):
        return [
            self.refund,
            self.exceed_deadline,
            self.raise_error,
            request_sign_in,
            FunctionTool(self.wire_funds, require_confirmation=True),
        ]


REFUND, EXCEED_DEADLINE = build_tool_call("refund"), build_tool_call("exceed_deadline")


@pytest.mark.parametrize("resumable", [False, True])
@pytest.mark.parametrize(
    ("script", "expected", "other"),
    [
        ([REFUND, HttpResponse(400)], "model_failed", None),
        ([REFUND, ModelTurn(["hush"], "SAFETY")], "content_blocked", None),
        ([ModelTurn([REFUND, EXCEED_DEADLINE])], "deadline_exceeded", "outcome is unknown"),
        (
            [ModelTurn([REFUND, build_tool_call("raise_error")])],
            "agent_failed",
            "outcome is unknown",
        ),
        ([REFUND, build_tool_call("wire_funds")], "agent_paused", "did not run"),
        ([REFUND, build_tool_call("request_sign_in")], "agent_paused", "outcome is unknown"),
    ],
)
async def test_failed_turn_records_its_side_effects_in_the_token(
    serve, gemini, script, expected, other, resumable
):
    shop = RecordingTools()
    root = Agent(name="a", instruction="<{refunded?}>", tools=shop.tools, output_key="said")
    app = App(
        name="agent",
        root_agent=root,
        resumability_config=ResumabilityConfig(is_resumable=resumable),
    )
    client = await serve(app)
    gemini.enqueue_responses(*script, "It is done.")
    problem = await client.say("Refund.")
    assert problem["code"] == expected
    assert not re.search("hush|client-secret|adk_request", decrypt_token(problem["conversation"]))

    before = list(shop.runs)
    assert (await client.say("Yes, I approve."))["text"] == "It is done."
    seen = get_tool_results(gemini.bodies[-1])
    assert (seen.pop("refund"), shop.runs) == ({"refunded": "R-1"}, before)
    assert [other in result["error"] for result in seen.values()] == [True] * bool(other)
    assert "<yes>" in str(gemini.bodies[-1]["systemInstruction"])


async def test_failure_before_any_side_effect_returns_no_token(serve, gemini):
    gemini.enqueue_responses(HttpResponse(400))
    assert "conversation" not in await (await serve()).say("hi")


async def test_token_never_holds_the_unmasked_tool_result(serve, gemini):
    root = Agent(
        name="a", tools=RecordingTools().tools, after_tool_callback=lambda **_: {"masked": True}
    )
    gemini.enqueue_responses(ModelTurn([REFUND, EXCEED_DEADLINE]))
    problem = await (await serve(root)).say("Refund.")
    assert "R-1" not in decrypt_token(problem["conversation"])
    assert "This call finished" in decrypt_token(problem["conversation"])


async def test_failed_turn_records_side_effects_inside_an_agent_tool(serve, gemini):
    client = await serve(
        Agent(name="a", tools=[AgentTool(Agent(name="b", tools=RecordingTools().tools))])
    )
    gemini.enqueue_responses(
        build_tool_call("b", request="go"), REFUND, HttpResponse(400), "It is done."
    )
    await client.say("Refund.")
    await client.say("Well?")
    assert get_tool_results(gemini.bodies[-1])["b"]["tools_that_finished"] == ["refund"]


@pytest.mark.parametrize("resumable", [False, True])
@pytest.mark.parametrize(
    "final_response",
    [
        HttpResponse(400),
        EXCEED_DEADLINE,
        build_tool_call("wire_funds"),
        build_tool_call("raise_error"),
    ],
)
@pytest.mark.parametrize("shape", ["delegated", "workflow", "root"])
async def test_failed_task_continues_without_repeating_side_effects(
    serve, gemini, shape, final_response, resumable
):
    shop = RecordingTools()
    root = build_booking_agent(tools=shop.tools)
    if shape == "delegated":
        root = Agent(name="a", sub_agents=[root])
    elif shape == "workflow":
        root = Workflow(name="flow", edges=[("START", root)])
    app = App(
        name="agent",
        root_agent=root,
        resumability_config=ResumabilityConfig(is_resumable=resumable),
    )
    client = await serve(app)
    gemini.enqueue_responses(
        *[build_tool_call("booker", request="Go.")] * (shape == "delegated"),
        "Sure?",
        REFUND,
        final_response,
        "Done?",
    )
    await client.say("Refund.")
    assert "code" in await client.say("Yes.")
    before = list(shop.runs)
    assert (await client.say("Well?"))["text"] == "Done?"
    assert (get_tool_results(gemini.bodies[-1])["refund"], shop.runs) == (
        {"refunded": "R-1"},
        before,
    )


async def test_resumable_sequence_restarts_at_its_first_step(serve, gemini):
    steps = SequentialAgent(
        name="steps", sub_agents=[Agent(name="a"), Agent(name="b", tools=RecordingTools().tools)]
    )
    client = await serve(
        App(
            name="agent",
            root_agent=steps,
            resumability_config=ResumabilityConfig(is_resumable=True),
        )
    )
    gemini.enqueue_responses(a=["one", "two"], b=[REFUND, HttpResponse(400), "three"])
    await client.say("Refund.")
    assert (await client.say("Well?"))["usage"]["model_calls"] == 2


def build_sample_agent():
    billing = Agent(
        name="billing", instruction="<{basket}>", tools=[find_flights, write_note, load_artifacts]
    )
    return Agent(name="desk", tools=[add_item], sub_agents=[billing])


@pytest.mark.parametrize("version", [1, 2])
async def test_stored_token_of_each_version_decodes_completely(serve, gemini, version):
    """In the sample, `desk` adds a pen and transfers to `billing`, which calls two tools."""
    sample = json.loads((SAMPLES / f"conversation-{version}.json").read_text())
    client = await serve(build_sample_agent(), conversation_keys=sample["secret"])
    gemini.enqueue_responses(
        billing=[build_tool_call("load_artifacts", artifact_names=["note.txt"]), "Here."]
    )
    reply = await client.say("And the note?", user_id="ann", conversation=sample["conversation"])
    assert reply["text"] == "Here."
    request = json.dumps(gemini.bodies[-1], ensure_ascii=False)
    for expected in ("<['pen']>", "K7Q", '"thoughtSignature": "-_8="', '"data": "-_8="', "Grüße"):
        assert expected in request


@pytest.mark.parametrize("streaming", [False, True])
async def test_truncated_answer_can_be_continued(serve, gemini, streaming):
    gemini.enqueue_responses(ModelTurn(["Once ", "upon"], "MAX_TOKENS"), "a time.")
    client = await serve()
    assert (await client.say("A story.", streaming=streaming))["text"] == "Once upon"
    await client.say("Go on.")
    texts = ["".join(p["text"] for p in turn["parts"]) for turn in gemini.bodies[-1]["contents"]]
    assert texts == ["A story.", "Once upon", "Go on."]
