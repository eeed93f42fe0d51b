"""The state that an end user may set and read, and the state that their principal sets."""

import copy
import logging
from collections.abc import Mapping
from typing import Any

from pydantic import create_model

from adk_function.context import get_current_context
from adk_function.errors import (
    ProblemError,
    SetupError,
    build_field_error,
    build_invalid_request_error,
)
from adk_function.models.principal import Principal
from adk_function.models.state import State, StateSchema

logger = logging.getLogger("adk_function")

PRINCIPAL_KEYS_KEY = "_principal_keys"
"""The session state key that lists the keys which the principal set in the previous turn.

Conversation tokens store it. It is absent after a turn of a trusted caller.
"""


class EndUserStateSchema(StateSchema):
    """Limits `schema` to `client_keys` in each request that has a principal.

    All state enters a run through `merge_sources`, and leaves it through `get_public_state`.
    """

    def __init__(self, schema: StateSchema, client_keys: list[str]) -> None:
        super().__init__(schema.model)
        self.client_keys = client_keys
        if unknown_keys := [key for key in client_keys if key not in self.keys]:
            names = ", ".join(unknown_keys)
            raise SetupError(f"AGENT_CLIENT_STATE_KEYS: RequestState does not declare {names}.")

    def build_client_schema(self) -> StateSchema:
        """Build a schema with only the client keys, to describe the function to end users."""
        fields: dict[str, Any] = {
            name: (field.annotation, field)
            for name, field in self.model.model_fields.items()
            if (field.alias or name) in self.client_keys
        }
        return StateSchema(create_model(self.model.__name__, **fields))

    def merge_sources(self, sent: State, carried: State, echoed: State) -> tuple[State, State]:
        """Merge the principal's state over the other sources.

        A value that an earlier principal or a trusted caller may have set is not inherited, so a
        revoked role does not survive in a conversation token.
        """
        carried = dict(carried)
        trusted_keys = carried.pop(PRINCIPAL_KEYS_KEY, set(self.keys) - set(self.client_keys))
        if not (principal := get_current_principal()):
            return super().merge_sources(sent, carried, echoed)
        self.reject_other_keys(sent)
        state = copy.deepcopy(dict(principal.state))
        carried = {k: value for k, value in carried.items() if k in state or k not in trusted_keys}
        declared = {key: state.pop(key) for key in self.keys if key in state}
        try:
            inherited, delta = super().merge_sources(
                sent | declared, carried, self.select_client_keys(echoed)
            )
        except ProblemError as error:
            raise self.classify_error(error, principal) from None
        delta |= {key: value for key, value in state.items() if value != inherited.get(key)}
        return inherited | {PRINCIPAL_KEYS_KEY: sorted(principal.state)}, delta

    def get_public_state(self, state: State) -> State:
        """Return the keys of `state` that the current caller may read, as JSON data."""
        is_end_user = get_current_principal() is not None
        return super().get_public_state(self.select_client_keys(state) if is_end_user else state)

    def select_client_keys(self, state: Mapping[str, Any]) -> State:
        """Return the client keys of `state`."""
        return {key: value for key, value in state.items() if key in self.client_keys}

    def reject_other_keys(self, sent: State) -> None:
        """Raise `invalid_request` for a key that is not a client key, declared or not."""
        if other_keys := [key for key in sent if key not in self.client_keys]:
            allowed = ", ".join(self.client_keys) or "none"
            detail = f"An end user may set only the keys in AGENT_CLIENT_STATE_KEYS: {allowed}."
            raise build_invalid_request_error(
                *(build_field_error(["state_delta", key], detail) for key in other_keys[:20])
            )

    def classify_error(self, error: ProblemError, principal: Principal) -> ProblemError:
        """Return the validation `error`, or `agent_failed` if the client did not cause it."""
        server_pointers = tuple(
            f"{build_field_error(['state_delta', key], '').pointer}/"
            for key in self.keys
            if key in principal.state or key not in self.client_keys
        )
        causes = [each for each in error.errors if f"{each.pointer}/".startswith(server_pointers)]
        if not causes:
            return error
        logger.error("RequestState rejects the principal's state: %s", causes)
        return ProblemError(
            "agent_failed",
            "The state from the agent's authenticate_request does not satisfy RequestState. The "
            "log names the keys, under the request id.",
            transient=False,
        )


def get_current_principal() -> Principal | None:
    """Return the end user of the current request, or None for a trusted caller."""
    return context.principal if (context := get_current_context()) else None
