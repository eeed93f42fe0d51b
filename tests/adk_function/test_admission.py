import asyncio

import pytest

from adk_function.admission import (
    MAX_RUNNING_BYTES,
    MAX_WAITING_BYTES,
    SMALL_REQUEST_BYTES,
    MemoryBudget,
    MemoryReservation,
)
from adk_function.errors import ProblemError


async def get_done_flags(tasks):
    for _ in range(10):
        await asyncio.sleep(0)
    return [task.done() for task in tasks]


def request_admission(*sizes):
    budget = MemoryBudget()
    reservations = [MemoryReservation(budget) for _ in sizes]
    pairs = zip(reservations, sizes, strict=True)
    return reservations, [
        asyncio.create_task(reservation.admit_request(size)) for reservation, size in pairs
    ]


async def test_large_requests_are_admitted_in_order_and_small_ones_never_wait():
    (first, large, *_), tasks = request_admission(
        MAX_RUNNING_BYTES // 2, 2 * MAX_RUNNING_BYTES, MAX_RUNNING_BYTES // 2, SMALL_REQUEST_BYTES
    )
    assert await get_done_flags(tasks) == [True, False, False, True]
    first.set_reserved_bytes()
    assert await get_done_flags(tasks) == [True, True, False, True]
    large.set_reserved_bytes()
    assert await get_done_flags(tasks) == [True] * 4


async def test_cancelled_waiter_admits_the_next_request():
    _, tasks = request_admission(MAX_RUNNING_BYTES // 2, MAX_RUNNING_BYTES, SMALL_REQUEST_BYTES + 1)
    assert await get_done_flags(tasks) == [True, False, False]
    tasks[1].cancel()
    assert await get_done_flags(tasks[2:]) == [True]


def test_only_large_requests_are_rejected_when_the_wait_queue_is_full():
    budget = MemoryBudget()
    MemoryReservation(budget).reserve_waiting_bytes(MAX_WAITING_BYTES)
    MemoryReservation(budget).reserve_waiting_bytes(SMALL_REQUEST_BYTES)
    with pytest.raises(ProblemError, match="overloaded"):
        MemoryReservation(budget).reserve_waiting_bytes(SMALL_REQUEST_BYTES + 1)
