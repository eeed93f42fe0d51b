"""The same turn as a request body for each route that runs the agent."""

import re
from dataclasses import dataclass, field

TOKEN_PATTERN = re.compile(r"v1\.[\w-]{60,}")


@dataclass
class Turn:
    text: str = "hi"
    user_id: str | None = None
    state: dict = field(default_factory=dict)
    file_uri: str | None = None
    token: str | None = None

    @property
    def caller_fields(self):
        return {"user_id": self.user_id, "state_delta": self.state}

    def build_parts(self, text_part, file_part):
        return [file_part, text_part] if self.file_uri else [text_part]


def build_native_body(turn):
    file = {"file_data": {"file_uri": turn.file_uri, "mime_type": "image/png"}}
    message = {"parts": turn.build_parts({"text": turn.text}, file)}
    return {"new_message": message, "conversation": turn.token or "new", **turn.caller_fields}


def build_chat_body(turn):
    file = {"type": "image_url", "image_url": {"url": turn.file_uri}}
    message = {
        "role": "user",
        "content": turn.build_parts({"type": "text", "text": turn.text}, file),
    }
    return {"messages": [message], "user": turn.user_id, "state_delta": turn.state}


def build_responses_body(turn):
    file = {"type": "input_image", "image_url": turn.file_uri}
    content = turn.build_parts({"type": "input_text", "text": turn.text}, file)
    return {
        "input": [{"role": "user", "content": content}],
        "previous_response_id": turn.token and f"resp_{turn.token}",
        "user": turn.user_id,
        "state_delta": turn.state,
    }


def build_a2a_body(turn):
    parts = turn.build_parts({"text": turn.text}, {"url": turn.file_uri, "mediaType": "image/png"})
    message = {"parts": parts, "contextId": turn.token}
    params = {"message": message, "metadata": turn.caller_fields}
    return {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}


def build_ag_ui_body(turn):
    source = {"type": "url", "value": turn.file_uri, "mimeType": "image/png"}
    content = turn.build_parts(
        {"type": "text", "text": turn.text}, {"type": "image", "source": source}
    )
    answer = {"id": "a", "role": "assistant", "content": "Hello", "encryptedValue": turn.token}
    return {
        "threadId": "thread",
        "runId": "run",
        "messages": [answer] * bool(turn.token) + [{"id": "u", "role": "user", "content": content}],
        "state": turn.state,
        "forwardedProps": {"user_id": turn.user_id},
    }


def build_ai_sdk_body(turn):
    file = {"type": "file", "url": turn.file_uri, "mediaType": "image/png"}
    message = {"role": "user", "parts": turn.build_parts({"type": "text", "text": turn.text}, file)}
    answer = {"role": "assistant", "parts": [], "metadata": {"conversation": turn.token}}
    return {"messages": [answer] * bool(turn.token) + [message], **turn.caller_fields}


def build_mcp_body(turn):
    params = {"name": "root", "arguments": {"message": turn.text}, "_meta": turn.caller_fields}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


BODY_BUILDERS = {
    "/": build_native_body,
    "/v1/chat/completions": build_chat_body,
    "/v1/responses": build_responses_body,
    "/a2a": build_a2a_body,
    "/a2a/conversation": build_a2a_body,
    "/ag-ui": build_ag_ui_body,
    "/ai-sdk": build_ai_sdk_body,
    "/mcp": build_mcp_body,
}
RUN_PATHS = list(BODY_BUILDERS)
FILE_PATHS = [path for path in RUN_PATHS if path != "/mcp"]
CONVERSATION_PATHS = ["/", "/v1/responses", "/a2a/conversation", "/ag-ui", "/ai-sdk"]


async def post_turn(client, path, text="hi", headers=None, **fields):
    """Post a `Turn` with `text` and `fields` to `path`."""
    return await client.post(path, json=BODY_BUILDERS[path](Turn(text, **fields)), headers=headers)


def find_last_token(response):
    return TOKEN_PATTERN.findall(response.text)[-1]
