"""A lease on an idempotency key, which one request at a time holds across all instances.

A key has a sequence of numbered records, and the last record gives its stage:

    claimed -> acting -> done        acting: a side effect may have begun
    claimed -> done
    claimed -> free                  the run failed before any side effect
    acting or done -> claimed        `make redrive` runs a failure again

Each step creates the next number, which only one writer can do. So a stalled run whose lease was
taken over finds that its next number exists, and cannot reach `acting`.
"""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel

from adk_function.cancellation import CancelScope
from adk_function.errors import TRY_AGAIN, ProblemError
from adk_function.hashing import compute_digest
from adk_function.idempotency.bucket import Bucket
from adk_function.models.reply import Failure, Outcome
from adk_function.models.run import RunResult, TokenMetadata
from adk_function.models.validation import declare_optional_field

type Stage = Literal["claimed", "acting", "done", "free"]


class KeyRecord(BaseModel, defer_build=True):
    """One record of a key. This is a stored format."""

    version: Literal[1] = 1
    stage: Stage
    request_id: str
    fingerprint: str
    deadline: float
    """When the lease expires, in Unix time."""
    mount: str | None = declare_optional_field()
    """The mount path of the server that wrote it. A record without one applies to every server."""
    outcome: Outcome | None = declare_optional_field()
    token_metadata: TokenMetadata | None = declare_optional_field()
    attempt: int = 1
    """How many times the key has been claimed, since its first record or its last redrive."""
    side_effects: bool = True
    """Whether a run with this key may have had a side effect. Older records do not say."""
    redrive_id: str | None = declare_optional_field()
    """The last `make redrive` that claimed the key."""
    outcome_id: str | None = declare_optional_field()
    """In a record of `on_reply`: the request id of the outcome that it delivers."""


class IdempotencyLease:
    """One request's lease on `key`. It expires at the deadline of `cancel_scope`."""

    def __init__(self, bucket: Bucket, key: str, cancel_scope: CancelScope, **fields: Any) -> None:
        self.bucket, self.key, self.cancel_scope = bucket, key, cancel_scope
        self.next_number = 0
        self.grace_seconds: float = 0
        """How long after the deadline a call to the store may end."""
        self.lock = asyncio.Lock()
        deadline = time.time() + cancel_scope.remaining_seconds
        self.record = KeyRecord(stage="claimed", deadline=deadline, side_effects=False, **fields)

    @property
    def timeout(self) -> float:
        """The timeout of the next call to the store."""
        return self.cancel_scope.get_store_timeout(self.grace_seconds)

    async def acquire_key(
        self, can_rerun: Callable[[KeyRecord], bool] = lambda _: False
    ) -> KeyRecord | None:
        """Acquire the lease and return None, or return the record that prevents that.

        Such a record is `done`, or `acting` with an expired lease, and `can_rerun` is false for it.
        Raises `request_in_progress` or `idempotency_key_reused`.
        """
        if await self.create_record(self.record):
            return None
        names = await self.bucket.list_names(self.key, self.timeout)
        self.next_number = max(map(int, names), default=0)
        last = await self.read_record()
        if last.request_id == self.record.request_id:  # The client retried a successful write.
            self.next_number += 1
            return None
        if last.mount not in (None, self.record.mount):  # Another mounted server uses this key.
            self.key, self.next_number = compute_digest(self.key, self.record.mount), 0
            return await self.acquire_key(can_rerun)
        self.next_number += 1
        if last.stage != "free":
            if last.fingerprint != self.record.fingerprint:
                raise ProblemError("idempotency_key_reused", "Use a new key for a new request.")
            if last.stage != "done" and time.time() < last.deadline:
                raise build_in_progress_error()
            if last.stage != "claimed" and not can_rerun(last):
                self.record.side_effects = True  # In case this request stores `outcome_unknown`.
                return last
        self.inherit_record(last)
        await self.advance_stage("claimed")
        return None

    def inherit_record(self, last: KeyRecord) -> None:
        """Carry over to this lease's records what `last` knows about the key's earlier runs."""
        record = self.record
        record.redrive_id = record.redrive_id or last.redrive_id
        if record.redrive_id == last.redrive_id:
            record.attempt = last.attempt + 1
        # Only a redrive gets past a side effect, so any other claim or release had none before it.
        if last.redrive_id or last.stage in {"acting", "done"}:
            record.side_effects = last.side_effects

    async def record_side_effect(self) -> None:
        """Record that a side effect is about to begin."""
        async with self.lock:  # Parallel tool calls start together.
            if self.record.stage != "acting":
                await self.advance_stage("acting")

    async def advance_stage(self, stage: Stage, result: RunResult | None = None) -> None:
        """Write the next record. Raises `request_in_progress` if the lease was taken over."""
        stored: dict[str, Any] = {"stage": stage}
        outcome = result and result.outcome
        if stage == "acting" or (isinstance(outcome, Failure) and outcome.side_effects):
            self.record.side_effects = True
        if result:
            stored |= {"outcome": result.outcome, "token_metadata": result.token_metadata}
        while not await self.create_record(self.record.model_copy(update=stored)):
            existing = await self.read_record()
            if existing.request_id != self.record.request_id:
                raise build_in_progress_error()
            self.next_number += 1  # An earlier write of ours succeeded after its timeout.
            if existing.stage == stage:
                break
        self.record.stage = stage

    async def create_record(self, record: KeyRecord) -> bool:
        """Write `record` under the next number. Return False if that number exists."""
        path, data = f"{self.key}/{self.next_number}", record.model_dump_json().encode()
        is_created = await self.bucket.create_object(path, data, self.timeout)
        self.next_number += is_created
        return is_created

    async def read_record(self) -> KeyRecord:
        """Read the record that has the next number."""
        data = await self.bucket.read_object(f"{self.key}/{self.next_number}", self.timeout)
        try:
            return KeyRecord.model_validate(json.loads(data))  # pydantic's parser nests less deep.
        except ValueError:
            reason = "This key's record is damaged, or from a newer version."
            raise build_unknown_outcome_error(reason) from None


def build_unknown_outcome_error(reason: str) -> ProblemError:
    """Build the error for a key whose run may have had side effects and stored no outcome."""
    detail = f"{reason} Check what happened before you use a new key."
    return ProblemError("outcome_unknown", detail, has_side_effects=True)


def build_in_progress_error() -> ProblemError:
    """Build the error for a key whose lease another request holds."""
    return ProblemError("request_in_progress", TRY_AGAIN, retry_after=2)
