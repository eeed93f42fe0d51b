"""Calling the hooks that an agent directory defines, such as `map_event` and `on_reply`."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from adk_function.errors import ProblemError
from adk_function.exception_info import log_exception


async def call_hook(
    name: str,
    hook: Callable[..., Any],
    *arguments: Any,
    rejections: Mapping[type[Exception], ProblemError] = frozendict(),
) -> Any:
    """Call `hook`, in a thread unless it is `async`.

    `rejections` maps each exception type with which the hook may reject its input to the error to
    raise. Any other exception becomes an `agent_failed` error that names the hook.
    """
    try:
        is_async = inspect.iscoroutinefunction(hook)
        result = hook(*arguments) if is_async else await run_in_thread(hook, *arguments)
        return await result if inspect.isawaitable(result) else result
    except (Exception, SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, ProblemError) or (task and task.cancelling()):
            raise
        rejection = next((r for kind, r in rejections.items() if isinstance(error, kind)), None)
        # Anyone can send a bad signature, so that is not an error of the function.
        if not (rejection and isinstance(error, PermissionError)):
            log_exception(error)
        detail = (
            f"The agent's {name} raised an exception. The log has its stack trace, under the "
            "request id."
        )
        raise rejection or ProblemError("agent_failed", detail) from None


async def run_in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a thread. A thread cannot be stopped, so wait for it even if cancelled."""
    future = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    with suppress(asyncio.CancelledError):
        await asyncio.shield(future)
    return await future
