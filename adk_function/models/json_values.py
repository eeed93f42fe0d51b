"""Convert arbitrary tool results and state values to JSON data."""

import base64
import dataclasses
import json
import math
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from adk_function.errors import ProblemError
from adk_function.models.json_parsing import MAX_DEPTH

MAX_VALUE_DEPTH = MAX_DEPTH - 2
"""A value is nested two levels deep in the request that sends it back."""


def to_json_data(
    value: Any, *, for_model: bool = False, unknown: Callable[[Any], Any] | None = str
) -> Any:
    """Copy `value` as JSON data: bytes become base64, NaN null, and Decimal and dates strings.

    `for_model` serializes bytes, datetimes and pydantic models as genai does. `unknown` converts
    any unsupported type. Raises `ValueError` for an unsupported type if `unknown` is None, and for
    a value that is nested too deep.
    """
    return JsonConverter(for_model, unknown).convert_value(value, 0)


class JsonConverter(NamedTuple):
    """The options of `to_json_data`. Recursive closures would leave a cycle after each call."""

    for_model: bool
    unknown: Callable[[Any], Any] | None

    def convert_value(self, value: Any, depth: int) -> Any:
        """Convert `value`, which is nested `depth` levels deep."""
        match value:
            case str() if type(value) is str and value.isascii():
                return value
            case str():  # A lone surrogate cannot be encoded.
                return value.encode(errors="replace").decode()
            case float() if not math.isfinite(value):
                return None
            case bytes() | bytearray():
                encode = base64.urlsafe_b64encode if self.for_model else base64.b64encode
                return encode(value).decode()
            case datetime() if self.for_model:
                return value.isoformat()
            case Mapping() | list() | tuple() | set() | frozenset() if depth == MAX_VALUE_DEPTH:
                raise ValueError("The value is circular, or is nested too deep.")
            case Mapping():
                return {
                    self.convert_key(key, depth + 1): self.convert_value(item, depth + 1)
                    for key, item in value.items()
                }
            case list() | tuple() | set() | frozenset():
                return [self.convert_value(item, depth + 1) for item in value]
            case BaseModel():
                fields = value.model_dump(by_alias=not self.for_model, exclude_none=self.for_model)
                return self.convert_value(fields, depth)
            case _ if dataclasses.is_dataclass(value):
                fields = {
                    field.name: getattr(value, field.name) for field in dataclasses.fields(value)
                }
                return self.convert_value(fields, depth)
        return to_jsonable_python(value, fallback=self.unknown)

    def convert_key(self, value: Any, depth: int) -> str:
        """Convert a mapping's key to a string."""
        name = self.convert_value(value, depth)
        return name if isinstance(name, str) else json.dumps(name, ensure_ascii=False)


def require_json_data(name: str, value: Any, **options: Any) -> Any:
    """Convert the agent's `value` to JSON data, or raise `agent_failed` that cites `name`."""
    try:
        return to_json_data(value, **options)
    except ValueError, RecursionError:
        detail = (
            f"{name} cannot be serialized as JSON. Use JSON types, with no cycle and at most "
            f"{MAX_VALUE_DEPTH} levels. A `temp:` state key may hold anything."
        )
        raise ProblemError("agent_failed", detail, transient=False) from None
