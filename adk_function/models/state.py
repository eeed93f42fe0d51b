"""The state that callers can send and receive, as declared by the agent's `RequestState`."""

import json
from collections.abc import Mapping
from enum import Enum
from types import NoneType
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import to_json

from adk_function.errors import (
    ProblemError,
    SetupError,
    build_field_error,
    build_invalid_request_error,
)
from adk_function.hashing import compute_digest
from adk_function.models.json_parsing import MAX_VALUES, JsonSize
from adk_function.models.json_values import require_json_data
from adk_function.models.validation import translate_validation_errors

State = dict[str, Any]

HASHES_KEY = "_agent_hashes"
"""The key in a front end's state that holds a hash of each value that the function returned."""


def strip_temp_keys(state: Mapping[str, Any]) -> State:
    """Return `state` without its `temp:` keys, which may hold secrets."""
    return {key: value for key, value in state.items() if not key.startswith("temp:")}


class StateSchema:
    """The state keys that callers may send and read.

    This is an allowlist because some keys control ADK, for example to skip authentication.
    """

    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model
        self.keys = [field.alias or name for name, field in model.model_fields.items()]
        self.required_keys = {
            field.alias or name for name, field in model.model_fields.items() if field.is_required()
        }
        self.clearable_keys = {
            field.alias or name
            for name, field in model.model_fields.items()
            if NoneType in get_args(field.annotation) and field.default is not None
        }
        for name, field in model.model_fields.items():
            if {field.validation_alias, field.serialization_alias} != {field.alias}:
                raise SetupError(f"RequestState.{name}: name its key with Field(alias=...) alone.")

    def strip_resets(self, sent: State, carried: State) -> State:
        """Remove the nulls in `sent` that reset a key to its default.

        `carried` is the conversation's state. A null is kept for a key that a run has cleared,
        because the caller is only sending back the value that it received.
        """
        return {
            key: value
            for key, value in sent.items()
            if value is not None or (key in self.clearable_keys and carried.get(key) is None)
        }

    def merge_sources(self, sent: State, carried: State, echoed: State) -> tuple[State, State]:
        """Return the state that a turn inherits, and the state delta that it starts with.

        The caller's values (`sent`) override the conversation's (`carried`), which override the
        defaults. A key that the caller or a default sets to None is omitted. `echoed` holds values
        that the function returned earlier, and serves only to satisfy required keys.
        """
        sent = {
            key: carried.get(key, echoed[key]) for key in self.required_keys & echoed.keys()
        } | sent
        validated = self.validate(self.strip_resets(sent, carried))
        applied = {
            key: value for key, value in validated.items() if key in sent or key not in carried
        }
        cleared_keys = {key for key, value in applied.items() if value is None}
        inherited = {key: value for key, value in carried.items() if key not in cleared_keys}
        return inherited, {
            key: value for key, value in applied.items() if value != inherited.get(key)
        }

    def validate(self, sent: State) -> State:
        """Validate a caller's state, and fill in the defaults."""
        if unknown_keys := [key for key in sent if key not in self.keys]:
            declared = ", ".join(self.keys) or "none"
            detail = f"The agent's RequestState declares no such key. It declares: {declared}."
            raise build_invalid_request_error(
                *(build_field_error(["state_delta", key], detail) for key in unknown_keys[:20])
            )
        with translate_validation_errors("state_delta"):
            state = self.model.model_validate_json(to_json(sent), by_name=True)
        # An instruction would show an enum as `Tier.GOLD`.
        values = state.model_dump(by_alias=True)
        return {
            key: value.value if isinstance(value, Enum) else value for key, value in values.items()
        }

    def get_public_state(self, state: State) -> State:
        """Return the declared keys of `state`, except `temp:` keys, as JSON data."""
        declared = {key: value for key, value in strip_temp_keys(state).items() if key in self.keys}
        return {
            key: require_json_data(f"The state key {key!r}", value)
            for key, value in declared.items()
        }


def add_echo_hashes(snapshot: State, sent: State) -> State:
    """Add hashes to `snapshot` that distinguish echoed values from those the front end has set."""
    hashes = {key: hash_value(value) for key, value in snapshot.items()}
    echo_hashes = {
        key: digest
        for key, digest in hashes.items()
        if key not in sent or digest != hash_value(sent[key])
    }
    return snapshot | ({HASHES_KEY: echo_hashes} if echo_hashes else {})


def split_echoed_state(state: State) -> tuple[State, State]:
    """Split a front end's `state` into values that it set and values echoed from the function."""
    client_state = dict(state)
    hashes = stored if isinstance(stored := client_state.pop(HASHES_KEY, None), dict) else {}
    echoed_keys = [
        key
        for key in hashes
        if key in client_state and hashes[key] == hash_value(client_state[key])
    ]
    return client_state, {key: client_state.pop(key) for key in echoed_keys}


def hash_value(value: Any) -> str:
    """Hash JSON data. The hash survives a round trip through JavaScript, which has only floats."""
    return compute_digest(json.loads(json.dumps(value), parse_int=float))[:16]


def check_state_size(state: State, max_body_bytes: int) -> None:
    """Raise `reply_too_large` if the caller could not send `state` back in a request."""
    size = JsonSize.measure(to_json(state))
    if size.length > max_body_bytes or size.values > MAX_VALUES:
        largest = max(state, key=lambda key: len(to_json(state[key])))
        detail = f"The state is too large to be sent back. Store less in the key {largest!r}."
        raise ProblemError("reply_too_large", detail)
