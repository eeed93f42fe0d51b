"""Background jobs on real servers: the latency of an acknowledgement, and recovery from kills."""

import asyncio
import json
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp

from tests.adk_function.support.processes import (
    CONVERSATION_KEYS_ENV,
    ServerProcess,
    create_project,
    start_function_server,
)
from tests.adk_function.support.pubsub import TOPIC, FakePubSubServer, Json, build_wrapped_push

from .tables import IS_SMOKE_TEST, Table
from .targets import BENCHMARKS, Environment, create_http_session
from .workloads import Workload

SAMPLE_COUNT, JOBS_PER_KILL = (10, 2) if IS_SMOKE_TEST else (200, 20)
TURN_COUNTS = 10, 100
MAX_MEDIAN_MS = 50
DEADLINE_SECONDS = 5
REDELIVERY_SECONDS = 3 * DEADLINE_SECONDS
"""A message that is not acknowledged within this time is a dead letter."""


class KillCase(NamedTuple):
    """The stage of a job at which its instance is killed, and what `on_reply` must post."""

    stage: str
    error_code: str | None = None
    post_count: int = 1


KILL_CASES = [
    KillCase("mapping"),
    KillCase("queued"),
    KillCase("run"),
    KillCase("tool", "outcome_unknown"),
    KillCase("answer", "outcome_unknown"),
    KillCase("on_reply"),
    KillCase("posted", post_count=2),
]


class Deployment:
    """Instances that share a topic and a store. It also acts as the sender and as Pub/Sub."""

    def __init__(
        self, environment: Environment, stack: ExitStack, http: aiohttp.ClientSession, **env: str
    ) -> None:
        self.environment, self.stack, self.http = environment, stack, http
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        source = (BENCHMARKS / "jobs_agent.py").read_text()
        self.project = create_project(self.directory / "project", source)
        self.pubsub = stack.enter_context(FakePubSubServer())
        self.env = {**environment.model_env, **CONVERSATION_KEYS_ENV, **env} | {
            "https_proxy": "",
            "PUBSUB_EMULATOR_HOST": self.pubsub.host,
            "AGENT_QUEUE_TOPIC": TOPIC,
            "AGENT_IDEMPOTENCY_URI": (self.directory / "keys").as_uri(),
            "BENCH_RECORD_DIRECTORY": str(self.directory),
        }
        self.instances: list[ServerProcess] = []
        self.random = random.Random(1)

    async def start_instance(self) -> None:
        """Add an instance."""
        server = start_function_server(self.project, self.environment.bin_directory, **self.env)
        self.instances.append(await asyncio.to_thread(self.stack.enter_context, server))

    async def post_event(self, **request: Any) -> int | None:
        """Post to a random instance. Return the status, or None if the connection failed."""
        url = f"{self.random.choice(self.instances).url}/events"
        with suppress(aiohttp.ClientError):
            async with self.http.post(url, **request) as response:
                return response.status
        return None

    async def post_with_retries(self, expected_status: int, **request: Any) -> None:
        """Post after a random delay, until the status is `expected_status` or the time is up."""
        await asyncio.sleep(self.random.random())
        deadline = time.monotonic() + REDELIVERY_SECONDS
        while await self.post_event(**request) != expected_status and time.monotonic() < deadline:
            await asyncio.sleep(0.5)

    async def send_events(self, workloads: list[Workload]) -> None:
        """Send each event twice, as a sender does after a late acknowledgement."""
        events = map(build_event, workloads * 2)
        await asyncio.gather(*(self.post_with_retries(202, json=event) for event in events))

    async def push_jobs(self) -> None:
        """Push each queued message late, twice and out of order."""
        pushes, self.pubsub.messages = map(build_wrapped_push, self.pubsub.messages * 2), []
        await asyncio.gather(*(self.post_with_retries(204, **push) for push in pushes))

    async def kill_at_stage(self, workload: Workload, stage: str) -> None:
        """Kill the instance in which the job of `workload` reaches `stage`."""
        (self.directory / f"{workload.marker} {stage}").touch()
        while not (files := list(self.directory.glob(f"{workload.marker} suspended in *"))):
            await asyncio.sleep(0.01)
        pid = int(files[0].name.split()[-1])
        self.kill_instance(next(each for each in self.instances if each.popen.pid == pid))

    def kill_instance(self, instance: ServerProcess) -> None:
        """Send SIGKILL to `instance`, and remove it."""
        instance.kill()
        self.instances.remove(instance)

    def list_records(self, workload: Workload, stage: str) -> list[str]:
        """List the detail of each time that the job of `workload` reached `stage`."""
        records = map(json.loads, (self.directory / "stages").read_text().splitlines())
        return [detail for *key, detail in records if key == [workload.marker, stage]]


