"""Random user actions on every route that carries a conversation, at scaled-down size limits.

The invariants: a plain message always gets an answer, the model knows every side effect that began
on the current branch, and everything that the model no longer gets was reported as evicted.
For a long run, set STATE_MACHINE_SEEDS.
"""

import base64
import json
import os
import random
import re
from dataclasses import dataclass, field

import httpx
import pytest
from google.adk import Agent
from google.genai import types

from tests.adk_function.support.ai_sdk import AiSdkThread
from tests.adk_function.support.gemini import ModelTurn, build_error_response, build_tool_call
from tests.adk_function.support.threads import AgUiThread, NativeThread, ResponsesThread

SEED_COUNT = int(os.getenv("STATE_MACHINE_SEEDS") or 2)
STEP_COUNT = 30
ACTIONS = [
    *("send", "upload", "large result", "payments", "rejected file", "rejected result"),
    *("stop", "stop", "regenerate", "edit", "rotate key"),
]


@dataclass
class TurnRecord:
    """What one turn on the current branch did, and what its response reported."""

    sizes: set[int] = field(default_factory=set)
    """The size of each upload and of each large result, which identifies it."""
    payments: list[int] = field(default_factory=list)
    response_text: str = ""


def respond_as_gemini(body):
    """Reject unsupported media. Make the tool calls that the message lists, one at a time."""
    if mime_type := re.search(r"image/(bmp|svg\+xml)(?=')", str(body["contents"])):
        return build_error_response(f"Unsupported MIME type: {mime_type[0]}")
    parts = [part for content in body["contents"] for part in content["parts"]]
    start = max(index for index, part in enumerate(parts) if part.get("text", "").startswith("[["))
    calls = json.loads(parts[start]["text"])[0]
    done_count = sum("functionResponse" in part for part in parts[start:])
    if done_count < len(calls):
        return build_tool_call(calls[done_count][0], number=calls[done_count][1])
    return ModelTurn(["All ", "done."])


class Simulation:
    def __init__(self, thread_class, serve, gemini, seed):
        self.serve, self.gemini, self.random = serve, gemini, random.Random(seed)
        self.thread, self.records, self.keys = thread_class(None), [], []
        self.next_number, self.response_text, self.started_calls = 0, "", []

    async def rotate_key(self):
        async def pay(number: int) -> dict:
            self.started_calls.append((self.response_text.count("data: "), "pay", number))
            return {"paid": number}

        async def fetch(number: int) -> dict:
            self.started_calls.append((self.response_text.count("data: "), "fetch", number))
            return {"text": "r" * (number - len('{"text":""}'))}

        async def draw(number: int) -> types.Part:
            return types.Part.from_bytes(data=b"<svg>%d</svg>" % number, mime_type="image/svg+xml")

        self.keys.insert(0, f"key {len(self.keys)} " * 8)
        root = Agent(name="a", tools=[pay, fetch, draw])
        client = await self.serve(root, conversation_keys=self.keys, max_body_bytes=2_400_000)

        async def record_response(scope, receive, send):
            async def record_message(message):
                self.response_text += message.get("body", b"").decode()
                await send(message)

            await client.server(scope, receive, record_message)

        client._transport = httpx.ASGITransport(record_response)
        self.thread.client = client

    def generate_number(self, base=0):
        self.next_number += 1
        return base + self.next_number

    def generate_calls(self, action):
        payments = [("pay", self.generate_number()) for _ in range(self.random.randint(1, 3))]
        large_result = ("fetch", self.generate_number(self.random.choice([3_000, 50_000, 120_000])))
        return {
            "large result": [large_result],
            "payments": payments,
            "stop": [*payments, large_result, ("pay", self.generate_number())],
            "rejected result": [payments[0], ("draw", self.generate_number())],
        }.get(action, [])

    async def apply_action(self, action):
        if action == "rotate key":
            return await self.rotate_key()
        if action == "edit":
            del self.records[self.random.randint(0, len(self.records)) :]
            self.thread.truncate(len(self.records))
        record, stop_after = TurnRecord(), None
        self.response_text, self.started_calls = "", []
        if action == "regenerate" and self.records:
            record.sizes = {size for size in self.records.pop().sizes if 10_000 < size < 20_000}
            outcome = await self.thread.regenerate()
            assert outcome.get("code") in (None, "invalid_request"), outcome
        else:
            file, options = None, {}
            if action in ("upload", "rejected file"):
                data = self.random.randbytes(self.generate_number(10_000))
                file = ("image/png" if action == "upload" else "image/bmp", data)
                record.sizes = {len(data)} if action == "upload" else set()
            if action == "stop" and not isinstance(self.thread, NativeThread):
                options["stop_after"] = stop_after = self.random.randint(0, 45)
            text = json.dumps([self.generate_calls(action)])
            outcome = await self.thread.send_message(text, file, **options)
            if action == "rejected file":
                assert outcome["code"] == "invalid_request"
            elif stop_after is None:
                assert (outcome.get("code"), outcome["text"]) == (None, "All done."), outcome
        record.response_text = self.response_text
        self.records.append(record)
        if not outcome.get("code") and stop_after is None:
            self.check_model_request()
        for event_count, name, number in self.started_calls:
            if stop_after is None or event_count <= stop_after:
                record.payments += [number] if name == "pay" else []
                record.sizes |= {number} if name == "fetch" and stop_after is None else set()

    def check_model_request(self):
        parts = [part for turn in self.gemini.bodies[-1]["contents"] for part in turn["parts"]]
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        results = [p["functionResponse"]["response"] for p in parts if "functionResponse" in p]
        sizes = {len(json.dumps(result, separators=(",", ":"))) for result in results}
        files = [part["inlineData"]["data"] for part in parts if "inlineData" in part]
        sizes |= {len(base64.urlsafe_b64decode(data)) for data in files}
        reports = "".join(record.response_text for record in self.records).replace(": ", ":")
        if '"kind":"turns"' in reports or "answers without a token" in reports:
            return  # Whole turns were reported as evicted, with all that they held.
        paid = [call["args"]["number"] for call in calls if call["name"] == "pay"]
        assert not {number for record in self.records for number in record.payments} - set(paid)
        missing = {size for record in self.records for size in record.sizes} - sizes
        assert not [size for size in missing if f'"bytes":{size}' not in reports]


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("thread_class", [NativeThread, AgUiThread, ResponsesThread, AiSdkThread])
async def test_conversation_survives_any_order_of_actions(
    serve, gemini, monkeypatch, thread_class, seed
):
    monkeypatch.setattr("adk_function.conversation.turn.MAX_TOKEN_LENGTH", 200_000)
    gemini.respond = respond_as_gemini
    simulation = Simulation(thread_class, serve, gemini, seed)
    await simulation.rotate_key()
    for action in (*simulation.random.choices(ACTIONS, k=STEP_COUNT), "send"):
        await simulation.apply_action(action)
