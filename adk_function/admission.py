"""Admission control, which keeps an instance within its memory.

`MemoryBudget` counts the sizes of requests, which are known before they run. `MemoryGate` measures
the process, because the sizes of tool results are not.
"""

import asyncio
import gc
import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from adk_function.errors import build_overloaded_error

MEBIBYTE = 2**20
MAX_RUNNING_BYTES = 600 * MEBIBYTE
"""The limit on the total estimated memory of running requests."""
MAX_WAITING_BYTES = 500 * MEBIBYTE
"""The limit on the total bytes received for requests that are not yet running."""
SMALL_REQUEST_BYTES = 2 * MEBIBYTE
"""A request of at most this size is never queued or rejected for its size."""
DEFAULT_LIMIT_BYTES = 2048 * MEBIBYTE
CGROUP_LIMIT_FILES = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)
MAX_USED_FRACTION = 0.5
"""The rest of the memory is kept for the runs in progress, whose tools have yet to return."""
POLL_SECONDS = 0.1
"""Also the interval between the starts of waiting runs, so that they do not all start at once."""


class MemoryBudget:
    """The memory that an instance's requests have reserved."""

    def __init__(self) -> None:
        self.running = self.waiting = self.bytes_since_gc = 0
        self.queue = asyncio.Lock()
        self.released = asyncio.Event()


class MemoryReservation:
    """One request's share of a `MemoryBudget`, in bytes."""

    def __init__(self, budget: MemoryBudget) -> None:
        self.budget = budget
        self.running = self.waiting = 0

    def reserve_waiting_bytes(self, size: int) -> None:
        """Reserve `size` bytes for a request that is not yet running, or raise `overloaded`."""
        if (
            size > SMALL_REQUEST_BYTES
            and self.budget.waiting - self.waiting + size > MAX_WAITING_BYTES
        ):
            raise build_overloaded_error("Large requests fill the instance's memory.")
        self.set_reserved_bytes(waiting=size)

    async def admit_request(self, size: int) -> None:
        """Wait, in FIFO order, until `size` bytes are available, then reserve them."""
        budget = self.budget
        if size <= SMALL_REQUEST_BYTES:
            return self.set_reserved_bytes()
        async with budget.queue:
            while budget.running and budget.running + size > MAX_RUNNING_BYTES:
                budget.released.clear()
                await budget.released.wait()
            self.set_reserved_bytes(running=size)
        budget.bytes_since_gc += size
        # Python's garbage collector counts objects, not bytes.
        if budget.bytes_since_gc > MAX_RUNNING_BYTES // 4:
            budget.bytes_since_gc = 0
            gc.collect()

    async def grow_reservation(self, size: int, *, waiting_bytes: int) -> None:
        """Wait again if the request needs more. Meanwhile, reserve `waiting_bytes` for it."""
        if size > max(self.running, SMALL_REQUEST_BYTES):
            self.reserve_waiting_bytes(waiting_bytes)
            await self.admit_request(size)

    def set_reserved_bytes(self, *, waiting: int = 0, running: int = 0) -> None:
        """Replace the reserved byte counts. With no arguments, release the reservation."""
        self.budget.waiting += waiting - self.waiting
        self.budget.running += running - self.running
        self.waiting, self.running = waiting, running
        self.budget.released.set()


class MemoryGate:
    """Admits runs by the memory that the process really uses, which includes tool results."""

    def __init__(self) -> None:
        self.limit_bytes = read_memory_limit()
        self.idle_bytes = 0
        """The resident size when the process last had no run."""
        self.run_count = 0
        self.queue = asyncio.Lock()

    def is_memory_short(self) -> bool:
        """Whether the current runs use over `MAX_USED_FRACTION` of the memory that was free."""
        free_bytes = self.limit_bytes - self.idle_bytes
        if not self.run_count or free_bytes <= 0:  # Then waiting would free nothing.
            return False
        return read_resident_bytes() - self.idle_bytes > MAX_USED_FRACTION * free_bytes

    def should_wait(self) -> bool:
        """Whether a new run must call `wait_for_memory`."""
        return self.queue.locked() or self.is_memory_short()

    async def wait_for_memory(self, timeout: float) -> None:
        """Wait in FIFO order until memory is not short, or raise `overloaded` after `timeout`."""
        try:
            async with asyncio.timeout(timeout), self.queue:
                while True:
                    await asyncio.sleep(POLL_SECONDS)
                    if not self.is_memory_short():
                        return
        except TimeoutError:
            raise build_overloaded_error("Other runs fill the instance's memory.") from None

    @contextmanager
    def count_run(self) -> Iterator[None]:
        """Count a run as in progress for the block."""
        if not self.run_count:
            self.idle_bytes = read_resident_bytes()
        self.run_count += 1
        try:
            yield
        finally:
            self.run_count -= 1


def read_memory_limit() -> int:
    """Return the container's memory limit in bytes, or `DEFAULT_LIMIT_BYTES` if it has none."""
    for path in CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):
            if (limit := int(path.read_text())) < 2**60:  # Version 1 has a huge number for "none".
                return limit
    return DEFAULT_LIMIT_BYTES


def read_resident_bytes() -> int:
    """Return the resident size of this process, or 0 on a system without `/proc`."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
