"""Tool approvals. Stock ADK with a stored session is the oracle for what runs, and when."""

import asyncio
import json
import re
import sys
import time

import pytest
from google.adk import Agent, Context, Workflow
from google.adk.agents import ParallelAgent, SequentialAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.apps.app import EventsCompactionConfig
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from google.genai import types
from mcp import StdioServerParameters

from adk_function import SetupError
from adk_function.idempotency.bucket import Bucket, translate_store_errors
from tests.adk_function.support.gemini import (
    ModelTurn,
    build_tool_call,
    build_tool_prompt,
    get_agent_name,
)
from tests.adk_function.support.issuer import FakeIssuer
from tests.adk_function.support.processes import TESTS
from tests.adk_function.support.replies import get_outcome
from tests.adk_function.support.routes import find_last_token
from tests.adk_function.support.streams import EVENT_PATHS, build_stream_body, parse_stream

OLD_KEY, NEW_KEY = "old secret " * 4, "new secret " * 4
REFUND = build_tool_call("refund", amount=5)
REFUND_PROMPT = build_tool_prompt("refund", amount=5)


def get_arguments():
    return {"amount": 5}


class Shop:
    """Tools that record their calls."""

    def __init__(self):
        self.calls, self.gate = [], None

        async def refund(amount: int, note: str = "") -> dict:
            self.calls.append(("refund", amount))
            if self.gate:
                await self.gate()
            return {"refunded": amount}

        async def notify() -> dict:
            self.calls.append(("notify",))
            return {"sent": True}

        async def book(tool_context: Context) -> dict:
            if not (confirmation := tool_context.tool_confirmation):
                tool_context.request_confirmation(hint="How many days?", payload={"days": 0})
                return {"status": "pending"}
            self.calls.append(("book", confirmation.confirmed, confirmation.payload))
            return {"booked": confirmation.confirmed}

        self.tools = [FunctionTool(refund, require_confirmation=True), notify, book]

    def build_agent(self, name="a"):
        return Agent(name=name, tools=self.tools)

    def build_app(self, shape):
        def build_steps():
            return Agent(name="first"), self.build_agent(), Agent(name="last")

        root = {
            "transfer": lambda: Agent(name="desk", sub_agents=[self.build_agent()]),
            "sequence": lambda: SequentialAgent(name="steps", sub_agents=list(build_steps())),
            "parallel": lambda: ParallelAgent(name="branches", sub_agents=[self.build_agent()]),
            "workflow": lambda: Workflow(name="flow", edges=[("START", *build_steps())]),
            "tool node": lambda: Workflow(
                name="flow",
                edges=[
                    ("START", Agent(name="first"), get_arguments, self.tools[0], Agent(name="last"))
                ],
            ),
        }.get(shape.removeprefix("resumable "), self.build_agent)()
        app = App(name="agent", root_agent=root)
        if shape.startswith("resumable"):
            app.resumability_config = ResumabilityConfig(is_resumable=True)
        if shape == "compacted":
            app.events_compaction_config = EventsCompactionConfig(
                compaction_interval=1, overlap_size=0
            )
        return app


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def start_client(serve, shop, tmp_path):
    def start(root=None, **settings):
        settings = {"conversation_keys": [OLD_KEY], "idempotency_uri": tmp_path.as_uri()} | settings
        return serve(root or shop.build_agent(), approvals=True, **settings)

    return start


async def post_decision(client, paused, approved=True, *, payload=None, headers=None, **fields):
    approvals = [
        {"id": each["id"], "approved": approved, "payload": payload}
        for each in paused["pending_approvals"]
    ]
    body = {"conversation": paused["conversation"], "approvals": approvals, **fields}
    return get_outcome(await client.post("/", json=body, headers=headers))


def play_script(gemini, steps):
    """The agent `a` takes `steps`, `desk` transfers to it, and any other says its name."""
    steps = list(steps)

    def respond(body):
        name = get_agent_name(body) if "internal name" in str(body.get("systemInstruction")) else ""
        if "functionDeclarations" in str(body.get("tools")) and "'refund'" in str(body["tools"]):
            return steps.pop(0) if steps else "Done."
        return build_tool_call("transfer_to_agent", agent_name="a") if name == "desk" else "Text."

    gemini.respond, gemini.bodies = respond, []


