"""Making a toolset, such as an MCP server's, safe for concurrent requests."""

import asyncio
from weakref import WeakKeyDictionary

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset

from adk_function.context import RequestContext, get_current_context, get_invocation_hooks
from adk_function.decorators import safe_to_repeat
from adk_function.errors import TRY_AGAIN, ProblemError
from adk_function.exception_info import log_exception
from adk_function.inspection.side_effects import is_safe_to_repeat


def patch_toolset(toolset: BaseToolset) -> None:
    """Route the toolset's `get_tools_with_prefix` and `close` through a `SharedToolset`."""
    shared = getattr(vars(toolset).get("close"), "__self__", None)
    if not (isinstance(shared, SharedToolset) and shared.toolset is toolset):
        is_mcp = any(kind.__name__ == "McpToolset" for kind in type(toolset).__mro__)
        shared = SharedMcpToolset(toolset) if is_mcp else SharedToolset(toolset)
        vars(toolset).update(get_tools_with_prefix=shared.get_tools, close=shared.close)


class SharedToolset:
    """Applies a toolset's `safe_to_repeat` to its tools, and fails an event if it is down."""

    def __init__(self, toolset: BaseToolset) -> None:
        self.toolset = toolset

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        """List the tools. On an error ADK continues without them, but an event can be retried."""
        try:
            tools = await self.list_tools(readonly_context)
        except Exception as error:
            context, hooks = get_current_context(), get_invocation_hooks()
            if context and hooks and hooks.request.delivery:
                log_exception(error)
                detail = f"The toolset {type(self.toolset).__name__} is down. {TRY_AGAIN}"
                await context.cancel_scope.abort_run(ProblemError("agent_failed", detail))
            raise
        return (
            [safe_to_repeat(tool) for tool in tools] if is_safe_to_repeat(self.toolset) else tools
        )

    async def list_tools(self, context: ReadonlyContext | None) -> list[BaseTool]:
        """Call the toolset's own method."""
        return await type(self.toolset).get_tools_with_prefix(self.toolset, context)

    async def close(self) -> None:
        """Call the toolset's own method."""
        await type(self.toolset).close(self.toolset)


class SharedMcpToolset(SharedToolset):
    """Keeps one request from breaking the MCP session that others use."""

    def __init__(self, toolset: BaseToolset) -> None:
        super().__init__(toolset)
        self.reconnect_count = 0
        self.open_invocations: WeakKeyDictionary[RequestContext, set[str]] = WeakKeyDictionary()
        """The invocations of each request that have listed the tools, and not yet closed them."""

    def __reduce__(self) -> tuple[type, tuple[BaseToolset]]:
        return type(self), (self.toolset,)  # A copy has no open invocations.

    async def list_tools(self, context: ReadonlyContext | None) -> list[BaseTool]:
        """List the tools. Cancelling that would leak a server process, so it is shielded."""
        if context and (request_context := get_current_context()):
            self.open_invocations.setdefault(request_context, set()).add(context.invocation_id)
        return await asyncio.shield(self.list_tools_with_reconnect(context))

    async def list_tools_with_reconnect(self, context: ReadonlyContext | None) -> list[BaseTool]:
        """List the tools, on a new session if the last one is gone.

        ADK keeps a session that the server no longer knows, so such a session is closed here. ADK
        replaces a session whose server has exited, but its one retry can precede that.
        """
        reconnect_count = self.reconnect_count
        try:
            return await super().list_tools(context)
        except ConnectionError as error:
            cause = type(error.__cause__).__name__
            if reconnect_count == self.reconnect_count:  # Or another request has just reconnected.
                if cause == "SessionNotFoundError":
                    self.reconnect_count += 1
                    await super().close()
                elif cause != "ConnectionClosedError":
                    raise
        return await super().list_tools(context)

    async def close(self) -> None:
        """Close the sessions unless they are in use. An AgentTool does this after each call."""
        if (context := get_current_context()) and self.open_invocations.get(context):
            self.open_invocations[context].pop()
        if not any(
            ids and not owner.cancel_scope.is_cancelled
            for owner, ids in self.open_invocations.items()
        ):
            await super().close()
