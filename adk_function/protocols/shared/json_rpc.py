"""JSON-RPC 2.0, which A2A and MCP both use."""

from typing import Any, Literal

from pydantic import Field

from adk_function.models.validation import LenientPayload
from adk_function.protocols.encoding import Json

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603


class RpcCall(LenientPayload):
    """A JSON-RPC call."""

    jsonrpc: Literal["2.0"]
    id: str | int | float | None = None
    method: str
    params: dict[str, Any] = Field(default_factory=dict, description="As the protocol defines.")

    def build_response(self, **fields: Json) -> Json:
        """Build the response to this call. `fields` holds its `result` or its `error`."""
        return {"jsonrpc": "2.0", "id": self.id, **fields}


UNPARSED_CALL = RpcCall.model_construct(jsonrpc="2.0", method="")
"""A placeholder for a call that could not be parsed."""


class RpcError(Exception):
    """A JSON-RPC error, and the HTTP status of a response that holds only this error."""

    def __init__(
        self, code: int, message: str, status: int = 200, data: Json | None = None
    ) -> None:
        super().__init__(code, message)
        self.status = status
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})

    def build_response(self, call: RpcCall) -> Json:
        """Build the error response to `call`."""
        return call.build_response(error=self.error)
