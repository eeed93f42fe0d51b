"""`POST /events`. Only a handled, queued or skipped event gets a 2xx, so others are redelivered."""

from starlette.requests import Request
from starlette.responses import Response

from adk_function.background.push import read_attempt, read_message_identity
from adk_function.background.run_request import build_run_request
from adk_function.context import RequestContext
from adk_function.errors import ProblemError, build_field_error, build_invalid_request_error
from adk_function.hooks import call_hook
from adk_function.idempotency.lease import build_unknown_outcome_error
from adk_function.idempotency.redrive import REDRIVE_HEADER, RedriveStore
from adk_function.models.delivery import Delivery
from adk_function.models.event_run import EventRequest, HandledResult
from adk_function.models.reply import Failure, Reply
from adk_function.models.run import RunResult
from adk_function.protocols.base import ParsedRequest, ProtocolAdapter, Route
from adk_function.protocols.encoding import JSON, ResponseEncoder, build_problem_response

MAX_TOKEN_FRACTION = 0.75
"""The fraction of the next background job that a reply's conversation token may fill."""
MAX_LOGGED_KEY_LENGTH = 1024
CONTENT_FIELDS = ("text", "state_delta", "artifacts", "conversation", "conversation_dropped")
"""The fields of a failure that hold the conversation's content."""


class EventsAdapter(ProtocolAdapter):
    """Parses Pub/Sub push messages, CloudEvents, and whatever the agent's `map_event` reads."""

    def list_routes(self) -> list[Route]:
        """List `POST /events`."""
        route = Route(
            "POST",
            "/events",
            self.parse_request,
            "handleEvent",
            "Pub/Sub push, CloudEvents and webhooks",
            body_schema={},
            response_schemas={JSON: Reply},
            accepts_idempotency_key=False,
            other_statuses={
                202: "The job was queued",
                204: "The event was skipped, or the job done",
            },
        )
        return [route]

    async def parse_request(
        self, request: Request, body: bytes, context: RequestContext
    ) -> ParsedRequest | Response:
        """Parse a job from the queue. Map any other event, and run, queue or skip it."""
        queue = self.app.queue
        if queued := await queue.receive_job(request.headers, body, context):
            job_request = await self.build_event_request(queued, request, body, context)
            encoder = JobEncoder(queue.max_job_bytes, is_redrive=job_request.redrive is not None)
            return ParsedRequest(job_request, encoder)
        mapped = await context.cancel_scope.run_until_cancelled(self.map_event(request, body))
        if not isinstance(mapped, Delivery):
            return mapped or Response(status_code=204)
        delivery = mapped.copy_as_json()  # `on_reply` gets JSON data, queued or not.
        event_request = await self.build_event_request(delivery, request, body, context)
        grant = event_request.redrive
        if identity := read_message_identity(request.headers, body):
            if not grant:
                await self.open_redrive_store(context).save_message_id(*identity)
            elif identity.message_id in delivery.key and not (grant.has_original_id or grant.force):
                raise build_unknown_outcome_error("The event's original key is unknown.")
        if grant or not delivery.background:  # A queued job would lose the grant.
            return ParsedRequest(event_request, ResponseEncoder())
        await queue.enqueue_job(event_request, context)
        return Response(status_code=202)

    async def build_event_request(
        self, delivery: Delivery, request: Request, body: bytes, context: RequestContext
    ) -> EventRequest:
        """Validate `delivery`, and add what `request` says about this attempt."""
        context.log_labels["event_key"] = str(delivery.key)[:MAX_LOGGED_KEY_LENGTH]
        fields = vars(build_run_request(delivery, self.app.root))
        if token := request.headers.get(REDRIVE_HEADER):
            grant = await self.open_redrive_store(context).load_grant(token, body)
            return EventRequest(**fields, redrive=grant)
        return EventRequest(**fields, attempt=read_attempt(request.headers, body))

    def open_redrive_store(self, context: RequestContext) -> RedriveStore:
        """Return the store of message ids and grants, or raise `idempotency_not_configured`."""
        timeout = context.cancel_scope.get_store_timeout()
        return RedriveStore(self.app.store.require_bucket(), timeout)

    async def map_event(self, request: Request, body: bytes) -> Delivery | Response | None:
        """Call the agent's `map_event`, or the default mapping."""
        rejection = build_invalid_request_error(
            build_field_error([], "The agent's map_event rejected this event.")
        )
        mapped = await call_hook(
            "map_event",
            self.app.agent.map_event or Delivery.read,
            request.headers,
            body,
            rejections={ValueError: rejection, PermissionError: rejection},
        )
        if mapped is None or isinstance(mapped, Delivery | Response):
            return mapped
        detail = "The agent's map_event must return a Delivery, a Response or None."
        raise ProblemError("agent_failed", detail, transient=False)


class JobEncoder(ResponseEncoder):
    """Answers the push of a queued job, without revealing the conversation's content."""

    def __init__(self, max_job_bytes: int, *, is_redrive: bool) -> None:
        self.max_job_bytes, self.is_redrive = max_job_bytes, is_redrive

    def encode_response(self, result: RunResult) -> Response:
        """Acknowledge a reply or a handled failure with 204. Encode others without content.

        A negative acknowledgement slows the whole subscription, so it is kept for a failure that
        needs another attempt or an operator. `make redrive` gets every failure, to report it.
        """
        outcome, is_handled = result.outcome, isinstance(result, HandledResult)
        if isinstance(outcome, Failure) and (
            outcome.side_effects or self.is_redrive or not is_handled
        ):
            return build_problem_response(outcome.model_copy(update=dict.fromkeys(CONTENT_FIELDS)))
        return Response(status_code=204)

    def get_max_token_length(self, remaining_bytes: int) -> int:
        """Return the length of a token that still fits in the next job."""
        return min(remaining_bytes, int(self.max_job_bytes * MAX_TOKEN_FRACTION))


ADAPTER = EventsAdapter
