"""Clients that keep a conversation as the real ones do, and can stop, regenerate and edit.

Each has `send_message`, `regenerate` and `truncate`. The first two return the reply's fields, with
`code` for an error. `stop_after=n` applies only the first n events of a stream.
"""

import base64
import json

from google.genai import types


def build_parts(text, photo):
    """Return the parts of a user message with `text` and an optional PNG `photo`."""
    files = [types.Part.from_bytes(data=photo, mime_type="image/png")] if photo else []
    return [*files, types.Part(text=text)]


def parse_data_lines(response):
    lines = (line for line in response.text.split("\n") if line.startswith("data: {"))
    return [json.loads(line.removeprefix("data: ")) for line in lines]


def encode_base64(data):
    return base64.b64encode(data).decode()


class NativeThread:
    def __init__(self, client):
        self.client, self.turns = client, []

    @property
    def tokens(self):
        return [token for _, token in self.turns if token]

    async def say(self, text, photo=None):
        return await self.send_message(text, photo and ("image/png", photo))

    async def send_message(self, text, file=None):
        files = (
            [{"inline_data": {"mime_type": file[0], "data": encode_base64(file[1])}}]
            if file
            else []
        )
        return await self.post_parts([*files, {"text": text}])

    async def regenerate(self):
        return await self.post_parts(self.turns.pop()[0])

    async def post_parts(self, parts):
        outcome = await self.client.say({"parts": parts}, conversation=["new", *self.tokens][-1])
        self.turns.append((parts, outcome.get("conversation")))
        return outcome

    def truncate(self, turn_count):
        del self.turns[turn_count:]


class AgUiThread:
    """Applies events as `@ag-ui/client` does. test_ag_ui.py has the real one."""

    def __init__(self, client):
        self.client, self.turns, self.state = client, [], {}

    @property
    def tokens(self):
        return [turn[-1].get("encryptedValue") for turn in self.turns]

    async def say(self, text, photo=None, **options):
        return await self.send_message(text, photo and ("image/png", photo), **options)

    async def send_message(self, text, file=None, **options):
        content = [{"type": "text", "text": text}]
        if file:
            source = {"type": "data", "value": encode_base64(file[1]), "mimeType": file[0]}
            content.insert(0, {"type": "image", "source": source})
        self.turns.append([{"id": "user", "role": "user", "content": content}])
        return await self.run_agent(**options)

    async def regenerate(self):
        del self.turns[-1][1:]
        return await self.run_agent()

    async def run_agent(self, *, system=None, stop_after=None, **fields):
        messages = [{"id": "system", "role": "system", "content": system}] * bool(system)
        messages += [message for turn in self.turns for message in turn]
        body = {"threadId": "t", "runId": "r", "messages": messages, "state": self.state, **fields}
        response = await self.client.post("/ag-ui", json=body)
        if response.is_error:
            return response.json()
        messages_by_id, self.events = {m["id"]: m for m in messages}, parse_data_lines(response)
        for event in self.events[:stop_after]:
            match event:
                case {"type": "TEXT_MESSAGE_START", "messageId": name}:
                    messages_by_id[name] = {"id": name, "role": "assistant", "content": ""}
                    self.turns[-1].append(messages_by_id[name])
                case {"type": "TEXT_MESSAGE_CONTENT", "messageId": name}:
                    messages_by_id[name]["content"] += event["delta"]
                case {"type": "REASONING_ENCRYPTED_VALUE", "entityId": name}:
                    messages_by_id[name]["encryptedValue"] = event["encryptedValue"]
                case {"type": "STATE_SNAPSHOT"}:
                    self.state = event["snapshot"]
        last = self.events[-1]
        return {**last.get("result", last.get("rawEvent")), "conversation": self.tokens[-1]}

    def truncate(self, turn_count):
        del self.turns[turn_count:]


class ResponsesThread:
    """The documented loop, which adds each response's output items to the next input."""

    def __init__(self, client, *, stream=True):
        self.client, self.stream, self.turns = client, stream, []

    async def send_message(self, text, file=None, **options):
        content = [{"type": "input_text", "text": text}]
        if file:
            url = f"data:{file[0]};base64,{encode_base64(file[1])}"
            content.insert(0, {"type": "input_image", "image_url": url})
        self.turns.append([{"role": "user", "content": content}])
        return await self.create_response(**options)

    async def regenerate(self):
        del self.turns[-1][1:]
        return await self.create_response()

    async def create_response(self, *, stop_after=None):
        body = {"input": [item for turn in self.turns for item in turn], "stream": self.stream}
        response = await self.client.post("/v1/responses", json=body)
        if events := parse_data_lines(response):
            done = [e for e in events[:stop_after] if e["type"] == "response.output_item.done"]
            self.turns[-1] += [e["item"] for e in sorted(done, key=lambda e: e["output_index"])]
            last = events[-1]["response"]
            result = events[-2]["error"] if last["error"] else last
        else:
            result = response.json()["error"] or response.json()
            self.turns[-1] += result["output"]
        parts = (part for item in result["output"] for part in item.get("content", ()))
        return result | {"text": "".join(part["text"] for part in parts)}

    def truncate(self, turn_count):
        del self.turns[turn_count:]
