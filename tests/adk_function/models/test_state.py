import json
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any

import pytest
from google.adk.agents import Context, LlmAgent
from pydantic import BaseModel, Field, field_validator

from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.replies import get_status_and_code, parse_sse_events


class RequestState(BaseModel):
    tier: str = "standard"
    cart: list[Any] = []
    anything: Any = None
    name: str | None = Field(None, alias="user:name")
    token: str | None = Field(None, alias="temp:token")

    @field_validator("tier")
    @classmethod
    def validate_tier(cls, tier):
        if tier not in {"standard", "gold"}:
            raise ValueError(f"No such tier: {tier}")
        return tier


def update_cart(tool_context: Context) -> dict:
    seen = json.dumps(tool_context.state.to_dict())
    tool_context.state["cart"].append("book")
    tool_context.state.update({"user:name": "B", "temp:token": "new", "private": 1, "tier": "gold"})
    return {"seen": seen}


async def test_declared_state_is_accepted_and_its_changes_are_returned(serve):
    client = await serve(LlmAgent(name="root", tools=[update_cart]), state=RequestState)
    sent = {"tier": "gold", "user:name": "A", "temp:token": "t", "cart": None}
    for _ in range(2):  # The default of `cart` is not shared.
        body = {"new_message": build_tool_prompt("update_cart"), "state_delta": sent}
        reply = (await client.post("/", json=body)).json()
        assert json.loads(json.loads(reply["text"])["seen"]) == {**sent, "cart": []}
        assert reply["state_delta"] == {"cart": ["book"], "user:name": "B"}


@pytest.mark.parametrize(
    ("state", "pointer", "detail"),
    [
        ({"_adk_replay_config": "secret"}, "_adk_replay_config", "tier, cart, anything, user:name"),
        ({"name": "secret"}, "name", "user:name"),
        ({"user:name": ["secret"]}, "user:name", "string"),
        ({"tier": "secret"}, "tier", "not accepted"),
    ],
)
async def test_invalid_state_is_rejected_before_any_model_call(
    serve, gemini, state, pointer, detail
):
    client = await serve(state=RequestState)
    response = await client.post("/", json={"new_message": "hi", "state_delta": state})
    assert get_status_and_code(response) == (422, "invalid_request")
    [error] = response.json()["errors"]
    assert error["pointer"] == f"/state_delta/{pointer}"
    assert detail in error["detail"]
    assert "secret" not in response.text
    assert not gemini.bodies


async def test_state_is_rejected_without_a_request_state_model(serve):
    response = await (await serve()).post("/", json={"new_message": "hi", "state_delta": {"a": 1}})
    assert "declares: none" in response.json()["detail"]


async def test_deeply_nested_state_is_accepted(serve):
    client = await serve(state=RequestState)

    async def send_state(value):
        return await client.post(
            "/", json={"new_message": "hi", "state_delta": {"anything": value}}
        )

    assert (await send_state(json.loads("[" * 198 + "]" * 198))).status_code == 200


class Color(Enum):
    RED = "red"


@dataclass
class Box:
    size: Decimal


class Opaque:
    def __str__(self):
        return "opaque"


@pytest.mark.parametrize("streaming", [False, True])
async def test_non_json_state_values_are_converted(serve, streaming):
    def store_non_json_values(tool_context: Context) -> dict:
        values = [Decimal("1.10"), datetime(2030, 1, 2), b"\xfb\xff", float("nan"), {1: {2}}]
        values += [Color.RED, Box(Decimal(2)), Opaque(), "\ud800"]
        tool_context.state["anything"] = values
        return {"values": values}

    client = await serve(LlmAgent(name="root", tools=[store_non_json_values]), state=RequestState)
    response = await client.post(
        "/",
        json={"new_message": build_tool_prompt("store_non_json_values"), "streaming": streaming},
    )
    reply = parse_sse_events(response.text)[-1][1] if streaming else response.json()
    expected = ["1.10", "2030-01-02T00:00:00", "+/8=", None, {"1": [2]}]
    expected += ["red", {"size": "2"}, "opaque", "?"]
    assert reply["state_delta"]["anything"] == expected
    expected[2] = "-_8="  # genai encodes bytes as URL-safe base64.
    assert json.loads(reply["text"])["values"] == expected


async def test_returned_state_delta_is_valid_input(serve, gemini):
    class Address(BaseModel):
        zip_code: str = Field(alias="zipCode")
        flat: str | None

    class State(BaseModel):
        address: Address | None = None
        coupon: str | None = "WELCOME"
        color: Color = Color.RED

    def change_address(tool_context: Context) -> dict:
        tool_context.state.update({"address": Address(zipCode="1", flat=None), "coupon": None})
        return {}

    root = LlmAgent(name="root", tools=[change_address], instruction="{color} [{coupon?}]")
    client = await serve(root, state=State)
    changed = (
        await client.post("/", json={"new_message": build_tool_prompt("change_address")})
    ).json()["state_delta"]
    assert changed == {"address": {"zipCode": "1", "flat": None}, "coupon": None}
    assert (await client.post("/", json={"new_message": "hi", "state_delta": changed})).is_success
    assert "red []" in str(gemini.bodies[-1]["systemInstruction"])


def build_nested_list(depth):
    return json.loads("[" * depth + "]" * depth)


def build_cyclic_list():
    value = []
    value.append(value)
    return value


async def store_value_twice(serve, value, store, **settings):
    """Store `value` in state from a tool, and check that a keyed retry replays the response."""

    def store_value(tool_context: Context) -> dict:
        tool_context.state["anything"] = value
        return {}

    root = LlmAgent(name="root", tools=[store_value])
    client = await serve(root, state=RequestState, idempotency_uri=store.as_uri(), **settings)
    body = {"new_message": build_tool_prompt("store_value"), "conversation": "new"}
    first, again = [
        await client.post("/", json=body, headers={"idempotency-key": "k"}) for _ in "ab"
    ]
    assert (again.json(), again.headers["idempotent-replayed"]) == (first.json(), "true")
    return client, first


@pytest.mark.parametrize("value", ["x" * 300_000, build_nested_list(198)], ids=["large", "deep"])
async def test_state_at_the_limits_is_returned_replayed_and_accepted(serve, tmp_path, value):
    client, response = await store_value_twice(serve, value, tmp_path)
    returned = {name: response.json()[name] for name in ("state_delta", "conversation")}
    assert returned["state_delta"] == {"anything": value}
    assert (await client.post("/", json={"new_message": "hi", **returned})).status_code == 200


@pytest.mark.parametrize(
    ("build_value", "expected"),
    [
        (build_cyclic_list, "agent_failed"),
        (lambda: build_nested_list(199), "agent_failed"),
        (lambda: build_nested_list(300), "agent_failed"),
        (lambda: "x" * 10_000, "reply_too_large"),
    ],
)
async def test_state_past_the_limits_fails_with_its_key_name(
    serve, tmp_path, build_value, expected
):
    _, response = await store_value_twice(serve, build_value(), tmp_path, max_body_bytes=10_000)
    assert get_status_and_code(response) == (500, expected)
    assert "'anything'" in response.json()["detail"]


async def test_undeclared_key_error_names_request_state(serve):
    client = await serve(LlmAgent(name="root"))
    response = await client.post("/", json={"new_message": "hi", "state_delta": {"tier": "gold"}})
    assert "RequestState declares no such key" in response.text