@asynccontextmanager
async def create_deployment(environment: Environment, **env: str) -> AsyncIterator[Deployment]:
    """Create a deployment with one instance."""
    with ExitStack() as stack:
        async with asyncio.timeout(900), create_http_session() as http:
            deployment = Deployment(environment, stack, http, **env)
            await deployment.start_instance()
            yield deployment


def build_event(workload: Workload) -> Json:
    """Build the event that jobs_agent.py maps to a job."""
    return {"key": workload.marker, "message": workload.text, "history": workload.history}


async def check_acknowledgements(table: Table, deployment: Deployment) -> None:
    """Time the 202 of a warm instance, including the client and the loopback Pub/Sub."""

    async def measure_latency(turn_count: int) -> float:
        event, start = build_event(Workload(turn_count)), time.perf_counter()
        assert await deployment.post_event(json=event) == 202
        return (time.perf_counter() - start) * 1000

    async def run_job() -> None:
        await measure_latency(TURN_COUNTS[0])
        push = build_wrapped_push(deployment.pubsub.messages.pop())
        assert await deployment.post_event(**push) == 204

    async def run_jobs_forever() -> None:
        while True:
            await run_job()

    async def print_latencies(title: str) -> None:
        cells = []
        for turn_count in TURN_COUNTS:
            samples = [await measure_latency(turn_count) for _ in range(SAMPLE_COUNT)]
            median, p99 = statistics.median(samples), statistics.quantiles(samples, n=100)[98]
            assert median < MAX_MEDIAN_MS, median
            cells.append(f"{median:.1f}, {p99:.1f}")
        table.print_row(title, *cells)

    await run_job()
    await print_latencies("Idle")
    async with asyncio.TaskGroup() as group:
        jobs = group.create_task(run_jobs_forever())
        await print_latencies("While jobs run back to back")
        jobs.cancel()


async def check_kill(table: Table, deployment: Deployment, case: KillCase) -> None:
    """Kill one of two instances at a stage of one job, while other jobs run."""
    await deployment.start_instance()
    killed_job, *other_jobs = jobs = [Workload(2, delay=0.05) for _ in range(JOBS_PER_KILL)]
    kill_task = asyncio.create_task(deployment.kill_at_stage(killed_job, case.stage))
    await deployment.send_events(jobs)
    if case.stage == "queued":
        kill_task.cancel()
        deployment.kill_instance(deployment.instances[0])
    await deployment.push_jobs()

    assert len(deployment.instances) == 1, f"No instance was killed at the stage {case.stage}."
    posts = deployment.list_records(killed_job, "posted")
    assert posts == [case.error_code or killed_job.answer] * case.post_count, (case, posts)
    assert len(deployment.list_records(killed_job, "tool")) == 1, case
    outcomes = Counter(check_concurrent_job(deployment, job) for job in other_jobs)
    summary = ", ".join(f"{count} {name}" for name, count in outcomes.most_common())
    table.print_row(case.stage, case.error_code or "The answer", str(case.post_count), summary)


def check_concurrent_job(deployment: Deployment, job: Workload) -> str:
    """Check a job that the kill may have interrupted at any stage, and describe its outcome."""
    first, *repeats = deployment.list_records(job, "posted")
    assert repeats in ([], [first]), "Only a kill inside on_reply repeats it, and only once."
    assert first in {job.answer, "outcome_unknown"}, first
    call_count = len(deployment.list_records(job, "tool"))
    assert call_count == 1 or (call_count, first) == (0, "outcome_unknown"), "A tool ran twice."
    return "posted twice" if repeats else "answered" if first == job.answer else first


async def check_jobs(environment: Environment) -> None:
    """Run the selected checks, and print their tables."""
    heading = "Jobs: acknowledgement in ms, as the median and the 99th percentile"
    table = Table(heading, *(f"{count} turns" for count in TURN_COUNTS))
    if table.is_row_selected(""):
        async with create_deployment(environment) as deployment:
            await check_acknowledgements(table, deployment)
    table = Table("Jobs: an instance is killed at each stage", "Posted", "Times", "Other jobs")
    if cases := [case for case in KILL_CASES if table.is_row_selected(case.stage)]:
        env = {"AGENT_DEADLINE_SECONDS": str(DEADLINE_SECONDS)}
        async with create_deployment(environment, **env) as deployment:
            for case in cases:
                await check_kill(table, deployment, case)
