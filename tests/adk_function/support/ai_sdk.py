"""A client for `POST /ai-sdk` that builds requests and applies chunks as `useChat` does.

protocols/test_ai_sdk_client.py has the real client.
"""

import base64
import json


def parse_chunks(response):
    """Return the chunks of a UI message stream, without comments and `[DONE]`."""
    lines = response.text.split("\n")
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]


def build_user_message(text, file=None):
    """Build a UI message from `text` and an optional `file`, which is (mime_type, bytes)."""
    parts = [{"type": "text", "text": text}]
    if file:
        url = f"data:{file[0]};base64,{base64.b64encode(file[1]).decode()}"
        parts.insert(0, {"type": "file", "mediaType": file[0], "url": url})
    return {"role": "user", "parts": parts}


def merge_objects(base, overrides):
    """Merge objects recursively. Any other value in `overrides` replaces the one in `base`."""
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: merge_objects(base.get(key), value) for key, value in overrides.items()}


def apply_chunk(message, chunk):
    """Apply one chunk to the assistant's `message`."""
    parts, fields = message["parts"], {key: chunk[key] for key in chunk.keys() - {"type"}}

    def find_part(key, value):
        return next((part for part in parts if part.get(key) == value), None)

    match chunk["type"].split("-"):
        case ["message", "metadata"]:
            message["metadata"] = merge_objects(message.get("metadata"), chunk["messageMetadata"])
        case ["text" | "reasoning" as part_type, "start"]:
            parts.append({"type": part_type, "id": chunk["id"], "text": "", "state": "streaming"})
        case ["text" | "reasoning", "delta"]:
            find_part("id", chunk["id"])["text"] += chunk["delta"]
        case ["text" | "reasoning", "end"]:
            find_part("id", chunk["id"])["state"] = "done"
        case ["tool", "input", "available"]:
            part_type = f"tool-{fields.pop('toolName')}"
            parts.append({"type": part_type, "state": "input-available", **fields})
        case ["tool", "approval", "request"]:
            changes = {"state": "approval-requested", "approval": {"id": chunk["approvalId"]}}
            find_part("toolCallId", chunk["toolCallId"]).update(changes)
        case ["tool", "output", status]:
            find_part("toolCallId", chunk["toolCallId"]).update(fields, state=f"output-{status}")
        case ["data", "state"] if part := find_part("id", chunk["id"]):
            part.update(chunk)
        case ["file"] | ["source", "url"] | ["data", "state"]:
            parts.append(chunk)
        case _:
            assert chunk.get("transient") or chunk["type"] in {"start", "finish", "error"}, chunk


class AiSdkThread:
    """One chat. `body` and `headers` are added to each request.

    The asynchronous methods return the fields of the reply, which has `text`, or of the problem,
    which has `code`. If `stop_after` cuts the stream before its result, they return the text so
    far, with `is_stopped`.
    """

    def __init__(self, client, *, headers=None, **body):
        self.client, self.headers, self.body = client, headers, body
        self.messages = []
        self.chunks = []
        """The chunks of the last response that were applied."""

    async def send_message(self, text, file=None, *, stop_after=None):
        """Send a message. With `stop_after`, apply only that many chunks of the response."""
        self.messages.append(build_user_message(text, file))
        return await self.request_answer("submit-message", stop_after)

    async def regenerate(self):
        """Discard the last message if it is an answer, and request another."""
        if self.messages[-1]["role"] == "assistant":
            self.messages.pop()
        return await self.request_answer("regenerate-message")

    async def send_decisions(self, *decisions, stop_after=None):
        """Approve or deny each pending call of the last answer, in order."""
        parts = self.messages[-1]["parts"]
        pending_parts = [part for part in parts if part.get("state") == "approval-requested"]
        for part, is_approved in zip(pending_parts, decisions, strict=True):
            part["state"], part["approval"]["approved"] = "approval-responded", is_approved
        return await self.request_answer("submit-message", stop_after)

    def truncate(self, turn_count):
        """Keep the first `turn_count` user messages with their answers."""
        indexes = [index for index, each in enumerate(self.messages) if each["role"] == "user"]
        if turn_count < len(indexes):
            del self.messages[indexes[turn_count] :]

    async def request_answer(self, trigger, stop_after=None):
        body = {"id": "chat", "messages": self.messages, "trigger": trigger, **self.body}
        response = await self.client.post("/ai-sdk", json=body, headers=self.headers)
        if response.is_error:
            self.chunks = []
            return response.json()
        self.chunks = parse_chunks(response)[:stop_after]
        is_continuation = self.messages[-1]["role"] == "assistant"
        answer = self.messages[-1] if is_continuation else {"role": "assistant", "parts": []}
        for chunk in self.chunks:
            apply_chunk(answer, chunk)
        if not is_continuation and (answer["parts"] or "metadata" in answer):
            self.messages.append(answer)
        for chunk in self.chunks:
            if chunk["type"] == "data-result":
                return chunk["data"]
        text = "".join(chunk["delta"] for chunk in self.chunks if chunk["type"] == "text-delta")
        dropped = answer.get("metadata", {}).get("conversation_dropped")
        return {"text": text, "is_stopped": True} | (
            {"conversation_dropped": dropped} if dropped else {}
        )
