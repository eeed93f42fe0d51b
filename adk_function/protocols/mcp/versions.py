"""MCP's protocol versions, and how a request selects one."""

import base64

from starlette.datastructures import Headers

from adk_function.protocols.shared.json_rpc import INVALID_PARAMS, RpcCall, RpcError

STATELESS_VERSION = "2026-07-28"
"""It has no handshake: each request carries its version, in a header and in `_meta`."""
BATCH_VERSION = "2025-03-26"
"""It has JSON-RPC batches, but no version header and no `resource_link` blocks."""
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", BATCH_VERSION)
"""The versions that `initialize` negotiates, newest first."""
VERSIONS = (STATELESS_VERSION, *HANDSHAKE_VERSIONS)

VERSION_HEADER, SESSION_HEADER = "mcp-protocol-version", "mcp-session-id"
META_PREFIX = "io.modelcontextprotocol/"
VERSION_KEY, CAPABILITIES_KEY = f"{META_PREFIX}protocolVersion", f"{META_PREFIX}clientCapabilities"
HEADER_MISMATCH, UNSUPPORTED_VERSION = -32020, -32022


def resolve_version(call: RpcCall, headers: Headers) -> str:
    """Return the protocol version of the request `call`.

    Raises `RpcError` if the version is unsupported, or if `headers` contradict `call`.
    """
    meta = call.params.get("_meta")
    meta = meta if isinstance(meta, dict) else {}
    # A client that has a session but sends no version header predates that header.
    default = BATCH_VERSION if SESSION_HEADER in headers else HANDSHAKE_VERSIONS[0]
    version = headers.get(VERSION_HEADER, default)
    if VERSION_KEY in meta:
        validate_routing_headers(call, meta[VERSION_KEY], headers)
    elif call.method == "initialize":
        requested = call.params.get("protocolVersion")
        return requested if requested in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[0]
    if version not in VERSIONS:
        message = f"The supported protocol versions are {', '.join(VERSIONS)}."
        data = {"supported": VERSIONS, "requested": version}
        raise RpcError(UNSUPPORTED_VERSION, message, status=400, data=data)
    has_envelope = VERSION_KEY in meta and isinstance(meta.get(CAPABILITIES_KEY), dict)
    if version == STATELESS_VERSION and not has_envelope:
        message = f"params._meta must have {VERSION_KEY} and {CAPABILITIES_KEY}."
        raise RpcError(INVALID_PARAMS, message, status=400)
    return version


def validate_routing_headers(call: RpcCall, version: object, headers: Headers) -> None:
    """Raise `RpcError` unless each header that a proxy may route by occurs once and fits `call`."""
    expected_values = {VERSION_HEADER: version, "mcp-method": call.method}
    if call.method == "tools/call":
        expected_values["mcp-name"] = call.params.get("name")
    for name, expected in expected_values.items():
        if [value.strip() for value in headers.getlist(name)] not in (
            [expected],
            [encode_header_value(str(expected))],
        ):
            message = f"Send one {name} header, with the value that the body has."
            raise RpcError(HEADER_MISMATCH, message, status=400)


def encode_header_value(value: str) -> str:
    """Encode `value` as clients do when it is not printable ASCII."""
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="
