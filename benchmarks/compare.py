"""`make bench`: compare this function with baselines, sampling them alternately in one run.

Each argument selects the rows whose title or heading contains it: `make bench ARGS="turns start"`.
With `--once`, each row takes a single sample.
"""

import asyncio
import os
import platform
import shutil
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from importlib.metadata import version
from itertools import groupby
from statistics import median
from typing import Any, NamedTuple

from tests.adk_function.support import processes
from tests.adk_function.support.issuer import FakeIssuer

from . import metrics
from .baselines import AdkServerTarget, BareTarget
from .features import print_feature_table
from .metrics import measure_cold_start, measure_cpu, measure_throughput
from .protocols import AgUiTarget, AuthenticatedTarget, KeyedTarget
from .tables import IS_SMOKE_TEST, Table, format_number, is_selected
from .targets import Environment, Target, create_environment

PER_SECOND = "a second"
"""The only unit in which higher is better."""
measure_load = partial(
    measure_throughput, count=25 if IS_SMOKE_TEST else 500, concurrency=250, delay=0.25
)


class Row(NamedTuple):
    """One comparison. Consecutive rows with the same `targets` share their server processes."""

    title: str
    measure: Callable[[Target], Awaitable[float]]
    targets: list[Target]
    unit: str = "ms"
    round_count: int = 11
    is_cold: bool = False
    """`measure` starts the server itself."""


def iter_adk_rows(environment: Environment) -> Iterator[Row]:
    """Yield the comparisons with `adk api_server`."""

    def create_pair(ours: type[Target] = Target, **env: str) -> list[Target]:
        return [ours(environment, **env), AdkServerTarget(environment, **env)]

    pair = create_pair()
    image: dict[str, Any] = {"photo_sizes": (10_000_000,)}
    yield Row("Start to first answer", measure_cold_start, pair, round_count=9, is_cold=True)
    yield Row("Idle memory", metrics.measure_idle_memory, pair, "MB", 1, is_cold=True)
    peak_memory = partial(metrics.measure_peak_memory, **image)
    yield Row("A 10 MB image: extra memory", peak_memory, pair, "MB", 1, is_cold=True)

    yield Row("CPU, no history", partial(measure_cpu, count=25), pair)
    for turn_count, count in [(20, 15), (200, 3)]:
        measure = partial(measure_cpu, count=count, turn_count=turn_count)
        yield Row(f"CPU, {turn_count} text turns", measure, pair)
    for exchange_count, count in [(10, 8), (100, 2)]:
        measure = partial(measure_cpu, count=count, exchange_count=exchange_count)
        yield Row(f"CPU, a conversation of {exchange_count} exchanges", measure, pair)
    measure = partial(measure_cpu, count=2, chunk_count=500, streaming=True)
    yield Row("CPU for 500 chunks, not paced", measure, pair)
    paced: dict[str, Any] = {"chunk_count": 50, "chunk_interval": 0.02, "streaming": True}
    per_chunk = partial(measure_cpu, count=1, divisor=50, **paced)
    yield Row("CPU per chunk, 20 ms apart", per_chunk, pair, round_count=5)
    yield Row("A 10 MB image: CPU", partial(measure_cpu, count=1, **image), pair)
    measure = partial(metrics.measure_concurrent_latency, **image)
    yield Row("A 10 MB image: latency of other requests", measure, pair, round_count=5)
    after_photo = partial(measure_cpu, count=2, exchange_count=1, photo_sizes=(4_000_000,))
    yield Row("CPU, the turn after a 4 MB photo", after_photo, pair)
    yield Row(
        "Requests, 250 at once, with 250 ms per model call", measure_load, pair, PER_SECOND, 3
    )

    title = "CPU, the turn after a 4 MB photo on AG-UI, whose token holds a digest"
    yield Row(title, partial(after_photo, streaming=True), create_pair(AgUiTarget))

    first_exchange = 20 if IS_SMOKE_TEST else 200
    measure = partial(metrics.measure_compaction_cycle, first_exchange=first_exchange)
    title = f"CPU after {first_exchange} exchanges, with compaction at 4,000 tokens"
    yield Row(title, measure, create_pair(BENCH_VARIANT="compaction", BENCH_SIZE="4000"), "ms", 3)

    pair = create_pair(BENCH_VARIANT="logging")
    yield Row("CPU per chunk, with a logging plugin", per_chunk, pair, round_count=5)
    measure = partial(metrics.measure_first_text, **paced)
    yield Row("First chunk, with a logging plugin", measure, pair, round_count=5)

    # ADK's server has no option for a pool of tool threads.
    pair = create_pair(BENCH_VARIANT="blocking", AGENT_TOOL_THREADS="40")
    title = "Requests, 40 at once, with a 200 ms blocking tool and `AGENT_TOOL_THREADS=40`"
    yield Row(title, partial(measure_throughput, count=40, concurrency=40), pair, PER_SECOND, 1)


