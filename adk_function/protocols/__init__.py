"""The ways to call the agent. Each protocol has an adapter that parses, and an encoder."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

from adk_function.protocols.base import ProtocolAdapter

MODULES = ("native", "chat", "responses", "events", "a2a", "ag_ui", "ai_sdk", "mcp")
"""Each defines `ADAPTER`. To remove a protocol, delete its module."""


def iter_adapter_classes() -> Iterator[type[ProtocolAdapter]]:
    """Yield the adapter class of each protocol whose module exists."""
    for name in MODULES:
        if (spec := find_spec(f"{__name__}.{name}")) and spec.has_location:
            yield import_module(spec.name).ADAPTER
