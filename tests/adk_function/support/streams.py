"""Reading each streaming protocol into one form, and asserting that every started item ends."""

import json
from dataclasses import dataclass, field
from typing import Any

from tests.adk_function.support.replies import parse_sse_events
from tests.adk_function.support.routes import BODY_BUILDERS, Turn


@dataclass
class ShownCall:
    name: str
    arguments: Any
    result: Any = None
    is_error: bool = False


@dataclass
class ParsedStream:
    """What a client shows after a stream."""

    body: str
    messages: dict[Any, str] = field(default_factory=dict)
    reasoning: str = ""
    calls_by_id: dict[str, ShownCall] = field(default_factory=dict)
    error_code: str | None = None
    open_items: set = field(default_factory=set)
    started_items: set = field(default_factory=set)

    @property
    def text(self):
        return "\n\n".join(filter(None, self.messages.values()))

    @property
    def calls(self):
        return list(self.calls_by_id.values())

    def start_item(self, *key):
        assert key not in self.started_items, key
        self.started_items.add(key)
        self.open_items.add(key)

    def require_open_item(self, *key):
        assert key in self.open_items, key

    def end_item(self, *key):
        self.open_items.remove(key)

    def add_text(self, message_id, text):
        self.messages[message_id] = self.messages.get(message_id, "") + text

    def start_call(self, call_id, name, arguments):
        self.start_item("call", call_id)
        self.calls_by_id[call_id] = ShownCall(name, arguments)

    def end_call(self, call_id, result, is_error):
        if call := self.calls_by_id.get(call_id):  # Otherwise an earlier run showed it as pending.
            self.end_item("call", call_id)
            call.result, call.is_error = None if is_error else result, is_error


def parse_data_events(body):
    return [json.loads(line[6:]) for line in body.split("\n") if line.startswith("data: {")]


def read_native_stream(stream):
    *events, (last_name, outcome) = parse_sse_events(stream.body)
    assert last_name in ("result", "error")
    stream.error_code = outcome.get("code")
    for name, data in events:
        match name:
            case "delta":
                stream.add_text(0, data["text"])
            case "reasoning":
                stream.reasoning += data["text"]
            case "tool" if data.keys() != {"name"}:
                stream.start_call(data["id"], data["name"], data["arguments"])
            case "tool_result":
                stream.end_call(data["id"], data["result"], data["is_error"])
            case _:
                assert name == "tool"


def read_chat_stream(stream):
    stream.start_item("choice")
    for event in parse_data_events(stream.body):
        if "error" in event:
            stream.error_code = event["error"]["code"]
            stream.end_item("choice")
        for choice in event.get("choices", ()):
            stream.require_open_item("choice")
            stream.add_text(0, choice["delta"].get("content") or "")
            if choice["finish_reason"]:
                stream.end_item("choice")


def read_responses_stream(stream):
    events, done_items = parse_data_events(stream.body), {}
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    for event in events[1:-1]:
        index, item = event.get("output_index"), event.get("item", {})
        match event["type"].removeprefix("response.").split("."):
            case ["error"]:
                stream.error_code = event["code"]
            case ["output_item", "added"]:
                stream.start_item("item", index, item["id"])
                if item["type"] == "mcp_call":
                    stream.start_call(item["id"], item["name"], json.loads(item["arguments"]))
            case ["output_item", "done"]:
                stream.end_item("item", index, item["id"])
                done_items[index] = item
                if item["type"] == "mcp_call":
                    result = json.loads(item.get("output") or "null")
                    stream.end_call(item["id"], result, item["status"] == "failed")
            case ["content_part" | "reasoning_summary_part", "added"]:
                stream.require_open_item("item", index, event["item_id"])
                stream.start_item("part", index)
            case ["content_part" | "reasoning_summary_part", "done"]:
                stream.end_item("part", index)
            case ["output_text", "delta"]:
                stream.require_open_item("part", index)
                stream.add_text(index, event["delta"])
            case ["output_text", "done"] if not events[-1]["type"].endswith("failed"):
                assert event["text"] == stream.messages.get(index, "")
            case ["reasoning_summary_text", "delta"]:
                stream.require_open_item("part", index)
                stream.reasoning += event["delta"]
    assert dict(enumerate(events[-1]["response"]["output"])) == done_items
    assert (events[-1]["type"] == "response.failed") == bool(stream.error_code)


