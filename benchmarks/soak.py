"""`make soak`: load, faults and limits on real servers. It exits with an error if a check fails.

Each argument selects the rows whose title or heading contains it: `make soak ARGS="steady jobs"`.
With `--once`, every check runs at a minimal size.
"""

import asyncio
import json
import signal
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import aiohttp

from adk_function.errors import PROBLEMS
from tests.adk_function.support.processes import ServerProcess, find_free_port
from tests.adk_function.support.replies import parse_sse_events

from .jobs import check_jobs
from .limits import check_limits
from .model import MARKER_PATTERN
from .tables import IS_SMOKE_TEST, Table
from .targets import TOKEN_PATTERN, Environment, Target, create_environment
from .workloads import Workload, generate_marker

REQUEST_COUNT, WARM_UP_COUNT, CONCURRENCY = (100, 50, 8) if IS_SMOKE_TEST else (10_000, 2_000, 80)
REQUESTS_PER_USER = 5
# nginx detects a stopping instance only when a connection is refused, or closed unread. It then
# tries the other instance. If the first had started that request, its tool would run twice.
NGINX_CONFIG = """
daemon off; pid nginx.pid; error_log stderr; events {{ worker_connections 1024; }}
http {{
  access_log off; client_body_temp_path body; proxy_temp_path proxy; client_body_buffer_size 1m;
  proxy_next_upstream error non_idempotent;
  upstream functions {{ server 127.0.0.1:{0}; server 127.0.0.1:{1}; }}
  server {{
    listen 127.0.0.1:{2};
    location / {{ proxy_pass http://functions; proxy_http_version 1.1; proxy_buffering off; }}
  }}
}}
"""


class Cluster:
    """Two instances behind nginx, and their load generator."""

    def __init__(self, environment: Environment, directory: Path) -> None:
        self.directory, self.tool_log = directory, directory / "tools"
        self.instances = [Target(environment, BENCH_TOOL_LOG=str(self.tool_log)) for _ in range(2)]
        self.outcomes: Counter[str] = Counter()
        self.requests_by_marker: Counter[str] = Counter()

    @asynccontextmanager
    async def run_servers(self) -> AsyncIterator[None]:
        """Run the instances and nginx during the block."""
        first, second = self.instances
        async with first.run_server(), second.run_server():
            port, config = find_free_port(), self.directory / "nginx.conf"
            config.write_text(NGINX_CONFIG.format(first.process.port, second.process.port, port))
            command = ["nginx", "-p", self.directory, "-c", config]
            with ServerProcess(command, self.directory, {}, port) as proxy:
                connector = aiohttp.TCPConnector(limit=0)
                async with aiohttp.ClientSession(proxy.url, connector=connector) as self.http:
                    yield

    async def generate_load(self, request_count: int, fault_rate: float = 0) -> None:
        """Send requests. Half have a history, and half are the turns of conversations."""
        user_indexes = iter(range(request_count // REQUESTS_PER_USER))

        async def run_client() -> None:
            for index in user_indexes:
                workload = Workload(chunk_count=4, fault_rate=fault_rate, streaming=index % 4 < 2)
                await (self.send_conversation if index % 2 else self.send_histories)(workload)

        await asyncio.gather(*(run_client() for _ in range(CONCURRENCY)))

    async def send_histories(self, workload: Workload) -> None:
        """Send independent requests, each with a history."""
        for _ in range(REQUESTS_PER_USER):
            await self.send_request(replace(workload, turn_count=2, marker=generate_marker()), None)

    async def send_conversation(self, workload: Workload) -> None:
        """Send the turns of one conversation."""
        token = "new"
        for _ in range(REQUESTS_PER_USER):
            outcome = await self.send_request(workload, token)
            token = outcome.get("conversation", token)
            workload.exchange_count += "conversation" in outcome

    async def send_request(self, workload: Workload, token: str | None) -> dict[str, Any]:
        """Send one request, and check and return its outcome."""
        self.requests_by_marker[workload.marker] += 1
        body = self.instances[0].build_body(workload, token)
        async with self.http.post("/", json=body) as response:
            text = await response.text()
        markers = MARKER_PATTERN.findall(TOKEN_PATTERN.sub(b"", text.encode()).decode())
        assert set(markers) <= {workload.marker}, text
        assert "x-request-id" in response.headers, text
        if response.content_type == "text/event-stream":
            [last] = [data for name, data in parse_sse_events(text) if name in {"result", "error"}]
        else:
            last = json.loads(text)
        outcome = dict(last)
        self.outcomes[outcome.get("code", "ok" if outcome.get("text") else "empty")] += 1
        if "code" in outcome:
            assert PROBLEMS[outcome["code"]].status == outcome["status"]
        else:
            # With faults, the last attempt after the tool may be empty, which is a valid answer.
            assert outcome["text"] == workload.full_answer or (
                workload.fault_rate and not outcome["text"]
            ), outcome
            expected_delta = {} if workload.exchange_count else {"seen": workload.marker}
            assert outcome["state_delta"] == expected_delta
        return outcome


async def check_steady_load(cluster: Cluster) -> str:
    """Check that every request is answered and that memory stays level. Describe the memory."""
    await cluster.generate_load(WARM_UP_COUNT)
    warm = [instance.get_memory_megabytes() for instance in cluster.instances]
    cluster.outcomes.clear()
    await cluster.generate_load(REQUEST_COUNT)
    sizes = [(a, i.get_memory_megabytes()) for a, i in zip(warm, cluster.instances, strict=True)]
    assert all(after < 1.1 * before for before, after in sizes), sizes
    assert cluster.outcomes == {"ok": REQUEST_COUNT}
    return ", ".join(f"{before:.0f} to {after:.0f}" for before, after in sizes)


async def check_faulty_load(cluster: Cluster) -> str:
    """Check that every request has one outcome while model calls fail and an instance stops."""
    load = asyncio.create_task(cluster.generate_load(REQUEST_COUNT, fault_rate=0.1))
    while cluster.outcomes.total() < REQUEST_COUNT / 2 and not load.done():
        await asyncio.sleep(0.1)
    stopped = cluster.instances[0].process.popen
    stopped.send_signal(signal.SIGTERM)
    await load
    assert (cluster.outcomes.total(), stopped.wait(10)) == (REQUEST_COUNT, 0)
    return ""


async def check_load(environment: Environment) -> None:
    """Run the selected load checks, and print their table."""
    heading = f"Load: {REQUEST_COUNT:,} requests, {CONCURRENCY} at once, on two instances"
    table = Table(heading, "Outcomes", "MB per instance")
    for title, run_check in [
        ("Steady", check_steady_load),
        ("Faulty: 10% of model calls fail, and one instance gets SIGTERM", check_faulty_load),
    ]:
        if not table.is_row_selected(title):
            continue
        with tempfile.TemporaryDirectory() as directory:
            cluster = Cluster(environment, Path(directory))
            async with asyncio.timeout(900), cluster.run_servers():
                memory = await run_check(cluster)
            tool_calls = Counter(cluster.tool_log.read_text().split())
        assert tool_calls <= cluster.requests_by_marker, "A request ran its tool twice."
        outcomes = ", ".join(f"{n:,} `{name}`" for name, n in cluster.outcomes.most_common())
        table.print_row(title, outcomes, memory)


async def main() -> None:
    """Run all selected checks."""
    start = time.monotonic()
    with create_environment() as environment:
        await check_load(environment)
        await check_limits(environment)
        await check_jobs(environment)
    print(f"\nThis took {(time.monotonic() - start) / 60:.1f} minutes.")


if __name__ == "__main__":
    asyncio.run(main())