async def run_on_stock_adk(app, shop, approved, payload):
    """Send a message, decide until nothing is pending, and send another. Return the calls."""
    runner, calls_by_request = InMemoryRunner(app=app), []
    session = await runner.session_service.create_session(app_name="agent", user_id="ann")
    response = {"confirmed": approved} | ({"payload": payload} if payload else {})
    messages = [types.UserContent("Go."), types.UserContent("Thanks.")]
    while messages:
        events = runner.run_async(user_id="ann", session_id=session.id, new_message=messages.pop(0))
        calls = [call async for event in events for call in event.get_function_calls()]
        calls_by_request.append(list(shop.calls))
        if parts := [
            types.Part(function_response={"id": call.id, "name": call.name, "response": response})
            for call in calls
            if call.name in ("adk_request_confirmation", "adk_request_input")
        ]:
            messages.insert(0, types.Content(role="user", parts=parts))
    return calls_by_request


def normalize_requests(bodies):
    return re.sub(r"adk-[0-9a-f-]{36}", "ID", json.dumps(bodies, sort_keys=True))


SCRIPTS = {
    "one call": [REFUND],
    "several calls": [ModelTurn([REFUND, build_tool_call("refund", amount=7)])],
    "sibling call": [ModelTurn([REFUND, build_tool_call("notify")])],
    "second approval": [REFUND, build_tool_call("refund", amount=7)],
    "request_confirmation": [build_tool_call("book")],
}
SHAPES = ["transfer", "sequence", "resumable sequence", "parallel", "workflow", "compacted"]
TOOL_NODE_SHAPES = ["tool node", "resumable tool node"]


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize(
    ("shape", "script"),
    [
        *(("root", script) for script in SCRIPTS),
        *((shape, "second approval") for shape in (*SHAPES, "resumable workflow")),
        *((shape, "one call") for shape in TOOL_NODE_SHAPES),
    ],
)
async def test_tools_and_model_requests_match_stock_adk(
    start_client, gemini, shape, script, approved
):
    payload = {"days": 3} if script == "request_confirmation" else None
    play_script(gemini, SCRIPTS[script])
    shop = Shop()
    expected_calls = await run_on_stock_adk(shop.build_app(shape), shop, approved, payload)
    expected_requests = normalize_requests(gemini.bodies)
    play_script(gemini, SCRIPTS[script])
    client = await start_client((shop := Shop()).build_app(shape))
    reply, calls = await client.say("Go."), [list(shop.calls)]
    assert (reply["pending_approvals"][0]["tool"], "confirmation" in reply["text"]) == (
        "book" if payload else "refund",
        False,
    )
    messages = ["Thanks."]
    while "pending_approvals" in reply or messages:
        if "pending_approvals" in reply:
            reply = await post_decision(client, reply, approved, payload=payload)
        else:
            reply = await client.say(messages.pop(), conversation=reply["conversation"])
        assert "code" not in reply
        calls.append(list(shop.calls))
    assert calls == expected_calls
    assert normalize_requests(gemini.bodies) == expected_requests


async def test_reply_lists_the_pending_call(start_client, gemini, shop):
    gemini.enqueue_responses(ModelTurn(["One moment.", REFUND]))
    reply = await (await start_client()).say("Go.")
    [pending] = reply["pending_approvals"]
    assert (pending["tool"], pending["arguments"]) == ("refund", {"amount": 5})
    assert (reply["text"], reply["tools_started"], shop.calls) == ("One moment.", [], [])


async def test_decision_takes_effect_once(start_client, shop):
    first = await start_client()
    paused = await first.say(REFUND_PROMPT)
    second = await start_client(conversation_keys=[NEW_KEY, OLD_KEY])
    replies = await asyncio.gather(*(post_decision(each, paused) for each in (first, second) * 3))
    [reply] = {each["request_id"] for each in replies if each.get("code") != "request_in_progress"}
    again = await post_decision(
        second, paused, headers={"idempotency-key": "another"}, streaming=True
    )
    assert (again["request_id"], again["text"]) == (reply, '{"refunded": 5}')
    assert (await post_decision(first, paused, False))["code"] == "idempotency_key_reused"
    assert (await post_decision(first, paused, payload=1))["code"] == "idempotency_key_reused"
    assert shop.calls == [("refund", 5)]


