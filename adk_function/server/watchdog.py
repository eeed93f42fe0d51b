"""Detecting code that blocks the event loop, and with it every request of the instance."""

import asyncio
import faulthandler
import inspect
import logging
import sys
import threading
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from adk_function.settings import is_deployed
from adk_function.telemetry.redaction import LIBRARY_FILE

logger = logging.getLogger("adk_function")

SAMPLE_INTERVAL_SECONDS = 0.1
BLOCKING_SAMPLE_COUNT = 10
WINDOW_SECONDS = 10
"""A function is reported once it is in `BLOCKING_SAMPLE_COUNT` samples within this time."""
GRACE_SECONDS = 30
"""How much longer than the deadline the loop of a deployed function may stay blocked."""
STDERR_DESCRIPTOR = 2


class Watchdog:
    """Logs each function that blocks the loop, once. When deployed, exits if the loop hangs.

    It runs only while a request is in flight, because an idle instance gets no CPU.
    """

    def __init__(self, deadline_seconds: float) -> None:
        self.exit_timeout_seconds = deadline_seconds + GRACE_SECONDS if is_deployed() else None
        self.request_count = 0
        self.sampler: threading.Thread | None = None
        self.heartbeat: asyncio.TimerHandle | None = None
        self.sample_times: defaultdict[str, deque[float]] = defaultdict(
            lambda: deque(maxlen=BLOCKING_SAMPLE_COUNT)
        )
        self.reported_names: set[str] = set()

    @contextmanager
    def watch_request(self) -> Iterator[None]:
        """Watch the loop for as long as this request, or another, is in flight."""
        self.request_count += 1
        if self.request_count == 1:
            self.restart_exit_timer()
        if not (self.sampler and self.sampler.is_alive()):
            self.sampler = threading.Thread(
                target=self.sample_stack, args=[threading.get_ident()], name="watchdog", daemon=True
            )
            self.sampler.start()
        try:
            yield
        finally:
            self.request_count -= 1
            if self.heartbeat and not self.request_count:
                self.heartbeat.cancel()
                faulthandler.cancel_dump_traceback_later()

    def restart_exit_timer(self) -> None:
        """Restart the timer that prints all stacks and exits, and repeat that every second."""
        if timeout := self.exit_timeout_seconds:
            faulthandler.dump_traceback_later(timeout, exit=True, file=STDERR_DESCRIPTOR)
            self.heartbeat = asyncio.get_running_loop().call_later(1, self.restart_exit_timer)

    def sample_stack(self, loop_thread_id: int) -> None:
        """Sample the stack of the event loop's thread until no request is in flight."""
        while self.request_count:
            if name := find_user_function(sys._current_frames().get(loop_thread_id)):
                self.record_sample(name, time.monotonic())
            time.sleep(SAMPLE_INTERVAL_SECONDS)

    def record_sample(self, name: str, timestamp: float) -> None:
        """Record that the function `name` held the loop, and warn once if it often does.

        Samples add up across calls and requests, so many short calls count like one long call.
        """
        times = self.sample_times[name]
        times.append(timestamp)
        is_blocking = len(times) == BLOCKING_SAMPLE_COUNT and timestamp - times[0] <= WINDOW_SECONDS
        if is_blocking and name not in self.reported_names:
            self.reported_names.add(name)
            logger.warning(
                "%s blocked the event loop for a total of one second within %d s, which delays "
                "every other request. Make it async and await its slow calls, or set "
                "AGENT_TOOL_THREADS.",
                name,
                WINDOW_SECONDS,
            )


def find_user_function(innermost_frame: FrameType | None) -> str | None:
    """Return the name of the outermost non-library function in the running coroutine, if any."""
    user_code = []
    for frame, _ in traceback.walk_stack(innermost_frame) if innermost_frame else ():
        if not LIBRARY_FILE.search(frame.f_code.co_filename):
            user_code.append(frame.f_code)
        if frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            # Skip a decorator's `wrapper(*args)`, which is the same for each tool that it wraps.
            unwrapped = [code for code in user_code if not code.co_flags & inspect.CO_VARARGS]
            return (unwrapped or user_code)[-1].co_name if user_code else None
    return None
