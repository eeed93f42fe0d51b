"""Each `measure_` function takes one sample from one target. `fields` are those of `Workload`."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx

from .targets import PreparedRequest, Target
from .workloads import SHARED_MARKER, Workload


@asynccontextmanager
async def prepare_requests(
    target: Target, count: int, **fields: Any
) -> AsyncIterator[list[PreparedRequest]]:
    """Prepare `count` requests, and release them after the block."""
    requests = [await target.prepare_request(Workload(**fields)) for _ in range(count)]
    yield requests
    for request in requests:
        await target.release_request(request)


async def measure_cold_start(target: Target) -> float:
    """Return the milliseconds from the start of the process to its first answer."""
    start = time.perf_counter()
    async with target.run_server():
        await target.send_request(await target.prepare_request(Workload()))
        return (time.perf_counter() - start) * 1000


async def measure_cpu(target: Target, count: int, divisor: int = 1, **fields: Any) -> float:
    """Return the mean CPU milliseconds of `count` sequential requests, divided by `divisor`."""
    async with prepare_requests(target, count, **fields) as requests:
        before = target.get_cpu_seconds()
        await target.send_requests(requests, concurrency=1)
        return (target.get_cpu_seconds() - before) * 1000 / count / divisor


async def measure_first_text(target: Target, **fields: Any) -> float:
    """Return the milliseconds until a response's first text."""
    async with prepare_requests(target, 1, **fields) as [request]:
        return await target.send_request(request) * 1000


async def measure_compaction_cycle(target: Target, first_exchange: int) -> float:
    """Return the CPU milliseconds per exchange, from one summary up to and including the next.

    The first sample is the cycle that begins after `first_exchange`. Each later one is the next.
    """

    async def send_until_summary(min_count: int) -> int:
        count, conversation = saved.get("cycle") or (0, await target.start_conversation())
        while True:
            summary_count = await target.fetch_summary_count()
            workload = Workload(exchange_count=count, chunk_count=30, marker=SHARED_MARKER)
            count, conversation = count + 1, await target.send_turn(workload, conversation)
            if count >= min_count and await target.fetch_summary_count() > summary_count:
                saved["cycle"] = count, conversation
                return int(count)
            assert count < min_count + 100, "The model generated no summary."

    saved = target.conversations
    start = saved["cycle"][0] if "cycle" in saved else await send_until_summary(first_exchange)
    before = target.get_cpu_seconds()
    end = await send_until_summary(start)
    return (target.get_cpu_seconds() - before) * 1000 / (end - start)


async def measure_throughput(target: Target, count: int, concurrency: int, **fields: Any) -> float:
    """Return the requests per second."""
    async with prepare_requests(target, count, **fields) as requests:
        start = time.perf_counter()
        await target.send_requests(requests, concurrency)
        return count / (time.perf_counter() - start)


async def measure_concurrent_latency(target: Target, **fields: Any) -> float:
    """Return the longest latency, in milliseconds, of small requests during a large one."""
    async with (
        prepare_requests(target, 1, **fields) as [large_request],
        prepare_requests(target, 100) as requests,
    ):
        task = asyncio.create_task(target.send_request(large_request))
        latencies = [await target.send_request(each) for each in requests if not task.done()]
        await task
        return max(latencies) * 1000


async def measure_peak_memory(target: Target, **fields: Any) -> float:
    """Return the megabytes by which one request raises a new server's peak memory."""
    async with target.run_server():
        await measure_cpu(target, 3)
        before = target.get_peak_megabytes()
        await measure_cpu(target, 1, **fields)
        return target.get_peak_megabytes() - before


async def measure_idle_memory(target: Target) -> float:
    """Return the megabytes that a new server uses after three requests."""
    async with target.run_server():
        await measure_cpu(target, 3)
        return target.get_memory_megabytes()


async def measure_store_calls(target: Target) -> float:
    """Return the calls to the idempotency store per request, as moto's recorder counts them."""
    recorder_url = f"{target.env['AWS_ENDPOINT_URL']}/moto-api/recorder"
    for action in ("reset-recording", "start-recording"):
        httpx.post(f"{recorder_url}/{action}").raise_for_status()
    await measure_cpu(target, 10)
    httpx.post(f"{recorder_url}/stop-recording").raise_for_status()
    return len(httpx.get(f"{recorder_url}/download-recording").text.splitlines()) / 10


async def measure_request_size(target: Target, **fields: Any) -> float:
    """Return the kilobytes of a request's body."""
    async with prepare_requests(target, 1, **fields) as [request]:
        return len(request.body) / 1000


async def measure_response_size(target: Target, **fields: Any) -> float:
    """Return the kilobytes of a response's body."""
    await measure_cpu(target, 1, **fields)
    return len(target.last_response) / 1000
