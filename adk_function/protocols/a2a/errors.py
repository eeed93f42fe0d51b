"""A2A's JSON-RPC errors: those in the specification, and the conversion from `Failure`."""

import json

from adk_function.models.reply import Failure
from adk_function.protocols.encoding import Json
from adk_function.protocols.shared.json_rpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
)
from adk_function.runtime.diagnosis import UNSUPPORTED_FILE_TYPE_DETAIL

RPC_CODES = {
    "TASK_NOT_FOUND": -32001,
    "PUSH_NOTIFICATION_NOT_SUPPORTED": -32003,
    "UNSUPPORTED_OPERATION": -32004,
    "CONTENT_TYPE_NOT_SUPPORTED": -32005,
    "VERSION_NOT_SUPPORTED": -32009,
    "INVALID_REQUEST": INVALID_REQUEST,
    "METHOD_NOT_FOUND": METHOD_NOT_FOUND,
}
"""The JSON-RPC error code for each A2A reason."""

A2A_REASONS = {
    "unsupported_media_type": "CONTENT_TYPE_NOT_SUPPORTED",
    "continuation_not_supported": "UNSUPPORTED_OPERATION",
    "agent_paused": "UNSUPPORTED_OPERATION",
}
"""The A2A reason for each failure code that has an equivalent."""
METADATA_FIELDS = {"code", "request_id", "retryable", "retry_after", "usage"}


def build_rpc_error(rpc_code: int, message: str, **info: object) -> Json:
    """Build a JSON-RPC error whose data is a `google.rpc.ErrorInfo` with the fields in `info`."""
    data = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", **info}]
    return {"code": rpc_code, "message": message, "data": data}


def build_a2a_error(reason: str, message: str, **info: object) -> Json:
    """Build the error that the A2A specification defines for `reason`."""
    return build_rpc_error(
        RPC_CODES[reason], message, reason=reason, domain="a2a-protocol.org", **info
    )


def to_rpc_error(failure: Failure) -> Json:
    """Convert `failure` to its A2A error, or to a generic one whose reason is its code."""
    message = f"{failure.code}: {failure.detail}"
    metadata = {  # An ErrorInfo holds only strings.
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in failure.model_dump(mode="json", include=METADATA_FIELDS).items()
    }
    code = (
        "unsupported_media_type"
        if failure.detail.endswith(UNSUPPORTED_FILE_TYPE_DETAIL)
        else failure.code
    )
    if code in A2A_REASONS:
        return build_a2a_error(A2A_REASONS[code], message, metadata=metadata)
    rpc_code = INVALID_PARAMS if failure.status in {413, 422} else INTERNAL_ERROR
    rpc_code = PARSE_ERROR if code == "invalid_json" else rpc_code
    return build_rpc_error(
        rpc_code, message, reason=code.upper(), domain="adk-function", metadata=metadata
    )


INVALID_CALL_ERROR = build_a2a_error("INVALID_REQUEST", "Send one JSON-RPC 2.0 call.")
METHOD_NOT_FOUND_ERROR = build_a2a_error("METHOD_NOT_FOUND", "There is no such method.")
TASK_NOT_FOUND_ERROR = build_a2a_error(
    "TASK_NOT_FOUND", "This agent stores no tasks: each reply is a Message."
)
PUSH_UNSUPPORTED_ERROR = build_a2a_error(
    "PUSH_NOTIFICATION_NOT_SUPPORTED", "This agent sends no push notifications."
)
EXTENDED_CARD_UNSUPPORTED_ERROR = build_a2a_error(
    "UNSUPPORTED_OPERATION", "This agent has no extended card."
)
VERSION_UNSUPPORTED_ERROR = build_a2a_error(
    "VERSION_NOT_SUPPORTED", "This agent supports A2A 1.0 and 0.3."
)
