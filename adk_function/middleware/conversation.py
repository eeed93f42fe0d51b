"""Running a turn inside the conversation that its tokens hold."""

from dataclasses import replace

from adk_function.context import RequestContext
from adk_function.conversation.checkpoints import CheckpointEncoder
from adk_function.conversation.codec import ConversationCodec
from adk_function.conversation.decoder import DecodedConversation, decode_conversation
from adk_function.conversation.encoder import TurnEncoder
from adk_function.conversation.payload import ConversationPayload
from adk_function.conversation.turn import ConversationTurn
from adk_function.encryption import TokenCipher
from adk_function.errors import build_continuation_error
from adk_function.handler import Emit, Handler
from adk_function.hashing import compute_digest, hash_bytes
from adk_function.models.events import RunEvent, SessionChanged
from adk_function.models.messages import ContextTurn
from adk_function.models.run import ConversationInput, RunRequest, RunResult
from adk_function.runtime.request_session import create_empty_session


class ConversationMiddleware:
    """Decodes the request's tokens into a session for `inner`, and encodes the new turn."""

    def __init__(self, inner: Handler, codec: ConversationCodec, overlap_size: int) -> None:
        self.inner, self.codec, self.overlap_size = inner, codec, overlap_size

    async def __call__(self, request: RunRequest, context: RequestContext, emit: Emit) -> RunResult:
        """Run the request. If it has a conversation, add the new token to its outcome."""
        if (client := request.conversation) is None:
            return await self.inner(request, context, emit)
        if request.approvals and not context.settings.approvals:
            raise build_continuation_error("Without AGENT_APPROVALS=true, a decision")
        cipher = self.codec.create_cipher(request.user_id)
        if client.tokens:
            decoded = await decode_within_memory_budget(cipher, client, request, context)
            session = self.codec.read_session(decoded)
            if request.idempotency_key is None:
                context.operation_key = compute_digest(decoded.token_id, describe_parts(request))
        else:
            session = create_empty_session(context, request.user_id)
            decoded = DecodedConversation(ConversationPayload(session.id, session.user_id, {}))
        max_body_bytes = context.settings.max_body_bytes
        turn = ConversationTurn(
            request, client, cipher, decoded, session.events, self.overlap_size, max_body_bytes
        )
        checkpoints = None
        if client.emits_checkpoints:
            checkpoints = CheckpointEncoder(turn, context.response_budget.get_max_token_length())

        async def intercept_event(event: RunEvent) -> None:
            if checkpoints and isinstance(event, SessionChanged):
                event = checkpoints.encode_checkpoint(event)
            await emit(event)

        if decoded.payload.context:
            client = add_stored_context(client, decoded.payload.context, request)
        inner_request = replace(request, session=session, conversation=client)
        result = await self.inner(inner_request, context, intercept_event)
        assert result.session_update
        encoder = TurnEncoder(turn, context, checkpoints)
        return encoder.encode_result(result.outcome, result.session_update)


async def decode_within_memory_budget(
    cipher: TokenCipher, client: ConversationInput, request: RunRequest, context: RequestContext
) -> DecodedConversation:
    """Decode the client's tokens, and wait until there is memory to run the conversation."""
    files = [*client.resent_files, *(request.message.files if client.resends_files else ())]
    decoded = decode_conversation(cipher, client.tokens, files)
    async with context.cancel_scope.enforce_deadline():
        await context.reservation.grow_reservation(
            decoded.payload.estimated_bytes, waiting_bytes=3 * sum(map(len, client.tokens))
        )
    return decoded


def add_stored_context(
    client: ConversationInput, stored: list[str], request: RunRequest
) -> ConversationInput:
    """Add the system messages that the token holds, except those that the request repeats."""
    sent = (*client.earlier_context, *request.history)
    repeated = {turn.model_dump_json() for turn in sent if isinstance(turn, ContextTurn)}
    turns = (ContextTurn.model_validate_json(each) for each in stored if each not in repeated)
    return replace(client, earlier_context=(*turns, *client.earlier_context))


def describe_parts(request: RunRequest) -> list[object]:
    """Describe the parts that `request` adds to its conversation, with each file as a hash."""
    turns = [turn for turn in request.history if not isinstance(turn, ContextTurn)]
    return [
        (
            part.text,
            part.file_data and part.file_data.file_uri,
            part.inline_data and hash_bytes(part.inline_data.data),
        )
        for turn in (*turns, request.message)
        for part in turn.parts
    ]