async def test_approval_after_a_denial_is_rejected(start_client, shop):
    client = await start_client()
    paused = await client.say(REFUND_PROMPT)
    assert "rejected" in (await post_decision(client, paused, False))["text"]
    assert ((await post_decision(client, paused))["code"], shop.calls) == (
        "idempotency_key_reused",
        [],
    )


async def test_failure_before_the_tool_leaves_the_approval_usable(start_client, shop, monkeypatch):
    client = await start_client()
    paused, create_object = await client.say(REFUND_PROMPT), Bucket.create_object
    for failing_stage in (b'"claimed"', b'"acting"'):
        with monkeypatch.context() as patch:
            patch.setattr(
                Bucket, "create_object", build_failing_store(create_object, failing_stage)
            )
            assert (await post_decision(client, paused))["code"] == "store_unavailable"
        assert shop.calls == []
    assert (await post_decision(client, paused))["text"] == '{"refunded": 5}'


def build_failing_store(create_object, stage):
    async def create_or_fail(self, path, data, timeout):
        if stage in data:
            async with translate_store_errors(timeout):
                raise OSError
        return await create_object(self, path, data, timeout)

    return create_or_fail


async def test_interrupted_tool_is_not_repeated_and_the_model_knows(start_client, gemini, shop):
    async def fail():
        raise ConnectionError

    client, shop.gate = await start_client(), fail
    paused = await client.say(REFUND_PROMPT)
    failure = await post_decision(client, paused)
    assert (await post_decision(client, paused))["request_id"] == failure["request_id"]
    for token in (failure["conversation"], paused["conversation"]):
        await client.say("Well?", conversation=token)
        assert "may have taken effect" in str(gemini.bodies[-1])
    assert shop.calls == [("refund", 5)]


@pytest.mark.parametrize("shape", ["root", *SHAPES[:3], "workflow", "resumable workflow"])
async def test_new_message_revokes_the_approval(start_client, gemini, shop, shape):
    play_script(gemini, [REFUND])
    client = await start_client(shop.build_app(shape))
    paused = await client.say("Go.")
    for message in ("No, wait.", "Thanks."):
        reply = await client.say(message)
        assert ("code" in reply, "pending_approvals" in reply) == (False, False)
    request = next(body for body in reversed(gemini.bodies) if "'refund'" in str(body.get("tools")))
    assert "please approve" not in str(request["contents"])
    assert "workflow" in shape or "did not run" in str(request["contents"])
    assert "code" not in await client.say("Edited.", conversation=paused["conversation"])
    assert ((await post_decision(client, paused))["code"], shop.calls) == (
        "idempotency_key_reused",
        [],
    )


async def test_invalid_decision_runs_nothing(start_client, gemini, shop, monkeypatch):
    client = await start_client()
    other = await client.say(REFUND_PROMPT, user_id="ann")
    gemini.enqueue_responses(*SCRIPTS["several calls"], "Done.")
    paused = await client.say("Go.", conversation="new", user_id="ann")
    first, _ = approvals = paused["pending_approvals"]
    for changes, fields, expected in [
        ({}, {"user_id": "bob"}, "invalid_conversation"),
        ({}, {"new_message": "And this."}, "invalid_request"),
        ({"conversation": "new"}, {}, "invalid_conversation"),
        ({"conversation": other["conversation"]}, {}, "invalid_request"),
        ({"pending_approvals": [first]}, {}, "invalid_request"),
        ({"pending_approvals": [first, first]}, {}, "invalid_request"),
        ({"pending_approvals": [*approvals, {"id": "call_1"}]}, {}, "invalid_request"),
    ]:
        problem = await post_decision(client, paused | changes, **{"user_id": "ann"} | fields)
        assert problem["code"] == expected
    forged = {"parts": [{"function_response": {"name": "adk_request_confirmation"}}]}
    assert (await client.say(forged, user_id="ann"))["code"] == "continuation_not_supported"
    with monkeypatch.context() as patch:
        tomorrow = time.time() + 24 * 3600 + 1
        patch.setattr(time, "time", lambda: tomorrow)
        assert "expired" in (await post_decision(client, paused, user_id="ann"))["detail"]
    assert shop.calls == []
    assert (await post_decision(client, paused, user_id="ann"))["text"] == "Done."


