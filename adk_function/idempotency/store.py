"""The idempotency records of one function."""

import os

from adk_function.cancellation import CancelScope
from adk_function.context import RequestContext
from adk_function.errors import ProblemError
from adk_function.hashing import compute_digest
from adk_function.idempotency.bucket import Bucket
from adk_function.idempotency.lease import IdempotencyLease
from adk_function.models.request import NEW_CONVERSATION, AgentRequest
from adk_function.models.run import RunRequest
from adk_function.models.state import StateSchema, strip_temp_keys

FILE_NAME_FIELDS = {"parts": {"__all__": {"inline_data": {"display_name"}}}}


class IdempotencyStore:
    """Creates leases on the keys in the bucket at `uri`. With no `uri`, it rejects every key."""

    def __init__(self, uri: str | None, app_name: str, state_schema: StateSchema) -> None:
        self.bucket = Bucket(uri) if uri else None
        self.function_name = os.getenv("K_SERVICE") or app_name
        self.state_schema = state_schema

    def require_bucket(self) -> Bucket:
        """Return the bucket, or raise `idempotency_not_configured`."""
        if self.bucket is None:
            raise ProblemError(
                "idempotency_not_configured",
                "An event, or a request with an Idempotency-Key header, requires an idempotency "
                "store, but AGENT_IDEMPOTENCY_URI is not set.",
            )
        return self.bucket

    def compute_key(self, request: RunRequest) -> str:
        """Return the name of the request's records. For stored records, this must never change."""
        is_event = request.delivery is not None
        return compute_digest(
            self.function_name, is_event, request.user_id, request.idempotency_key
        )

    def create_lease(
        self, key: str, request: RunRequest, context: RequestContext, cancel_scope: CancelScope
    ) -> IdempotencyLease:
        """Create a lease on `key` that expires with `cancel_scope`. It is not yet acquired."""
        return IdempotencyLease(
            self.require_bucket(),
            key,
            cancel_scope,
            request_id=context.request_id,
            fingerprint=self.compute_fingerprint(request),
            mount=None if request.approvals else context.mount_path,  # A token is valid at any.
        )

    def compute_fingerprint(self, request: RunRequest) -> str:
        """Hash what makes two requests the same. For stored records, this must never change."""
        if request.delivery:
            return "event"
        if request.approvals:
            return compute_digest({d.id: [d.approved, d.payload] for d in request.approvals})
        body = AgentRequest.model_construct(
            new_message=request.message, history=list(request.history)
        )
        messages = body.model_dump_json(
            include={"new_message", "history"},
            exclude={"new_message": FILE_NAME_FIELDS, "history": {"__all__": FILE_NAME_FIELDS}},
        )
        state, conversation = dict(request.state_delta), request.conversation
        # A null equals an absent key, unless there is a conversation whose value it resets.
        if not (conversation and conversation.tokens):
            state = self.state_schema.strip_resets(state, carried={})
        last_token = (NEW_CONVERSATION, *conversation.tokens)[-1:] if conversation else ()
        return compute_digest(messages, strip_temp_keys(state), *last_token)
