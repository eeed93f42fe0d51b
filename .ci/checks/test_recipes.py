"""Runs the examples in the pages on approvals, authentication and memory."""

import json

import pytest
from google.adk import Agent
from google.adk.models import LlmResponse
from google.adk.tools import preload_memory
from google.genai import types

from adk_function import Principal
from tests.adk_function.support.gemini import build_tool_call

from test_docs import find_code_blocks, run_example  # isort: skip


async def test_approval_example_refunds_once_after_the_decision(serve, gemini, tmp_path):
    refunds = []

    async def refund_order(order_id: str, amount: float) -> dict:
        refunds.append((order_id, amount))
        return {"refunded": amount}

    tool = run_example("approvals.md", refund_order=refund_order)["refund_tool"]
    documented, decision = map(json.loads, find_code_blocks("docs/approvals.md", "json"))
    client = await serve(
        Agent(name="a", tools=[tool]), approvals=True, idempotency_uri=tmp_path.as_uri()
    )
    gemini.enqueue_responses(build_tool_call("refund_order", order_id="1042", amount=20), "Done.")

    reply = await client.say("Refund $20.")
    [pending] = reply["pending_approvals"]
    assert [pending | {"id": "call_…", "hint": "…"}] == documented["pending_approvals"]
    assert refunds == []
    decision["conversation"], decision["approvals"][0]["id"] = reply["conversation"], pending["id"]
    for _ in range(2):
        assert (await client.post("/", json=decision)).json()["text"] == "Done."
    assert refunds == [("1042", 20)]


def test_authentication_example_requires_a_verified_email():
    authenticate_request = run_example("authentication.md")["authenticate_request"]
    claims = {"sub": "ann", "tier": "gold"}
    with pytest.raises(PermissionError):
        authenticate_request(None, claims)
    principal = authenticate_request(None, claims | {"email_verified": True})
    assert principal == Principal("ann", state={"customer_tier": "gold"})


async def test_memory_example_saves_each_turn_once(serve, gemini):
    save = {"after_agent_callback": run_example("services.md")["save_turn"]}
    root = Agent(name="a", tools=[preload_memory], sub_agents=[Agent(name="b", **save)], **save)
    client = await serve(root, memory_uri="memory://")
    gemini.enqueue_responses(
        build_tool_call("transfer_to_agent", agent_name="b"), "Noted.", "Noted.", "Yes."
    )
    for message in ("I like teal", "My car is teal"):
        assert (await client.say(message, user_id="ann"))["memory_saved"]
    await client.say("teal?", user_id="ann", conversation="new")
    assert [str(gemini.bodies[-1]).count(text) for text in ("I like", "My car")] == [1, 1]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("hook", ["before_agent", "before_model", "after_model"])
async def test_memory_example_never_saves_a_blocked_turn(serve, gemini, hook, streaming):
    def block_secrets(callback_context, **_):
        if "secret" not in callback_context.user_content.parts[0].text:
            return None
        refusal = types.ModelContent("No.")
        return refusal if hook == "before_agent" else LlmResponse(content=refusal)

    save_turn = run_example("services.md")["save_turn"]
    callbacks = {"after_agent_callback": save_turn, f"{hook}_callback": block_secrets}
    client = await serve(
        Agent(name="a", tools=[preload_memory], **callbacks), memory_uri="memory://"
    )
    blocked = await client.say("My teal secret", user_id="ann")
    history = [{"role": "user", "content": "My teal secret"}, blocked["content"]]
    for fields in (
        {"new_message": "Another teal secret"},
        {"new_message": "My car is teal", "conversation": blocked["conversation"]},
        {"new_message": "My hat is teal", "history": history},
        {"new_message": "teal?"},
    ):
        response = await client.post("/", json={"user_id": "ann", "streaming": streaming, **fields})
        assert response.status_code == 200
    recalled = str(gemini.bodies[-1])
    assert [text in recalled for text in ("secret", "My car", "My hat")] == [False, True, True]
