"""The A2A routes. Each reply is a Message, and no task is stored."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from adk_function.context import RequestContext
from adk_function.errors import ProblemError
from adk_function.inspection.inputs import is_history_dependent
from adk_function.models.messages import Message
from adk_function.models.reply import Failure
from adk_function.models.request import NEW_CONVERSATION, check_item_counts, parse_conversation
from adk_function.models.run import RunRequest, RunResult
from adk_function.models.validation import list_child_objects, translate_validation_errors
from adk_function.protocols.a2a import errors
from adk_function.protocols.a2a.card import CARD_PATH, build_agent_card
from adk_function.protocols.a2a.messages import (
    A2AListParams,
    A2AParams,
    build_custom_metadata,
    build_result_message,
)
from adk_function.protocols.base import (
    OBJECT_SCHEMA,
    SSE_EVENT_SCHEMA,
    ParsedRequest,
    ProtocolAdapter,
    Route,
    parse_json_body,
    read_idempotency_key,
)
from adk_function.protocols.encoding import (
    EVENT_STREAM,
    JSON,
    Json,
    ResponseEncoder,
    build_json_response,
    encode_sse,
)
from adk_function.protocols.shared.json_rpc import UNPARSED_CALL, RpcCall
from adk_function.protocols.shared.messages import convert_parts
from adk_function.protocols.shared.security import describe_end_user_scheme
from adk_function.protocols.shared.urls import get_public_url

SINGLE_TURN_PATH, CONVERSATION_PATH = "/a2a", "/a2a/conversation"
SEND_METHODS = {"SendMessage", "message/send"}
STREAM_METHODS = {"SendStreamingMessage", "message/stream"}
LIST_METHODS = {"ListTasks", "tasks/list"}
REJECTED_METHODS = {
    **dict.fromkeys(("GetTask", "CancelTask", "SubscribeToTask"), errors.TASK_NOT_FOUND_ERROR),
    **dict.fromkeys(
        ("tasks/get", "tasks/cancel", "tasks/resubscribe"), errors.TASK_NOT_FOUND_ERROR
    ),
    "GetExtendedAgentCard": errors.EXTENDED_CARD_UNSUPPORTED_ERROR,
    "agent/getAuthenticatedExtendedCard": errors.EXTENDED_CARD_UNSUPPORTED_ERROR,
}
PUSH_FIELDS = ("taskPushNotificationConfig", "pushNotificationConfig")
MAX_LINE_BYTES = 4 * 2**20
"""The JavaScript SDK's client throws at a longer line in a stream."""


