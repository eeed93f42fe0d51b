"""Shown tool calls, approvals and Stop, with real clients against real servers."""

import json
import shutil
from contextlib import ExitStack

import agents
import openai
import pytest

from tests.adk_function.protocols.test_ag_ui import run_client_turns
from tests.adk_function.protocols.test_responses_clients import (
    AI_SDK,
    STREAMED_AND_UNSTREAMED,
    build_openai_client,
    build_user_message,
    run_openai_agents,
    run_openai_sdk,
)
from tests.adk_function.support.gemini import HttpResponse, ModelTurn, build_tool_call
from tests.adk_function.support.install import run_command
from tests.adk_function.support.replies import get_model_turns, require_tool

THOUGHT = {"text": "Hmm.", "thought": True}
BOOKING_SCRIPT = [ModelTurn([THOUGHT, "Wait.", build_tool_call("book_flight")]), "Booked.", "K7Q."]
STORE_OPTIONS = [{}, {"store": False}]


@pytest.fixture(scope="module")
def servers(start_worker, tmp_path_factory):
    """Two instances with one store. Only the first shows tool calls and reasoning."""
    env = {
        "AGENT_APPROVALS": "true",
        "AGENT_IDEMPOTENCY_URI": tmp_path_factory.mktemp("store").as_uri(),
    }
    processes = [start_worker(**env, AGENT_STREAM_EVENTS="tools,reasoning"), start_worker(**env)]
    with ExitStack() as stack:
        yield [stack.enter_context(process) for process in processes]


@pytest.fixture
def payments(tmp_path):
    (path := tmp_path / "payments").touch()
    return path


def build_payment(payments):
    return build_tool_call("pay", path=str(payments))


def count_payments(payments):
    return len(payments.read_text().split())


def list_texts(model_request):
    return [text for _, text in get_model_turns(model_request) if text]


def assert_booking_came_only_from_the_token(model_request):
    assert list_texts(model_request) == ["Book.", "Hmm.Wait.", "Booked.", "Which code?"]
    assert str(model_request["contents"]).count("K7Q") == 1


def run_ai_sdk(server, *turns):
    """Play `turns` once for each of `STORE_OPTIONS`, and return the results of all."""
    require_tool(shutil.which("node") and (AI_SDK / "node_modules").exists(), "The AI SDK")
    turns = [{"url": f"{server.url}/v1", **turn} for turn in turns]
    plan = json.dumps([{**options, "turns": turns} for options in STORE_OPTIONS])
    results = json.loads(run_command("node", "parts.js", plan, cwd=AI_SDK))
    assert [(each["errors"], each["executedCalls"]) for each in results] == [([], [])] * len(
        results
    )
    return results


def list_parts(result, part_type):
    return [part for part in result["parts"] if part["type"] == part_type]


def test_ag_ui_client_shows_calls_and_reasoning_and_continues(servers, gemini):
    gemini.enqueue_responses(*BOOKING_SCRIPT)
    first, second = run_client_turns(servers, ["Book.", "Which code?"])
    messages = first["messages"]
    [call] = [call for message in messages for call in message.get("toolCalls", ())]
    [result] = [message for message in messages if message["role"] == "tool"]
    assert (call["function"]["name"], result["toolCallId"]) == ("book_flight", call["id"])
    assert (json.loads(result["content"]), first["unansweredCalls"]) == ({"code": "K7Q"}, [])
    assert [each["content"] for each in messages if each["role"] == "reasoning"] == ["Hmm."]
    assert (second["error"], second["messages"][-1]["content"]) == (None, "K7Q.")
    assert_booking_came_only_from_the_token(gemini.bodies[-1])


@pytest.mark.parametrize("send_turn", [run_openai_sdk, run_openai_agents])
async def test_python_clients_show_calls_and_reasoning_and_continue(servers, gemini, send_turn):
    gemini.enqueue_responses(*BOOKING_SCRIPT)
    answer, items = await send_turn(servers[0], [build_user_message("Book.")], stream=True)
    shown = [item if isinstance(item, dict) else item.model_dump() for item in items[1:]]
    [call] = [item for item in shown if item["type"] == "mcp_call"]
    assert (call["name"], json.loads(call["output"])) == ("book_flight", {"code": "K7Q"})
    assert (answer, shown[0]["summary"][0]["text"]) == ("Wait.\n\nBooked.", "Hmm.")
    answer, _ = await send_turn(servers[1], [*items, build_user_message("Which code?")], True)
    assert (answer, len(gemini.bodies)) == ("K7Q.", 3)
    assert_booking_came_only_from_the_token(gemini.bodies[-1])


