"""The JSON of a queued job: `{"version": N, "delivery": {...}}`. This is a stored format.

Version 2 adds `prepare`, as an import path, and `max_attempts`. A job that needs neither is written
as version 1, so that an instance of the previous release can run it during a deploy.
"""

from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any, NoReturn

from pydantic_core import from_json, to_json

from adk_function.errors import ProblemError
from adk_function.models.delivery import DEFAULT_MAX_ATTEMPTS, Delivery


def encode_job(delivery: Delivery) -> bytes:
    """Serialize `delivery`. Raises `agent_failed` if its `prepare` has no import path."""
    fields = delivery.get_data_fields()
    if delivery.prepare is None and delivery.max_attempts == DEFAULT_MAX_ATTEMPTS:
        del fields["max_attempts"]
        return to_json({"version": 1, "delivery": fields})
    fields["prepare"] = get_import_path(delivery.prepare) if delivery.prepare else None
    return to_json({"version": 2, "delivery": fields})


def decode_job(payload: bytes) -> Delivery | None:
    """Parse an authenticated job. Return None if its version is unknown."""
    job = from_json(payload)
    if job["version"] not in {1, 2}:
        return None
    path = job["delivery"].pop("prepare", None)
    return Delivery(**job["delivery"], prepare=import_prepare(path) if path else None)


def get_import_path(function: Any) -> str:
    """Return the `module:name` that imports `function`, or raise `agent_failed`."""
    with suppress(AttributeError, ImportError, ValueError):
        path = f"{function.__module__}:{function.__qualname__}"
        if resolve_name(path) == function:
            return path
    detail = (
        "The prepare of a background Delivery must be a module-level function, because the job "
        "stores its import path. It cannot be a lambda, a closure, a partial or a bound method. "
        "Pass its data in the Delivery's context."
    )
    raise ProblemError("agent_failed", detail, transient=False)


def import_prepare(path: str) -> Callable[[Delivery], Any]:
    """Import the function at `path`. If a deploy has removed it, return a function that raises.

    The job then fails as if `prepare` had raised, so its failure still reaches `on_reply`.
    """

    def raise_import_error(_: Delivery) -> NoReturn:
        raise ProblemError("agent_failed", f"The job's prepare, {path}, cannot be imported.")

    try:
        function: Callable[[Delivery], Any] = resolve_name(path)
    except AttributeError, ImportError:
        return raise_import_error
    return function