class A2AAdapter(ProtocolAdapter):
    """Serves other agents: single turns, or conversations whose token is the `contextId`."""

    def list_routes(self) -> list[Route]:
        """List the two endpoints, and the agent card of each."""
        schemas: Any = (RpcCall, {JSON: OBJECT_SCHEMA, EVENT_STREAM: SSE_EVENT_SCHEMA}, {})
        return [
            Route(
                "GET",
                CARD_PATH,
                partial(self.get_card, SINGLE_TURN_PATH),
                "a2aCard",
                "The A2A card, for one turn",
            ),
            Route(
                "POST",
                SINGLE_TURN_PATH,
                partial(self.parse_request, SINGLE_TURN_PATH),
                "a2a",
                "A2A, one turn at a time",
                *schemas,
            ),
            Route(
                "GET",
                CONVERSATION_PATH + CARD_PATH,
                partial(self.get_card, CONVERSATION_PATH),
                "a2aConversationCard",
                "The A2A card, for conversations",
            ),
            Route(
                "POST",
                CONVERSATION_PATH,
                partial(self.parse_request, CONVERSATION_PATH),
                "a2aConversation",
                "A2A, for clients that adopt the newest contextId",
                *schemas,
            ),
        ]

    async def get_card(
        self, path: str, request: Request, body: bytes, context: RequestContext
    ) -> Response:
        """Return the agent card of the endpoint at `path`."""
        scheme = describe_end_user_scheme(self.app.agent, context.settings)
        url = get_public_url(request, path)
        return build_json_response(build_agent_card(self.app.root, url, scheme))

    async def parse_request(
        self, path: str, request: Request, body: bytes, context: RequestContext
    ) -> ParsedRequest | Response:
        """Parse a call to `path` that sends a message, and answer any other call."""
        try:
            request.state.rpc_call = call = RpcCall.model_validate(parse_json_body(request, body))
        except ValueError:
            return build_rpc_response(UNPARSED_CALL, error=errors.INVALID_CALL_ERROR)
        version = request.headers.get("a2a-version", "").strip()
        if version and version.split(".")[:2] not in (["1", "0"], ["0", "3"], ["1"]):
            return build_rpc_response(call, error=errors.VERSION_UNSUPPORTED_ERROR)
        if "pushnotificationconfig" in call.method.lower():
            return build_rpc_response(call, error=errors.PUSH_UNSUPPORTED_ERROR)
        if call.method in LIST_METHODS:
            with translate_validation_errors("params"):
                page_size = A2AListParams.model_validate(call.params).page_size
            page: Json = {"tasks": [], "nextPageToken": "", "pageSize": page_size, "totalSize": 0}
            return build_rpc_response(call, result=page)
        if call.method not in SEND_METHODS | STREAM_METHODS:
            error = REJECTED_METHODS.get(call.method, errors.METHOD_NOT_FOUND_ERROR)
            return build_rpc_response(call, error=error)
        return self.parse_message(call, path, request, context)

    def parse_message(
        self, call: RpcCall, path: str, request: Request, context: RequestContext
    ) -> ParsedRequest | Response:
        """Parse a call that sends a message. Answer it with an error if it needs a stored task."""
        check_item_counts(1, len(list_child_objects("parts", call.params.get("message"))))
        with translate_validation_errors("params"):
            params = A2AParams.model_validate(call.params)
        if params.message.task_id or params.message.reference_task_ids:
            return build_rpc_response(call, error=errors.TASK_NOT_FOUND_ERROR)
        if any(map(params.configuration.get, PUSH_FIELDS)):
            return build_rpc_response(call, error=errors.PUSH_UNSUPPORTED_ERROR)
        prefixes = context.settings.file_uri_prefixes
        parts = convert_parts(params.message.parts, prefixes, "params", "message", "parts")
        with translate_validation_errors("params", "message"):
            message = Message(parts=parts)
        context_id, conversation = params.message.context_id, None
        if path == CONVERSATION_PATH:
            conversation = parse_conversation(context_id := context_id or NEW_CONVERSATION)
        elif context_id and is_history_dependent(self.app.root):
            raise ProblemError(
                "continuation_not_supported",
                f"No session is stored under a contextId here. For a conversation, use the card at "
                f"{CONVERSATION_PATH}{CARD_PATH}, and send the newest contextId with each message.",
            )
        run_request = RunRequest(
            message=message,
            conversation=conversation,
            idempotency_key=read_idempotency_key(request),
            custom_metadata=build_custom_metadata(call.params.get("metadata") or {}),
            **vars(params.metadata),
        )
        # A single turn also gets a contextId, so that a second turn can be detected and rejected.
        return ParsedRequest(run_request, A2AEncoder(call, context_id or context.request_id))

    def encode_error(self, failure: Failure, request: Request) -> Response:
        """Encode a rejection as a JSON-RPC error, with the call's id if that was parsed."""
        call = getattr(request.state, "rpc_call", UNPARSED_CALL)
        return build_rpc_response(call, error=errors.to_rpc_error(failure))


class A2AEncoder(ResponseEncoder):
    """Encodes the response to `call`. An outcome without a token gets `context_id`."""

    def __init__(self, call: RpcCall, context_id: str) -> None:
        self.call, self.context_id = call, context_id
        self.max_response_bytes = MAX_LINE_BYTES if call.method in STREAM_METHODS else None

    def encode_response(self, result: RunResult) -> Response:
        """Encode a Message, or an error for a failure that has no partial result.

        After an error, ADK's client sends the same message again with its next turn. So a failure
        after a side effect is also a Message, whose `contextId` includes the completed tool calls.
        """
        outcome = result.outcome
        if isinstance(outcome, Failure) and not outcome.has_partial_result:
            return build_rpc_response(self.call, error=errors.to_rpc_error(outcome))
        context_id, is_legacy = outcome.conversation or self.context_id, "/" in self.call.method
        message = build_result_message(outcome, context_id, is_legacy=is_legacy)
        return build_rpc_response(self.call, result=message)


def build_rpc_response(call: RpcCall, **fields: Json) -> Response:
    """Build the response to `call`. Its status is 200, or clients would hide an error's text."""
    body = call.build_response(**fields)
    if call.method in {*STREAM_METHODS, "SubscribeToTask", "tasks/resubscribe"}:
        return Response(encode_sse(body), media_type=EVENT_STREAM)
    return build_json_response(body)
