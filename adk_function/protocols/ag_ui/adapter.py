"""The AG-UI route."""

from dataclasses import replace

from starlette.requests import Request

from adk_function.context import RequestContext
from adk_function.errors import build_continuation_error
from adk_function.models.messages import ContextTurn
from adk_function.models.reply import Eviction
from adk_function.models.run import ConversationInput
from adk_function.models.state import split_echoed_state
from adk_function.protocols.ag_ui.encoder import AgUiEncoder
from adk_function.protocols.ag_ui.request import AgUiInput, parse_ag_ui_input
from adk_function.protocols.base import (
    SSE_EVENT_SCHEMA,
    ParsedRequest,
    ProtocolAdapter,
    Route,
    parse_json_body,
    read_idempotency_key,
)
from adk_function.protocols.encoding import EVENT_STREAM
from adk_function.protocols.shared.messages import CONTEXT_LABEL
from adk_function.protocols.shared.threads import build_thread_request

CLEARED_TURNS = Eviction(kind="tool_result", name="all of the answers without a token", bytes=0)


class AgUiAdapter(ProtocolAdapter):
    """Parses a thread of AG-UI messages."""

    body_too_large_hint = (
        "Remove attachments from the user's messages, the oldest first. Keep each message's "
        "encryptedValue."
    )

    def list_routes(self) -> list[Route]:
        """List `POST /ag-ui`."""
        schemas = {EVENT_STREAM: SSE_EVENT_SCHEMA}
        return [Route("POST", "/ag-ui", self.parse_request, "agUi", "AG-UI", AgUiInput, schemas)]

    async def parse_request(
        self, request: Request, body: bytes, context: RequestContext
    ) -> ParsedRequest:
        """Parse a run that continues the thread's tokens, with the messages after the last."""
        data = parse_json_body(request, body)
        if isinstance(data, dict) and data.get("resume") and not context.settings.approvals:
            raise build_continuation_error("resume")
        parsed = parse_ag_ui_input(data)
        values = [
            (index, message.encrypted_value)
            for index, message in enumerate(parsed.messages)
            if message.role == "assistant" and message.encrypted_value is not None
        ]
        tokens = [(index, token) for index, token in values if token]
        # The user has gone back to an answer whose token was cleared at the size limit.
        is_past_cleared_token = bool(values) and not values[-1][1]
        state, echoed_state = split_echoed_state(parsed.state)
        run_request = build_thread_request(
            list(enumerate(parsed.messages)),
            tokens,
            context.settings.file_uri_prefixes,
            conversation=ConversationInput(
                is_incremental=True,
                resends_files=True,
                request_bytes=len(body),
                can_replace_tokens=True,
                emits_checkpoints=True,
                can_replace_checkpoints=True,
                evictions=(CLEARED_TURNS,) if is_past_cleared_token else (),
            ),
            approvals=parsed.list_decisions(),
            state_delta=state | parsed.forwarded_props.state_delta,
            echoed_state=echoed_state,
            user_id=parsed.forwarded_props.user_id,
            session_id=parsed.thread_id,
            streaming=True,
            idempotency_key=read_idempotency_key(request),
        )
        if parsed.context:
            lines = "\n".join(f"{item.description}: {item.value}" for item in parsed.context)
            turn = ContextTurn(role="user", content=CONTEXT_LABEL + lines)
            run_request = replace(run_request, history=(*run_request.history, turn))
        message_ids = {token: parsed.messages[index].id for index, token in tokens}
        encoder = AgUiEncoder(parsed, list(message_ids.values()), run_request.approvals)
        return ParsedRequest(run_request, encoder)
