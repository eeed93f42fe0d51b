"""The Model Context Protocol over HTTP, with no stored session. The agent is its one tool."""

from adk_function.protocols.mcp.adapter import McpAdapter

ADAPTER = McpAdapter
