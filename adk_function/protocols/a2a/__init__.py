"""The Agent2Agent protocol, versions 1.0 and 0.3, over JSON-RPC."""

from adk_function.protocols.a2a.adapter import A2AAdapter

ADAPTER = A2AAdapter