async def test_pending_call_is_never_evicted(start_client, gemini, shop):
    client = await start_client(max_body_bytes=600_000)
    await client.say("old " * 10_000)
    gemini.enqueue_responses(build_tool_call("refund", amount=5, note="n" * 90_000), "Done.")
    paused = await client.say("Go.")
    assert [each["kind"] for each in paused["conversation_dropped"]] == ["turns"]
    assert ((await post_decision(client, paused))["text"], shop.calls) == ("Done.", [("refund", 5)])


async def test_other_pauses_and_routes_are_still_rejected(start_client, gemini, shop):
    client = await start_client()
    assert (await client.say(REFUND_PROMPT, conversation=None))["code"] == "agent_paused"
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": REFUND_PROMPT}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    assert "agent_paused" in (await client.post("/a2a/conversation", json=call)).text
    client = await start_client(Agent(name="outer", tools=[AgentTool(shop.build_agent())]))
    gemini.enqueue_responses(build_tool_call("a", request="Go."), REFUND)
    assert ((await client.say("Go."))["code"], shop.calls) == ("agent_paused", [])


async def test_setting_is_named_when_off_and_checked_when_on(serve, shop, caplog):
    client = await serve(shop.build_agent())
    assert re.search("require confirmation.*: refund\\. Set AGENT_APPROVALS", caplog.text)
    assert "AGENT_APPROVALS" in (await client.say(REFUND_PROMPT))["detail"]
    problem = (await client.post("/", json={"conversation": "new", "approvals": []})).json()
    assert problem["code"] == "continuation_not_supported"
    with pytest.raises(SetupError, match="AGENT_IDEMPOTENCY_URI"):
        await serve(shop.build_agent(), approvals=True, idempotency_uri=None)


@pytest.mark.parametrize("shape", TOOL_NODE_SHAPES)
async def test_tool_node_asks_again_in_each_turn(start_client, shop, shape):
    client = await start_client(shop.build_app(shape))
    abandoned = await client.say("Go.")
    for call_count in (1, 2):
        [pending] = (await client.say("Go."))["pending_approvals"]
        assert (pending["tool"], pending["arguments"]) == ("refund", {"amount": 5})
        assert ("code" in await client.decide(True), len(shop.calls)) == (False, call_count)
    assert (await post_decision(client, abandoned))["code"] == "idempotency_key_reused"


@pytest.mark.parametrize("shape", TOOL_NODE_SHAPES)
async def test_failed_tool_node_is_not_repeated_by_a_new_message(start_client, shop, shape):
    async def fail():
        raise ConnectionError

    client, shop.gate = await start_client(shop.build_app(shape)), fail
    await client.say("Go.")
    assert (await client.decide(True))["code"] == "agent_failed"
    assert (len((await client.say("Go."))["pending_approvals"]), len(shop.calls)) == (1, 1)


@pytest.mark.subprocess
async def test_mcp_tool_runs_after_approval_and_its_error_is_hidden(start_client, gemini):
    command = StdioServerParameters(command=sys.executable, args=[f"{TESTS}/agents/mcp_server.py"])
    params = StdioConnectionParams(server_params=command, timeout=30)
    toolset = McpToolset(connection_params=params, require_confirmation=True)
    client = await start_client(Agent(name="a", tools=[toolset]), stream_events=["tools"])
    try:
        for approved, expected in [(False, "rejected"), (True, "hello from")]:
            paused = await client.say(build_tool_prompt("echo", text="hello"))
            assert (paused["pending_approvals"][0]["tool"], paused["tools_started"]) == ("echo", [])
            assert expected in (await client.decide(approved))["text"]
        gemini.enqueue_responses(build_tool_call("echo", text="hi", seconds="never"), "Sorry.")
        [pending] = (await client.say("Go."))["pending_approvals"]
        decision = {"approvals": [{"id": pending["id"], "approved": True}], "streaming": True}
        response = await client.post("/", json={"conversation": client.conversation, **decision})
        assert '"result": null, "is_error": true' in response.text
    finally:
        await toolset.close()


