"""Applying the principal to a request of any protocol. `state.py` does so for its state."""

from dataclasses import replace

from adk_function.context import RequestContext
from adk_function.handler import Emit, Handler
from adk_function.models.principal import Principal
from adk_function.models.run import RunRequest, RunResult
from adk_function.runtime.artifacts import escape_segment
from adk_function.settings import Settings

USER_ID_PLACEHOLDER = "{user_id}"
IDEMPOTENCY_KEY_PREFIX = "end-user\n"
"""Separates end users' records from those of trusted callers, whose replies hold all state.

No header can contain it. For stored records, it must never change.
"""


class EndUserMiddleware:
    """Replaces the fields of a request that only a trusted caller may choose."""

    def __init__(self, inner: Handler) -> None:
        self.inner = inner

    async def __call__(self, request: RunRequest, context: RequestContext, emit: Emit) -> RunResult:
        """Run the request as the context's principal, if there is one."""
        if context.principal:
            key = request.idempotency_key
            request = replace(
                request,
                user_id=context.principal.user_id,
                idempotency_key=key and IDEMPOTENCY_KEY_PREFIX + key,
                custom_metadata=None,
            )
        return await self.inner(request, context, emit)


def restrict_settings(settings: Settings, principal: Principal) -> Settings:
    """Return `settings` with only the file URI prefixes that belong to `principal`.

    The user id is escaped as in the artifact store, so it is exactly one path segment.
    """
    prefixes = [
        prefix.replace(USER_ID_PLACEHOLDER, escape_segment(principal.user_id))
        for prefix in settings.file_uri_prefixes
        if USER_ID_PLACEHOLDER in prefix
    ]
    return settings.model_copy(update={"file_uri_prefixes": prefixes})
