"""A request's deadline, and cancelling its work."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from adk_function.errors import ProblemError, build_agent_error

CANCEL_GRACE_SECONDS = 1
"""How long a cancelled task may take to finish its cleanup."""
STORE_TIMEOUT_SECONDS = 10
"""The timeout of one call to the idempotency store or the queue."""
IO_TIMER_INTERVAL_SECONDS = 0.1
"""The most that one blocked iteration of the event loop counts towards an I/O timeout."""


class CancelScope:
    """Cancels work when its deadline passes, or when `cancel` is called."""

    def __init__(self, timeout_seconds: float) -> None:
        self.loop = asyncio.get_running_loop()
        self.timeout_seconds = timeout_seconds
        self.start_time = self.loop.time()
        self.deadline = self.start_time + timeout_seconds
        self.cancellation: asyncio.Future[ProblemError] = self.loop.create_future()
        """Resolves to the error that the scope was cancelled with."""

    @property
    def elapsed_seconds(self) -> float:
        """The time since the scope was created."""
        return self.loop.time() - self.start_time

    @property
    def remaining_seconds(self) -> float:
        """The time until the deadline. It is negative afterwards."""
        return self.deadline - self.loop.time()

    @property
    def is_cancelled(self) -> bool:
        """Whether `cancel` or `expire` has been called."""
        return self.cancellation.done()

    def cancel(self, error: ProblemError) -> None:
        """Make `run_until_cancelled` raise `error`. Only the first call has an effect."""
        if not self.is_cancelled:
            self.cancellation.set_result(error)

    def expire(self) -> None:
        """Make the deadline pass now, and cancel with `deadline_exceeded`."""
        self.deadline = min(self.deadline, self.loop.time())
        self.cancel(self.build_deadline_error())

    def close(self) -> None:
        """Cancel any work that outlives the request, and release the first error's traceback."""
        self.cancellation = self.loop.create_future()
        self.cancel(build_disconnect_error())

    async def run_until_cancelled[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` in its own task. Raises `ProblemError` if the scope is cancelled first."""
        task = asyncio.create_task(work)
        futures: list[asyncio.Future[Any]] = [task, self.cancellation]
        try:
            await asyncio.wait(
                futures, timeout=self.remaining_seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            was_running = task.cancel()
        if was_running:
            self.cancel(self.build_deadline_error())
            await asyncio.wait([task], timeout=CANCEL_GRACE_SECONDS)
        if self.is_cancelled:
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
            raise self.cancellation.result()
        if task.cancelled():
            raise build_agent_error()
        return task.result()

    async def abort_run(self, error: ProblemError) -> NoReturn:
        """Cancel the scope from inside its task, and wait for the cancellation to arrive.

        Raising `error` would not stop the run: ADK retries an ordinary exception, passes it to
        error callbacks, or shows it to the model as a tool result.
        """
        self.cancel(error)
        await asyncio.sleep(CANCEL_GRACE_SECONDS)
        raise asyncio.CancelledError

    async def abort_if_cancelled(self) -> None:
        """Abort the run if the scope is cancelled or its deadline has passed."""
        if self.remaining_seconds <= 0:
            self.expire()
        if self.is_cancelled:
            await self.abort_run(self.cancellation.result())

    @asynccontextmanager
    async def enforce_deadline(self) -> AsyncIterator[None]:
        """Raise `deadline_exceeded` if the block is still waiting at the deadline."""
        try:
            async with asyncio.timeout_at(self.deadline):
                yield
        except TimeoutError:
            raise self.build_deadline_error() from None

    def get_store_timeout(self, grace_seconds: float = 0) -> float:
        """Return the timeout of a store call that must end `grace_seconds` after the deadline."""
        return min(STORE_TIMEOUT_SECONDS, self.remaining_seconds + grace_seconds)

    def build_deadline_error(self) -> ProblemError:
        """Build the `deadline_exceeded` error."""
        return ProblemError(
            "deadline_exceeded",
            f"The request took over {self.timeout_seconds:g} seconds. "
            "Ask for less, or raise AGENT_DEADLINE_SECONDS.",
        )


def build_disconnect_error() -> ProblemError:
    """Build the error for a run whose caller has disconnected."""
    return ProblemError("outcome_unknown", "The caller disconnected, which cancelled the run.")


@asynccontextmanager
async def enforce_io_timeout(timeout_seconds: float) -> AsyncIterator[None]:
    """Raise `TimeoutError` after `timeout_seconds`, not counting time in which the loop is blocked.

    A call cannot read its response while a synchronous tool blocks the event loop. With
    `asyncio.timeout`, that delay would be reported as a failure of the service.
    """
    loop = asyncio.get_running_loop()
    timer: asyncio.Handle

    def count_down(remaining_seconds: float) -> None:
        nonlocal timer
        if remaining_seconds > 0:
            delay = min(remaining_seconds, IO_TIMER_INTERVAL_SECONDS)
            timer = loop.call_later(delay, count_down, remaining_seconds - delay)
        else:
            timeout.reschedule(loop.time())

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_soon(count_down, timeout_seconds)
        try:
            yield
        finally:
            timer.cancel()
