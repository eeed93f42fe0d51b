"""A blocked event loop does not make a healthy store or queue time out."""

import asyncio

import pytest

from adk_function.background.pubsub import Topic
from adk_function.cancellation import enforce_io_timeout
from adk_function.idempotency.bucket import Bucket
from tests.adk_function.support.pubsub import TOPIC

TIMEOUT_SECONDS = 10


@pytest.fixture
def simulate_blocking_tool(monkeypatch):
    """Advances the loop's clock past `TIMEOUT_SECONDS` in the loop's next iteration."""

    def schedule_clock_jump():
        loop = asyncio.get_running_loop()
        get_time = loop.time
        loop.call_soon(monkeypatch.setattr, loop, "time", lambda: get_time() + TIMEOUT_SECONDS + 1)

    return schedule_clock_jump


async def test_store_call_survives_a_blocked_loop(tmp_path, simulate_blocking_tool):
    bucket = Bucket(tmp_path.as_uri())
    simulate_blocking_tool()
    assert await bucket.create_object("key/0", b"record", TIMEOUT_SECONDS)


async def test_publish_survives_a_blocked_loop(pubsub, simulate_blocking_tool):
    simulate_blocking_tool()
    await Topic(TOPIC).publish_message(b"job", {}, TIMEOUT_SECONDS)
    assert len(pubsub.messages) == 1


@pytest.mark.parametrize("timeout_seconds", [-1, 0, 0.001])
async def test_call_without_a_response_times_out(timeout_seconds):
    with pytest.raises(TimeoutError):
        async with enforce_io_timeout(timeout_seconds):
            await asyncio.Event().wait()