def read_ag_ui_stream(stream):
    first, *events, last = parse_data_events(stream.body)
    assert (first["type"], last["type"] in ("RUN_FINISHED", "RUN_ERROR")) == ("RUN_STARTED", True)
    stream.error_code = last.get("code")
    pending_ids = [each["toolCallId"] for each in last.get("outcome", {}).get("interrupts", ())]
    for event in events:
        kind, _, stage = event["type"].rpartition("_")
        item_id = event.get("toolCallId") or event.get("messageId") or event.get("stepName")
        match kind, stage:
            case "TOOL_CALL", "START":
                stream.start_item(kind, item_id)
                stream.start_call(item_id, event["toolCallName"], None)
            case "TOOL_CALL", "ARGS":
                stream.calls_by_id[item_id].arguments = json.loads(event["delta"])
            case "TOOL_CALL", "RESULT":
                result = json.loads(event["content"])
                stream.end_call(item_id, result, result == {"error": "The tool failed."})
            case _, "START" | "STARTED":
                stream.start_item(kind, item_id)
            case _, "END":
                stream.end_item(kind, item_id)
            case "STEP", "FINISHED":  # A step's name may be used again.
                stream.end_item(kind, item_id)
                stream.started_items.remove((kind, item_id))
            case "TEXT_MESSAGE", "CONTENT":
                stream.require_open_item(kind, item_id)
                stream.add_text(item_id, event["delta"])
            case "REASONING_MESSAGE", "CONTENT":
                stream.require_open_item(kind, item_id)
                stream.reasoning += event["delta"]
            case "REASONING_ENCRYPTED", "VALUE":
                assert ("TEXT_MESSAGE", event["entityId"]) in stream.started_items
    for call_id in pending_ids:
        stream.end_item("call", call_id)


def read_ai_sdk_stream(stream):
    first, *events, last = parse_data_events(stream.body)
    assert (first["type"], last["type"] in ("finish", "error")) == ("start", True)
    for event in events:
        match event["type"].split("-"):
            case [kind, "start"]:
                stream.start_item(kind, event["id"])
            case [kind, "end"]:
                stream.end_item(kind, event["id"])
            case ["text", "delta"]:
                stream.require_open_item("text", event["id"])
                stream.add_text(event["id"], event["delta"])
            case ["reasoning", "delta"]:
                stream.require_open_item("reasoning", event["id"])
                stream.reasoning += event["delta"]
            case ["tool", "input", "available"]:
                stream.start_call(event["toolCallId"], event["toolName"], event["input"])
            case ["tool", "output", status]:
                stream.end_call(event["toolCallId"], event.get("output"), status != "available")
            case ["tool", "approval", "request"]:
                stream.end_item("call", event["toolCallId"])
            case ["data", "tool"]:
                update_item = stream.start_item if event["data"]["is_running"] else stream.end_item
                update_item("step", event["data"]["id"])
            case ["data", "result"]:
                stream.error_code = event["data"].get("code")


STREAM_READERS = {
    "/": read_native_stream,
    "/v1/chat/completions": read_chat_stream,
    "/v1/responses": read_responses_stream,
    "/ag-ui": read_ag_ui_stream,
    "/ai-sdk": read_ai_sdk_stream,
}
STREAM_PATHS = list(STREAM_READERS)
EVENT_PATHS = [path for path in STREAM_PATHS if path != "/v1/chat/completions"]
"""The routes that can show tool calls and reasoning."""


def build_stream_body(path, text):
    return BODY_BUILDERS[path](Turn(text)) | {"streaming" if path == "/" else "stream": True}


def parse_stream(path, response):
    """Return the `ParsedStream` of a `response` of `path`, after asserting that no item is open."""
    stream = ParsedStream(response.text)
    if response.is_error:
        stream.error_code = response.json().get("error", response.json())["code"]
    else:
        STREAM_READERS[path](stream)
    assert not stream.open_items
    return stream


async def stream_turn(client, path, text="hi"):
    """Send a first turn to `path` as a stream, and return the `ParsedStream`."""
    return parse_stream(path, await client.post(path, json=build_stream_body(path, text)))
