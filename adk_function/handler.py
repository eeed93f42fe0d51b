"""The one signature that the executor and every middleware share.

A middleware is a `Handler` that wraps a `Handler`. It intercepts events by wrapping `emit`, as ASGI
middleware wraps `send`. `emit` is awaited, so a tool waits until its lease and its checkpoint token
are written.

A handler raises `ProblemError` for a request that it rejects. A run that starts and then fails
returns a `RunResult` whose outcome is a `Failure`.
"""

from collections.abc import Awaitable, Callable

from adk_function.context import RequestContext
from adk_function.models.events import RunEvent
from adk_function.models.run import RunRequest, RunResult

type Emit = Callable[[RunEvent], Awaitable[None]]
type Handler = Callable[[RunRequest, RequestContext, Emit], Awaitable[RunResult]]
