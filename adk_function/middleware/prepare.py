"""Calling a delivery's `prepare` before its run."""

from dataclasses import replace

from google.adk.workflow import BaseNode
from pydantic_core import to_json

from adk_function.background.run_request import build_run_request
from adk_function.context import RequestContext
from adk_function.errors import ProblemError
from adk_function.handler import Emit, Handler
from adk_function.hooks import call_hook
from adk_function.models.delivery import Delivery
from adk_function.models.json_parsing import JsonSize
from adk_function.models.run import RunRequest, RunResult

FIXED_FIELDS = ("key", "user_id", "conversation")
"""The fields of a delivery that `prepare` must not change."""


class PrepareMiddleware:
    """Gives `inner` the message, history and state that the delivery's `prepare` returns."""

    def __init__(self, inner: Handler, root: BaseNode) -> None:
        self.inner, self.root = inner, root

    async def __call__(self, request: RunRequest, context: RequestContext, emit: Emit) -> RunResult:
        """Run the request. If its delivery has a `prepare`, call that first."""
        if request.delivery and request.delivery.prepare:
            prepared = await context.cancel_scope.run_until_cancelled(
                self.prepare_request(request.delivery, context)
            )
            request = replace(
                request,
                message=prepared.message,
                history=prepared.history,
                state_delta=prepared.state_delta,
            )
        return await self.inner(request, context, emit)

    async def prepare_request(self, delivery: Delivery, context: RequestContext) -> RunRequest:
        """Call `prepare` with a memory reservation, and validate its result.

        The result's size is unknown beforehand, so the call reserves that of the largest body.
        """
        reservation = context.reservation
        job_bytes = reservation.running
        allowance = job_bytes + context.settings.max_body_bytes
        await reservation.grow_reservation(allowance, waiting_bytes=job_bytes)
        prepared = await call_prepare(delivery)
        size = JsonSize.measure(to_json(prepared.get_data_fields()))
        await reservation.grow_reservation(size.estimated_bytes, waiting_bytes=size.length)
        reservation.set_reserved_bytes(running=size.estimated_bytes)
        return build_run_request(prepared, self.root)


async def call_prepare(delivery: Delivery) -> Delivery:
    """Call `prepare` with a copy of `delivery`, and return its result as JSON data."""
    assert delivery.prepare
    prepared = await call_hook("prepare", delivery.prepare, delivery.copy_as_json())
    if not isinstance(prepared, Delivery) or any(
        getattr(prepared, name) != getattr(delivery, name) for name in FIXED_FIELDS
    ):
        detail = "prepare must return a Delivery with the same key, user_id and conversation."
        raise ProblemError("agent_failed", detail, transient=False)
    return replace(prepared, prepare=None).copy_as_json()
