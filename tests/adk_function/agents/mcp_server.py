"""An MCP server: over HTTP when given a port, over stdio otherwise."""

import asyncio
import os
import sys

from mcp.server import MCPServer

server = MCPServer("echo")


@server.tool()
async def echo(text: str, seconds: float = 0) -> str:
    await asyncio.sleep(seconds)
    return f"{text} from {os.getpid()}"


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
