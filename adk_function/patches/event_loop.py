"""Isolate the other requests in the process from one request's `sys.exit` or blocked threads."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import Any

DEFAULT_EXECUTOR_THREADS = 256
"""asyncio's default is five on one CPU, so a few `to_thread` calls could block all DNS lookups."""


class TaskFactory:
    """Creates a loop's tasks. In the tasks of a request, `sys.exit` raises `RuntimeError`."""

    def __init__(self, previous_factory: Any, in_request: Callable[[], object]) -> None:
        self.previous_factory = previous_factory
        self.in_request = in_request

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        """Create a task for `coroutine`."""
        wrapped = intercept_exit(coroutine) if self.in_request() else coroutine
        if self.previous_factory:
            task = self.previous_factory(loop, wrapped, **options)
        else:
            task = asyncio.Task(wrapped, loop=loop, **options)
        if wrapped is not coroutine:  # The wrapper may be cancelled before it starts `coroutine`.
            task.add_done_callback(lambda _: coroutine.close(), context=Context())
        return task


def patch_event_loop(in_request: Callable[[], object]) -> None:
    """Install `TaskFactory` and a larger default executor on the running loop, once.

    `in_request` returns a truthy value when it is called during a request.
    """
    loop = asyncio.get_running_loop()
    if not isinstance(previous_factory := loop.get_task_factory(), TaskFactory):
        loop.set_task_factory(TaskFactory(previous_factory, in_request))
        loop.set_default_executor(ThreadPoolExecutor(DEFAULT_EXECUTOR_THREADS))


async def intercept_exit[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine`, converting `SystemExit` and `KeyboardInterrupt` to `RuntimeError`.

    asyncio would stop the event loop for either exception.
    """
    try:
        return await coroutine
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError("The agent's code tried to end the process.") from error
