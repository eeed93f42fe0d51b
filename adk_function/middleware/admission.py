"""Holding back new runs while the process is short of memory."""

from adk_function.admission import MemoryGate
from adk_function.context import RequestContext
from adk_function.handler import Emit, Handler
from adk_function.models.run import RunRequest, RunResult


class AdmissionMiddleware:
    """Starts `inner` once `gate` admits the run. It never interrupts a run that has started."""

    def __init__(self, inner: Handler, gate: MemoryGate) -> None:
        self.inner, self.gate = inner, gate

    async def __call__(self, request: RunRequest, context: RequestContext, emit: Emit) -> RunResult:
        """Run the request, or raise `overloaded` if half of its remaining time passes first."""
        if self.gate.should_wait():
            scope = context.cancel_scope
            await scope.run_until_cancelled(self.gate.wait_for_memory(scope.remaining_seconds / 2))
        with self.gate.count_run():
            return await self.inner(request, context, emit)