def test_ai_sdk_provider_shows_calls_and_reasoning_and_continues(servers, gemini):
    gemini.enqueue_responses(*BOOKING_SCRIPT * 2)
    results = run_ai_sdk(servers[0], {"text": "Book."}, {"text": "Which code?"})
    for first, model_request in zip(results[::2], gemini.bodies[2::3], strict=True):
        [call] = list_parts(first, "dynamic-tool")
        assert (call["providerExecuted"], "K7Q" in str(call["output"])) == (True, True)
        assert list_parts(first, "reasoning")[0]["text"] == "Hmm."
        assert_booking_came_only_from_the_token(model_request)


@pytest.mark.parametrize("shows_calls", [True, False])
def test_ag_ui_client_approves_denies_and_abandons(servers, gemini, payments, shows_calls):
    payment = build_payment(payments)
    gemini.enqueue_responses(payment, "Paid.", payment, "Denied.", payment, "Dropped.", "Bye.")
    turns = ["Pay.", {"approved": True}, "Again.", {"approved": False}, "Again.", "No.", "Thanks."]
    results = run_client_turns([servers[not shows_calls]] * len(turns), turns)
    assert [each["error"] for each in results] == [None] * len(turns)
    assert [len(each["pendingInterrupts"]) for each in results] == [1, 0, 1, 0, 1, 0, 0]
    [interrupt], messages = results[0]["pendingInterrupts"], results[-1]["messages"]
    calls = [call for message in messages for call in message.get("toolCalls", ())]
    assert (calls[0]["id"], calls[0]["function"]["name"]) == (interrupt["toolCallId"], "pay")
    # A front end shows a call without a result as still running.
    answered_ids = [message["toolCallId"] for message in messages if message["role"] == "tool"]
    assert answered_ids == [call["id"] for call in calls]
    assert (messages[-1]["content"], count_payments(payments)) == ("Bye.", 1)
    for outcome in ("R42", "rejected", "did not run"):
        assert str(gemini.bodies[-1]["contents"]).count(outcome) == 1


@pytest.mark.parametrize(
    ("model_response", "decision"),
    [(HttpResponse(400), {}), (ModelTurn(["Late."], delay=60), {"stopAt": 2})],
    ids=["failure", "stop"],
)
def test_ag_ui_thread_continues_after_an_unfinished_approval(
    servers, gemini, payments, model_response, decision
):
    """The client keeps its interrupt pending, so the user may press Approve again."""
    gemini.respond = lambda body: {"Pay.": build_payment(payments), "Well?": "Paid."}.get(
        get_model_turns(body)[-1][1], model_response
    )
    turns = ["Pay.", {"approved": True, **decision}, {"approved": True}, "Well?"]
    *_, last = run_client_turns([*servers, *servers], turns)
    assert (last["error"], last["pendingInterrupts"]) == (None, [])
    assert (last["messages"][-1]["content"], count_payments(payments)) == ("Paid.", 1)
    assert [message["role"] for message in last["messages"]].count("tool") == 1
    assert "R42" in str(gemini.bodies[-1])


def test_ag_ui_client_regenerates_and_edits_a_paused_turn(servers, gemini, payments):
    payment = build_payment(payments)
    gemini.enqueue_responses(payment, payment, payment, "Paid.")
    turns = ["Pay.", None, {"text": "Pay now.", "edit": 0}, {"approved": True}]
    results = run_client_turns([*servers, *servers], turns)
    assert [each["error"] for each in results] == [None] * 4
    assert (list_texts(gemini.bodies[-1]), count_payments(payments)) == (["Pay now."], 1)


