"""Clients that send the same workload through each route and option of the function."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tests.adk_function.support.issuer import FakeIssuer

from .targets import JSON_HEADERS, Environment, PreparedRequest, Target
from .workloads import Workload

type Json = dict[str, Any]

ROLES = {"user": "user", "model": "assistant"}


def build_messages(
    workload: Workload, text_type: str, build_image: Callable[[str], Json]
) -> list[Json]:
    """Build the history and the new message, with one protocol's part types."""
    parts = [*map(build_image, workload.images), {"type": text_type, "text": workload.text}]
    return [
        *({**turn, "role": ROLES[turn["role"]]} for turn in workload.history),
        {"role": "user", "content": parts if workload.images else workload.text},
    ]


def build_data_url(data: str) -> str:
    """Build the URL of the base64 image `data`."""
    return f"data:image/png;base64,{data}"


def build_caller_fields(workload: Workload) -> Json:
    """Build the user id and the state, under this function's field names."""
    return {"user_id": workload.marker, "state_delta": {"marker": workload.marker}}


def build_openai_fields(workload: Workload) -> Json:
    """Build the fields that Chat Completions and Responses share."""
    state = {"marker": workload.marker}
    return {"user": workload.marker, "state_delta": state, "stream": workload.streaming}


def build_rpc_request(method: str, **params: object) -> Json:
    """Build a JSON-RPC request."""
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


class KeyedTarget(Target):
    """Sends a new idempotency key with each request."""

    async def prepare_request(self, workload: Workload) -> PreparedRequest:
        request = await super().prepare_request(workload)
        return request._replace(headers={"idempotency-key": workload.marker})


class AuthenticatedTarget(Target):
    """Sends a new JWT of about `token_length` with each request, so no signature is cached."""

    def __init__(self, environment: Environment, issuer: FakeIssuer, token_length: int) -> None:
        super().__init__(environment, AGENT_CLIENT_STATE_KEYS="marker,seen", **issuer.env)
        self.issuer = issuer
        self.padding = "a" * ((token_length - len(self.issuer.create_token(""))) * 3 // 4)

    async def prepare_request(self, workload: Workload) -> PreparedRequest:
        request = await super().prepare_request(workload)
        return request._replace(headers=self.issuer.create_headers(workload.marker, p=self.padding))


class NativeTarget(Target):
    """`POST /`, always in a conversation."""

    always_starts_conversation = True


class ApprovalTarget(NativeTarget):
    """Pauses a run at a tool that needs approval. The measured request approves the call."""

    async def prepare_request(self, workload: Workload) -> PreparedRequest:
        first = await super().prepare_request(replace(workload, tool="refund_order"))
        async with self.http.post("/", data=first.body, headers=dict(JSON_HEADERS)) as response:
            reply = await response.json()
        [pending] = reply["pending_approvals"]
        body = {
            "conversation": reply["conversation"],
            "approvals": [{"id": pending["id"], "approved": True}],
            "user_id": workload.marker,
        }
        return first._replace(body=json.dumps(body).encode())


class ChatTarget(Target):
    """Chat Completions."""

    path = "/v1/chat/completions"

    def build_body(self, workload: Workload, conversation: Any) -> Json:
        def build_image(data: str) -> Json:
            return {"type": "image_url", "image_url": {"url": build_data_url(data)}}

        messages = build_messages(workload, "text", build_image)
        return {"messages": messages, **build_openai_fields(workload)}


class MessageListTarget(NativeTarget):
    """A client whose conversation is a list of all messages, with their files and tokens."""

    async def start_conversation(self) -> Any:
        return []


class ResponsesTarget(MessageListTarget):
    """Responses, as OpenAI's SDKs call it."""

    path = "/v1/responses"

    def build_body(self, workload: Workload, conversation: Any) -> Json:
        def build_image(data: str) -> Json:
            return {"type": "input_image", "image_url": build_data_url(data)}

        items = [*conversation, *build_messages(workload, "input_text", build_image)]
        return {"input": items, **build_openai_fields(workload)}

    async def send_turn(self, workload: Workload, conversation: Any) -> Any:
        await super().send_turn(workload, conversation)
        items = self.build_body(workload, conversation)["input"]
        return items + json.loads(self.last_response)["output"]


class AgUiTarget(MessageListTarget):
    """AG-UI, as `@ag-ui/client` calls it."""

    path = "/ag-ui"

    def build_answer(self, token: str, text: str) -> Json:
        return {"role": "assistant", "content": text, "encryptedValue": token}

    def build_body(self, workload: Workload, conversation: Any) -> Json:
        def build_image(data: str) -> Json:
            source = {"type": "data", "value": data, "mimeType": "image/png"}
            return {"type": "image", "source": source}

        messages = [*conversation, *build_messages(workload, "text", build_image)]
        return {
            "threadId": "thread",
            "runId": "run",
            "messages": [{"id": str(index), **message} for index, message in enumerate(messages)],
            "forwardedProps": build_caller_fields(workload),
        }

    async def send_turn(self, workload: Workload, conversation: Any) -> Any:
        token = await super().send_turn(workload, conversation)
        messages = self.build_body(workload, conversation)["messages"]
        return [*messages, self.build_answer(token, workload.full_answer)]


class AiSdkTarget(AgUiTarget):
    """The AI SDK's UI message stream, as `useChat` calls it."""

    path = "/ai-sdk"

    def build_answer(self, token: str, text: str) -> Json:
        parts = [{"type": "text", "text": text}]
        return {"role": "assistant", "parts": parts, "metadata": {"conversation": token}}

    def build_body(self, workload: Workload, conversation: Any) -> Json:
        def build_image(data: str) -> Json:
            return {"type": "file", "mediaType": "image/png", "url": build_data_url(data)}

        messages = [*conversation]
        for message in build_messages(workload, "text", build_image):
            content = message["content"]
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            messages.append({"id": str(len(messages)), "role": message["role"], "parts": parts})
        return {"id": "chat", "messages": messages, **build_caller_fields(workload)}


class A2aTarget(NativeTarget):
    """A2A, with the token as the context id."""

    path = "/a2a/conversation"

    def build_body(self, workload: Workload, conversation: Any) -> Json:
        images = [{"raw": data, "mediaType": "image/png"} for data in workload.images]
        parts = [*images, {"text": workload.text}]
        message = {"messageId": "1", "role": "ROLE_USER", "parts": parts, "contextId": conversation}
        metadata = build_caller_fields(workload)
        return build_rpc_request("SendMessage", message=message, metadata=metadata)


class McpTarget(Target):
    """MCP's `tools/call`."""

    path = "/mcp"
    tool_name = ""

    async def prepare_request(self, workload: Workload) -> PreparedRequest:
        if not self.tool_name:
            async with self.http.post(self.path, json=build_rpc_request("tools/list")) as response:
                self.tool_name = (await response.json())["result"]["tools"][0]["name"]
        return await super().prepare_request(workload)

    def build_body(self, workload: Workload, conversation: Any) -> Json:
        arguments, meta = {"message": workload.text}, build_caller_fields(workload)
        return build_rpc_request("tools/call", name=self.tool_name, arguments=arguments, _meta=meta)
