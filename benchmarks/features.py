"""Measure each feature on each route that has it, at a usual size and at ten times that size."""

import tempfile
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from tests.adk_function.support.processes import BIN

from . import metrics
from .protocols import (
    A2aTarget,
    AgUiTarget,
    AiSdkTarget,
    ApprovalTarget,
    ChatTarget,
    McpTarget,
    NativeTarget,
    ResponsesTarget,
)
from .tables import IS_SMOKE_TEST, Table, format_number
from .targets import Environment, Target
from .workloads import Workload

COLUMNS: dict[type[Target], str] = {
    NativeTarget: "`POST /`",
    ChatTarget: "Chat",
    ResponsesTarget: "Responses",
    A2aTarget: "A2A",
    AgUiTarget: "AG-UI",
    AiSdkTarget: "AI SDK",
    McpTarget: "MCP",
}
EVENT_ROUTES = NativeTarget, ResponsesTarget, AgUiTarget, AiSdkTarget
HISTORY_ROUTES = STREAMING_ROUTES = *EVENT_ROUTES, ChatTarget
CONVERSATION_ROUTES = *EVENT_ROUTES, A2aTarget
PHOTO_ROUTES = *CONVERSATION_ROUTES, ChatTarget
ROUND_COUNT, REQUEST_COUNT = (1, 1) if IS_SMOKE_TEST else (5, 3)
PHOTO_BYTES = 200_000


class Feature(NamedTuple):
    """One row of the table."""

    title: str
    """A format string with a field for the sizes."""
    size: int
    build_fields: Callable[[int], dict[str, Any]] = lambda _: {}
    """Returns the fields of the `Workload` for a size."""
    routes: tuple[type[Target], ...] = tuple(COLUMNS)
    variant: str = ""
    """The variant of agent.py, which also receives the size."""
    env: Mapping[str, str] = frozendict()
    evicts: bool = False
    """The conversation is at its size limit, so the turn must evict something."""
    reports_sizes: bool = False
    """Add rows for the sizes of the request and the response."""


FEATURES = [
    Feature("An answer of {} words", 20, lambda n: {"chunk_count": n}),
    Feature(
        "A stream of {} chunks",
        20,
        lambda n: {"chunk_count": n, "streaming": True},
        STREAMING_ROUTES,
    ),
    Feature("{} turns of history", 20, lambda n: {"turn_count": n}, HISTORY_ROUTES),
    Feature(
        "A conversation of {} exchanges",
        10,
        lambda n: {"exchange_count": n},
        CONVERSATION_ROUTES,
        reports_sizes=True,
    ),
    Feature("A photo of {} bytes", PHOTO_BYTES, lambda n: {"photo_sizes": (n,)}, PHOTO_ROUTES),
    Feature(
        "An earlier photo of {} bytes",
        PHOTO_BYTES,
        lambda n: {"exchange_count": 1, "photo_sizes": (n,)},
        CONVERSATION_ROUTES,
    ),
    Feature(
        "Evicting the oldest of {} turns",
        200,
        lambda n: {"exchange_count": 1, "turn_count": n, "expected_texts": ("the oldest",)},
        (NativeTarget, A2aTarget),
        evicts=True,
    ),
    Feature(
        "Tool events with a result of {} bytes",
        2_000,
        lambda _: {"streaming": True, "expected_texts": ("Scanned",)},
        EVENT_ROUTES,
        variant="large_result",
        env={"AGENT_STREAM_EVENTS": "tools"},
    ),
    Feature(
        "An approval after {} exchanges",
        10,
        lambda n: {"exchange_count": n},
        (ApprovalTarget,),
        variant="approval",
        env={"AGENT_APPROVALS": "true", "K_SERVICE": ""},  # A deployed store cannot be local.
    ),
    Feature(
        "`messages` from a loop of {} agents",
        3,
        lambda n: {"expected_texts": tuple(f"Draft by step{step}." for step in range(n))},
        variant="loop",
    ),
    Feature(
        "A returned file of {} bytes",
        200_000,
        lambda _: {"expected_texts": ("order.pdf",)},
        variant="file",
    ),
    Feature(
        "{} sources",
        10,
        lambda n: {"source_count": n, "chunk_count": n + 1, "expected_texts": (f".com/{n - 1}",)},
    ),
    Feature("A Workflow of {} steps", 3, variant="workflow"),
    Feature(
        "LiteLLM with {} turns",
        20,
        lambda n: {"turn_count": n},
        HISTORY_ROUTES,
        variant="litellm",
        env={"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
    ),
]


async def print_feature_table(environment: Environment) -> None:
    """Measure the selected features, and print their table."""
    table = Table("Features by route: CPU per request in ms", *COLUMNS.values())
    for feature in FEATURES:
        sizes = feature.size, 10 * feature.size
        if not table.is_row_selected(title := feature.title.format("{:,} and {:,}".format(*sizes))):
            continue
        usual, large = [await measure_feature(environment, feature, size) for size in sizes]
        for label in usual:
            cells = dict.fromkeys(COLUMNS, "")
            for route, *values in zip(feature.routes, usual[label], large[label], strict=True):
                column = next(base for base in route.__mro__ if base in COLUMNS)
                cells[column] = ", ".join(map(format_number, values))
            table.print_row(label or title, *cells.values())


async def measure_feature(
    environment: Environment, feature: Feature, size: int
) -> dict[str, list[float]]:
    """Return each route's median, by row label. The routes of one server are sampled in turn."""
    fields = feature.build_fields(size)
    env = {"BENCH_VARIANT": feature.variant, "BENCH_SIZE": str(size), **feature.env}
    if feature.variant == "litellm":  # It is not among the deployed packages.
        environment = environment._replace(bin_directory=BIN)
    if feature.evicts:
        async with (unlimited := Target(environment)).run_server():
            token = await unlimited.get_conversation(Workload(**fields))
        env["AGENT_MAX_BODY_BYTES"] = str(2 * len(token))  # A conversation may fill half of it.
    rows: dict[str, Callable[..., Awaitable[float]]] = {
        "": partial(metrics.measure_cpu, count=REQUEST_COUNT)
    }
    if feature.reports_sizes:
        rows["Its request, in KB"] = metrics.measure_request_size
        rows["Its response, in KB"] = metrics.measure_response_size

    with tempfile.TemporaryDirectory() as store_directory:
        if feature.variant == "approval":
            env["AGENT_IDEMPOTENCY_URI"] = Path(store_directory).as_uri()
        async with (server := Target(environment, **env)).run_server():
            clients = [route.attach_to(server) for route in feature.routes]
            for client in clients:
                if feature.evicts:
                    key = Workload(**fields).conversation_key
                    client.conversations[key] = token
                await metrics.measure_cpu(client, 2, **fields)  # Warm-up.
            medians = {}
            for label, measure in rows.items():
                rounds = [
                    [await measure(client, **fields) for client in clients]
                    for _ in range(1 if label else ROUND_COUNT)
                ]
                medians[label] = list(map(median, zip(*rounds, strict=True)))
            return medians
