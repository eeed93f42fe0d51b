"""Converting a `Delivery` to the `RunRequest` that it asks for."""

from dataclasses import replace

from google.adk.workflow import BaseNode

from adk_function.errors import ProblemError, build_field_error, build_invalid_request_error
from adk_function.inspection.inputs import has_structured_input
from adk_function.models.delivery import Delivery, to_text
from adk_function.models.messages import Part, Turn
from adk_function.models.request import parse_agent_request
from adk_function.models.run import NO_MESSAGE, RunRequest


def build_run_request(delivery: Delivery, root: BaseNode) -> RunRequest:
    """Validate `delivery`, and convert it for the agent `root`. Raises `ProblemError`.

    With `prepare`, the request has no message, history or state. `PrepareMiddleware` adds them.
    """
    if not delivery.key:
        detail = "The event has no id by which to recognise a redelivery."
        raise build_invalid_request_error(build_field_error([], detail))
    if not (isinstance(delivery.max_attempts, int) and delivery.max_attempts > 0):
        detail = "The Delivery's max_attempts must be a positive integer."
        raise ProblemError("agent_failed", detail, transient=False)
    if delivery.prepare:
        placeholder = replace(delivery, message="-", history=[], state={}, prepare=None)
        return replace(build_run_request(placeholder, root), message=NO_MESSAGE, delivery=delivery)
    fields = {name: vars(delivery)[name] for name in ("history", "conversation", "user_id")}
    parsed = parse_agent_request(
        {"new_message": delivery.message, "state_delta": delivery.state, **fields}
    )
    if delivery.attributes:
        attributes = Part(text=f"The event's attributes: {to_text(delivery.attributes)}\n")
        if has_structured_input(root):
            parsed.history.append(Turn(role="user", parts=[attributes]))
        else:
            parsed.new_message.parts.insert(0, attributes)
    return parsed.to_run_request(idempotency_key=delivery.key, delivery=delivery)