def iter_bare_rows(environment: Environment) -> Iterator[Row]:
    """Yield the comparisons with bare.py."""
    targets = [Target(environment), BareTarget(environment)]
    yield Row("Start to first answer", measure_cold_start, targets, round_count=9, is_cold=True)


async def print_option_table(environment: Environment) -> None:
    """Compare the function with and without each option."""
    table = Table("Options", "Times better", "Range", "With it", "Without")
    default, measure = Target(environment), partial(measure_cpu, count=15)
    targets = [Target(environment, WORKERS="2"), default]
    await print_rows(table, [Row("`WORKERS=2`: requests", measure_load, targets, PER_SECOND, 3)])
    with FakeIssuer() as issuer:
        for length in (1_000, 10_000):
            title = f"Authentication with a new token of {length:,} bytes: CPU"
            targets = [AuthenticatedTarget(environment, issuer, length), default]
            await print_rows(table, [Row(title, measure, targets)])
    titles = "An idempotency key, on moto's S3: CPU", "An idempotency key: calls to the store"
    if is_selected(table.heading, *titles):
        with processes.start_s3_server("bucket") as s3_env:
            keyed = KeyedTarget(environment, AGENT_IDEMPOTENCY_URI="s3://bucket", **s3_env)
            store_calls = Row(titles[1], metrics.measure_store_calls, [keyed], "", 1)
            await print_rows(table, [Row(titles[0], measure, [keyed, default]), store_calls])
    if table.is_row_selected(title := "Memory on PostgreSQL: CPU"):
        with processes.start_postgres_server() as database_uri:
            shutil.copy(processes.ROOT / "services.py", environment.project_directory)
            env = {"BENCH_VARIANT": "memory", "AGENT_MEMORY_URI": f"{database_uri}/postgres"}
            target = Target(environment._replace(bin_directory=processes.BIN), **env)
            await print_rows(table, [Row(title, measure, [target, default])])


async def print_rows(table: Table, rows: Iterable[Row]) -> None:
    """Start the servers of the selected `rows`, and print each row."""
    selected = (row for row in rows if table.is_row_selected(row.title))
    for (targets, is_cold), group in groupby(selected, lambda row: (row.targets, row.is_cold)):
        async with AsyncExitStack() as stack:
            for target in targets:
                if is_cold:
                    await measure_cold_start(target)  # Fills the bytecode and page caches.
                else:
                    await stack.enter_async_context(target.run_server())
                    await measure_throughput(target, count=10, concurrency=10)
            for row in group:
                await print_row(table, row)


async def print_row(table: Table, row: Row) -> None:
    """Print the median and range of each round's ratio, and each target's median."""
    round_count = 1 if IS_SMOKE_TEST else row.round_count
    rounds = [[await row.measure(target) for target in row.targets] for _ in range(round_count)]
    medians = map(median, zip(*rounds, strict=True))
    cells = [f"{format_number(value)} {row.unit}".strip() for value in medians]
    ratio = ratio_range = ""
    if len(cells) == 2:
        ratios = [a / b if row.unit == PER_SECOND else b / a for a, b in rounds]
        ratio = f"{median(ratios):.2f}"
        ratio_range = f"{min(ratios):.2f} to {max(ratios):.2f}" if ratios[1:] else ""
    table.print_row(row.title, ratio, ratio_range, *[*cells, ""][:2])


async def main() -> None:
    """Print all tables."""
    start = time.monotonic()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("google-adk", "google-genai"))
    print(f"Python {platform.python_version()}, {libraries}, {os.cpu_count()} CPUs")
    columns = "Times better", "Range", "This function"
    with create_environment() as environment:
        table = Table("Compared with `adk api_server`", *columns, "`adk api_server`")
        await print_rows(table, iter_adk_rows(environment))
        table = Table("Compared with a bare function", *columns, "Bare function")
        await print_rows(table, iter_bare_rows(environment))
        await print_feature_table(environment)
        await print_option_table(environment)
    print(f"\nThis took {(time.monotonic() - start) / 60:.1f} minutes.")


if __name__ == "__main__":
    asyncio.run(main())
