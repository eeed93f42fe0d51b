"""Encoding the progress and the result of a `tools/call`."""

import os
from dataclasses import dataclass

from starlette.responses import Response

from adk_function.models.events import StreamEvent, TextStart, ToolCallResult, ToolCallStart
from adk_function.models.reply import Outcome
from adk_function.models.run import RunResult
from adk_function.protocols.encoding import Json, ResponseEncoder, build_json_response, encode_sse
from adk_function.protocols.mcp.tool import Tool
from adk_function.protocols.mcp.versions import BATCH_VERSION, META_PREFIX, STATELESS_VERSION
from adk_function.protocols.shared.json_rpc import RpcCall


@dataclass(eq=False)
class McpEncoder(ResponseEncoder):
    """Encodes the response to `call` in the protocol version `version`."""

    call: RpcCall
    version: str
    tool: Tool
    progress_token: str | float | None = None
    batch_responses: list[Json] | None = None
    """The responses to the other requests, if `call` is part of a batch."""
    progress_count: int = 0
    is_result_omitted: bool = False

    def omit_result(self) -> None:
        """Send no result, as MCP asks for a cancelled call.

        The Python client would raise an exception if the result arrived while it closes.
        """
        self.is_result_omitted = True

    def build_server_info(self) -> Json:
        """Build the server's name and version."""
        return {"name": self.tool.root.name, "version": os.getenv("K_REVISION", "1")}

    def build_message(self, result: Json) -> Json:
        """Build the JSON-RPC response that holds `result`."""
        if self.version == STATELESS_VERSION:
            meta = result.get("_meta", {}) | {f"{META_PREFIX}serverInfo": self.build_server_info()}
            result = result | {"resultType": "complete", "_meta": meta}
        return self.call.build_response(result=result)

    def build_tool_message(self, outcome: Outcome) -> Json:
        """Build the response to `tools/call`. A failure is a result too, so the model reads it."""
        supports_links = self.version != BATCH_VERSION
        return self.build_message(self.tool.build_result(outcome, supports_links=supports_links))

    def encode_response(self, result: RunResult) -> Response:
        """Encode the tool's result, with the rest of its batch."""
        others = self.batch_responses
        if self.is_result_omitted:
            return build_json_response(others) if others else Response(status_code=202)
        message = self.build_tool_message(result.outcome)
        return build_json_response(message if others is None else [*others, message])

    def encode_event(self, event: StreamEvent) -> str:
        """Encode a progress notification for each step. None has arguments, results or text."""
        match event:
            case ToolCallStart(name=name):
                message = f"Running {name}."
            case ToolCallResult(name=name):
                message = f"{name} has ended."
            case TextStart():
                message = "Writing."
            case _:
                return ""
        self.progress_count += 1
        params = {"progressToken": self.progress_token, "progress": self.progress_count}
        notification = {"jsonrpc": "2.0", "method": "notifications/progress"}
        return encode_sse({**notification, "params": {**params, "message": message}}, "message")

    def encode_stream_end(self, result: RunResult) -> str:
        """Encode the tool's result as the last event."""
        if self.is_result_omitted:
            return ""
        return encode_sse(self.build_tool_message(result.outcome), "message")

    def should_open_stream(self, outcome: Outcome) -> bool:
        """Return False: a result that no progress has preceded is sent as JSON."""
        return False