def build_approval_response(request, approved):
    assert (request.type, request.name) == ("mcp_approval_request", "pay")
    return {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": approved}


@STREAMED_AND_UNSTREAMED
@pytest.mark.parametrize("approved", [True, False])
async def test_openai_sdk_decides_and_continues(servers, gemini, payments, approved, stream):
    gemini.enqueue_responses(build_payment(payments), "Decided.", "Bye.")
    _, items = await run_openai_sdk(servers[1], [build_user_message("Pay.")], stream)
    decided = [*items, build_approval_response(items[-2], approved)]
    for server in servers:  # The second request gets the stored outcome.
        answer, items = await run_openai_sdk(server, decided, stream)
        assert answer == "Decided."
    with pytest.raises(openai.APIStatusError, match="already have another decision"):
        await run_openai_sdk(
            server, [*decided[:-1], decided[-1] | {"approve": not approved}], stream
        )
    await run_openai_sdk(servers[0], [*items, build_user_message("Thanks.")], stream)
    assert list_texts(gemini.bodies[-1]) == ["Pay.", "Decided.", "Thanks."]
    assert (count_payments(payments), "R42" in str(gemini.bodies[-1])) == (approved, approved)


async def test_openai_sdk_sends_a_new_message_instead_of_a_decision(servers, gemini, payments):
    gemini.enqueue_responses(build_payment(payments), "Dropped.")
    _, items = await run_openai_sdk(servers[0], [build_user_message("Pay.")], stream=True)
    answer, _ = await run_openai_sdk(servers[1], [*items, build_user_message("No.")], stream=True)
    assert (answer, "did not run" in str(gemini.bodies[-1])) == ("Dropped.", True)
    with pytest.raises(openai.APIStatusError, match="a new message revoked them"):
        await run_openai_sdk(servers[0], [*items, build_approval_response(items[-2], True)], True)
    assert count_payments(payments) == 0


@STREAMED_AND_UNSTREAMED
async def test_openai_sdk_decides_with_previous_response_id(servers, gemini, payments, stream):
    gemini.enqueue_responses(build_payment(payments), "Paid.", "Bye.")
    async with build_openai_client(servers[0]) as client:
        paused = await client.responses.create(model="any", input="Pay.")
        decision = build_approval_response(paused.output[-2], True)
        fields = {"model": "any", "input": [decision], "previous_response_id": paused.id}
        if stream:
            async with client.responses.stream(**fields) as events:
                assert (await events.get_final_response()).output_text == "Paid."
        response = await client.responses.create(**fields)
        await client.responses.create(model="any", input="Bye.", previous_response_id=response.id)
    assert (response.output_text, count_payments(payments)) == ("Paid.", 1)
    assert "R42" in str(gemini.bodies[-1])


@STREAMED_AND_UNSTREAMED
@pytest.mark.parametrize("approved", [True, False])
async def test_openai_agents_decides_with_a_hosted_mcp_tool(
    servers, gemini, payments, approved, stream
):
    gemini.enqueue_responses(build_payment(payments), "Decided.")
    config = {"type": "mcp", "server_label": "agent", "require_approval": "always"}
    tool = agents.HostedMCPTool(config, on_approval_request=lambda request: {"approve": approved})
    answer, _ = await run_openai_agents(servers[0], [build_user_message("Pay.")], stream, [tool])
    assert (answer, count_payments(payments)) == ("Decided.", approved)


def test_ai_sdk_provider_approves_denies_and_continues(servers, gemini, payments):
    payment = build_payment(payments)
    gemini.enqueue_responses(*[payment, "Paid.", payment, "Denied.", "Bye."] * 2)
    turns = [{"text": "Pay."}, {"approved": True}, {"text": "Again."}, {"approved": False}]
    results = run_ai_sdk(servers[0], *turns, {"text": "Thanks."})
    for index, expected_state in enumerate(["approval-requested", "output-available"]):
        for result in results[index::5]:
            assert list_parts(result, "dynamic-tool")[-1]["state"] == expected_state
    assert count_payments(payments) == 2
    for model_request in gemini.bodies[4::5]:
        assert list_texts(model_request) == ["Pay.", "Paid.", "Again.", "Denied.", "Thanks."]


def play_stalled_refund(gemini, path):
    """The model calls `refund` and then stalls, until the user says "Go on."."""
    responses = {"Refund.": build_tool_call("refund", path=str(path)), "Go on.": "It is done."}
    stalled = ModelTurn(["Late."], delay=60)
    gemini.respond = lambda body: responses.get(get_model_turns(body)[-1][1], stalled)


def assert_model_knows_of_the_refund(model_request):
    assert list_texts(model_request) == ["Refund.", "Go on."]
    assert str(model_request["contents"]).count("'response': {'refunded': True}") == 1


@pytest.mark.parametrize("shows_calls", [True, False])
async def test_openai_sdk_keeps_a_side_effect_after_stop(servers, gemini, payments, shows_calls):
    play_stalled_refund(gemini, payments)
    items = [build_user_message("Refund.")]
    async with (
        build_openai_client(servers[not shows_calls]) as client,
        client.responses.stream(model="any", input=items) as events,
    ):
        async for event in events:
            if event.type == "response.output_item.done" and event.item.type == "reasoning":
                items.append(event.item)
            if len(items) == 3:  # One token precedes the side effect, and one follows it.
                break
    answer, _ = await run_openai_sdk(servers[1], [*items, build_user_message("Go on.")], True)
    assert (answer, count_payments(payments)) == ("It is done.", 1)
    assert_model_knows_of_the_refund(gemini.bodies[-1])


@pytest.mark.parametrize("shows_calls", [True, False])
def test_ai_sdk_provider_keeps_a_side_effect_after_stop(servers, gemini, payments, shows_calls):
    play_stalled_refund(gemini, payments)
    run_ai_sdk(servers[not shows_calls], {"text": "Refund.", "stopAtToken": 2}, {"text": "Go on."})
    continuations = [body for body in gemini.bodies if "Go on." in list_texts(body)]
    assert (len(continuations), count_payments(payments)) == (2, 2)
    for model_request in continuations:
        assert_model_knows_of_the_refund(model_request)