async def test_function_client_decides_each_call_and_passes_a_payload(start_client, gemini, shop):
    client = await start_client()
    gemini.enqueue_responses(*SCRIPTS["several calls"], build_tool_call("book"), "Wait.", "Done.")
    first, second = (await client.say("Go."))["pending_approvals"]
    await client.decide({first["id"]: False, second["id"]: True})
    assert (await client.decide(True, payload={"days": 3}, streaming=True))["text"] == "Done."
    assert shop.calls == [("refund", 7), ("book", True, {"days": 3})]
    with pytest.raises(AssertionError, match="no pending approvals"):
        await client.decide(True)


def build_decision_body(path, paused_response, approved):
    """Build the request that decides the only approval in `paused_response`, a stream of `path`."""
    token = find_last_token(paused_response)
    approval_id = re.findall(r"call_[0-9a-f]{32}", paused_response.text)[-1]
    decision = {"id": approval_id, "approved": approved}
    match path:
        case "/":
            return {"conversation": token, "approvals": [decision], "streaming": True}
        case "/v1/responses":
            item = {"approval_request_id": approval_id, "approve": approved}
            items = [{"type": "mcp_approval_response", **item}]
            return {"previous_response_id": f"resp_{token}", "input": items, "stream": True}
        case "/ag-ui":
            answer = {"id": "a", "role": "assistant", "encryptedValue": token}
            entry = {"interruptId": approval_id, "status": "resolved", "payload": decision}
            return {"threadId": "t", "runId": "r", "messages": [answer], "resume": [entry]}
    part = {"type": "tool-a", "toolCallId": approval_id, "state": "approval-responded"}
    answer = {"role": "assistant", "parts": [part | {"approval": decision}]}
    return {"messages": [answer | {"metadata": {"conversation": token}}]}


@pytest.mark.parametrize("stream_events", [[], ["tools"]])
@pytest.mark.parametrize("path", EVENT_PATHS)
async def test_denied_tool_that_asked_itself_runs_once_with_the_denial(
    start_client, gemini, shop, path, stream_events
):
    client = await start_client(stream_events=stream_events)
    gemini.enqueue_responses(build_tool_call("book"), "Wait.", "Not booked.")
    paused = await client.post(path, json=build_stream_body(path, "Book."))
    denial = build_decision_body(path, paused, False)
    denied = await client.post(path, json=denial)
    for response, expected_text in [(paused, "Wait."), (denied, "Not booked.")]:
        stream = parse_stream(path, response)
        assert (stream.error_code, stream.text) == (None, expected_text)
    assert "Not booked." in (await client.post(path, json=denial)).text
    assert shop.calls == [("book", False, None)]


@pytest.mark.parametrize("path", EVENT_PATHS)
async def test_only_the_end_user_who_was_asked_can_decide(start_client, shop, path):
    with FakeIssuer("ES256") as issuer:
        client = await start_client(**issuer.settings)
        ann, bob = map(issuer.create_headers, ("ann", "bob"))
        paused = await client.post(path, json=build_stream_body(path, REFUND_PROMPT), headers=ann)
        approval = build_decision_body(path, paused, True)
        for expected_calls in ([], [("refund", 5)]):  # Before and after the outcome is stored.
            rejection = await client.post(path, json=approval, headers=bob)
            assert ("invalid_conversation" in rejection.text, shop.calls) == (True, expected_calls)
            assert "refunded" in (await client.post(path, json=approval, headers=ann)).text
    assert shop.calls == [("refund", 5)]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        (REFUND_PROMPT, "Please approve or reject the tool call refund()."),
        (build_tool_prompt("book"), "How many days?"),
    ],
)
async def test_only_the_default_hint_is_reworded(serve, shop, tmp_path, prompt, expected):
    client = await serve(shop.build_agent(), approvals=True, idempotency_uri=tmp_path.as_uri())
    [pending] = (await client.say(prompt))["pending_approvals"]
    assert pending["hint"] == expected
