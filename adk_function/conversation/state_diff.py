"""Compute and apply state diffs, so that a growing list is not stored again on every turn.

A change is `["set", value]`, `["append", suffix]` or `["update", {key: change}, [removed keys]]`.
"""

import json
from typing import Any

Change = list[Any]


def compute_change(old: Any, new: Any) -> Change:
    """Return the change that transforms the JSON value `old` into `new`."""
    if isinstance(old, dict) and isinstance(new, dict):
        common_keys = [key for key in old if key in new]
        if list(new)[: len(common_keys)] == common_keys:  # Key order is visible in instructions.
            changes = {
                key: compute_change(old.get(key), value)
                for key, value in new.items()
                if key not in old or not is_json_equal(old[key], value)
            }
            return ["update", changes, [key for key in old if key not in new]]
    if (
        isinstance(new, list | str)
        and type(old) is type(new)
        and is_json_equal(old, new[: len(old)])
    ):
        return ["append", new[len(old) :]]
    return ["set", new]


def apply_change(old: Any, change: Change) -> Any:
    """Return `old` with `change` applied. `old` may be modified in place."""
    match change:
        case ["append", suffix]:
            old += suffix
            return old
        case ["update", changes, removed]:
            for key in removed:
                del old[key]
            return old | {
                key: apply_change(old.get(key), nested) for key, nested in changes.items()
            }
    return change[1]


def is_json_equal(left: Any, right: Any) -> bool:
    """Return whether two values serialize to the same JSON, where 1, 1.0 and true differ."""
    return json.dumps(left) == json.dumps(right)
