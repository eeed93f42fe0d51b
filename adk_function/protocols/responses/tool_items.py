"""The output items for tool calls and approvals. Clients show MCP items, and never execute them."""

import json

from adk_function.models.approvals import PendingApproval
from adk_function.models.events import ToolCallResult, ToolCallStart
from adk_function.protocols.encoding import Json

SERVER_LABEL = "agent"


def build_call_item(call: ToolCallStart, *, is_approved: bool) -> Json:
    """Build the item for a tool call that has started."""
    return {
        "type": "mcp_call",
        "id": call.id.replace("call_", "mcp_"),
        "server_label": SERVER_LABEL,
        "name": call.name,
        "arguments": json.dumps(call.arguments or {}, ensure_ascii=False),
        "status": "in_progress",
        "approval_request_id": call.id if is_approved else None,
    }


def complete_call_item(item: Json, result: ToolCallResult) -> Json:
    """Return a copy of a call's `item` with its `result`."""
    if result.is_error:
        return item | {"status": "failed"}
    return item | {"status": "completed", "output": json.dumps(result.result, ensure_ascii=False)}


def build_approval_item(approval: PendingApproval) -> Json:
    """Build the item that asks for an approval."""
    return {
        "type": "mcp_approval_request",
        "id": approval.id,
        "server_label": SERVER_LABEL,
        "name": approval.tool,
        "arguments": json.dumps(approval.arguments, ensure_ascii=False),
    }
