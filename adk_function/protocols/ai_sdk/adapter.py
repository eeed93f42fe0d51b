"""The AI SDK route."""

from starlette.requests import Request

from adk_function.context import RequestContext
from adk_function.models.run import ConversationInput
from adk_function.protocols.ai_sdk.encoder import AiSdkEncoder
from adk_function.protocols.ai_sdk.request import UiChatInput, parse_chat_input
from adk_function.protocols.base import (
    SSE_EVENT_SCHEMA,
    ParsedRequest,
    ProtocolAdapter,
    Route,
    parse_json_body,
    read_idempotency_key,
)
from adk_function.protocols.encoding import EVENT_STREAM
from adk_function.protocols.shared.threads import build_thread_request


class AiSdkAdapter(ProtocolAdapter):
    """Parses a chat of UI messages."""

    body_too_large_hint = (
        "Remove the parts of earlier answers, and then the user's files, the oldest first. Keep "
        "each message's metadata."
    )

    def list_routes(self) -> list[Route]:
        """List `POST /ai-sdk`."""
        schemas = {EVENT_STREAM: SSE_EVENT_SCHEMA}
        return [
            Route("POST", "/ai-sdk", self.parse_request, "aiSdk", "AI SDK", UiChatInput, schemas)
        ]

    async def parse_request(
        self, request: Request, body: bytes, context: RequestContext
    ) -> ParsedRequest:
        """Parse a run that continues the chat's last token, with a message or with decisions."""
        chat = parse_chat_input(parse_json_body(request, body))
        last_message = chat.messages[-1]
        if decisions := last_message.list_decisions():
            # Decisions that are sent again after a Stop still apply to the paused run's token.
            last_message.metadata = last_message.metadata.model_copy(update={"checkpoints": {}})
        messages = list(enumerate(chat.messages))
        run_request = build_thread_request(
            messages,
            [(index, token) for index, each in messages for token in each.metadata.list_tokens()],
            context.settings.file_uri_prefixes,
            conversation=ConversationInput(
                is_incremental=True,
                resends_files=True,
                request_bytes=len(body),
                emits_checkpoints=True,
                can_replace_checkpoints=True,
            ),
            approvals=decisions,
            state_delta=chat.state_delta,
            user_id=chat.user_id,
            session_id=chat.id,
            streaming=True,
            idempotency_key=read_idempotency_key(request),
        )
        continuation_index = len(last_message.metadata.continuations) if decisions else None
        encoder = AiSdkEncoder(context.request_id, decisions, continuation_index)
        return ParsedRequest(run_request, encoder)
