"""The sample agent's tests. Replace them with your own when you replace `agent/`."""

import pytest

from adk_function import load_agent
from adk_function.testing import ScriptedModel, function_client, tool_call
from agent import orders
from agent.shop import Shop


@pytest.fixture(autouse=True)
def shop(monkeypatch):
    monkeypatch.setattr(orders, "shop", Shop())
    return orders.shop


async def send_message(model, message, **fields):
    async with function_client(load_agent("agent"), model=model) as client:
        return (await client.post("/", json={"new_message": message, **fields})).json()


def call_refund(amount, order_id="1042"):
    return tool_call("refund_order", order_id=order_id, amount=amount)


def list_refunded_amounts(shop):
    return [refund.amount for refund in shop.refunds_by_key.values()]


async def test_a_lookup_masks_the_email_address_and_saves_the_order_id():
    model = ScriptedModel(tool_call("look_up_order", order_id="1042"), "Thursday.")
    state = {"user:name": "Ann", "temp:api_token": "t"}
    reply = await send_message(model, "When?", state_delta=state)
    result = model.requests[-1].contents[-1].parts[-1].function_response.response
    assert result["email"] == "b***@example.com"
    assert "Ann" in model.requests[0].config.system_instruction
    assert (reply["text"], reply["state_delta"]) == ("Thursday.", {"last_order_id": "1042"})


@pytest.mark.parametrize(
    ("tier", "amounts", "expected"),
    [
        ("standard", [51, 50], [50]),
        ("standard", [30, -30, 21], [30]),
        ("standard", [16.1, 33.2, 0.7], [16.1, 33.2, 0.7]),
        ("standard", [0.001, "5"], []),
        ("gold", [51, 30, 29], [51, 29]),  # The order's total is 80.
    ],
)
async def test_refunds_stop_at_the_limit_and_at_the_order_total(shop, tier, amounts, expected):
    model = ScriptedModel(*map(call_refund, amounts), "Done.")
    await send_message(model, "Refund", state_delta={"customer_tier": tier})
    assert list_refunded_amounts(shop) == expected


async def test_the_limit_holds_on_a_route_that_keeps_no_state(shop):
    model = ScriptedModel(*[call_refund(40), "Done."] * 3)
    async with function_client(load_agent("agent"), model=model) as client:
        for text in ("Refund $40.", "Again.", "Once more."):
            body = {"model": "agent", "messages": [{"role": "user", "content": text}]}
            (await client.post("/v1/chat/completions", json=body)).raise_for_status()
    assert list_refunded_amounts(shop) == [40]


async def test_the_limit_holds_for_parallel_calls_on_different_orders(shop):
    await send_message(ScriptedModel([call_refund(30), call_refund(30, "1043")], "Done."), "Both.")
    assert list_refunded_amounts(shop) == [30]


async def test_a_repeated_call_refunds_once_but_a_new_message_refunds_again(shop):
    model = ScriptedModel(call_refund(10), call_refund(10.0), "Done.", call_refund(10), "Done.")
    async with function_client(load_agent("agent"), model=model) as client:
        await client.say("Refund $10.")
        assert list_refunded_amounts(shop) == [10]
        await client.say("Another $10.")
    assert list_refunded_amounts(shop) == [10, 10]


async def test_a_card_number_never_reaches_the_model():
    message = "My card is 4111 1111 1111 1111"
    reply = await send_message(ScriptedModel(), message)
    assert (reply["usage"]["model_calls"], "card numbers" in reply["text"]) == (0, True)
    model = ScriptedModel("Fine.")
    history = [{"role": "user", "content": message}, reply["content"]]
    await send_message(model, "Sorry", history=history)
    assert model.requests[0].contents[0].parts[0].text == "My card is [card number]"


@pytest.mark.parametrize("result", ["text", ["a list"], None])
async def test_the_callbacks_accept_any_tool_result(result, monkeypatch):
    async def get_opening_hours():
        return result

    agent = load_agent("agent")
    monkeypatch.setattr(agent.root, "tools", [get_opening_hours])
    model = ScriptedModel(tool_call("get_opening_hours"), "At nine.")
    async with function_client(agent, model=model) as client:
        assert (await client.say("When do you open?"))["text"] == "At nine."
