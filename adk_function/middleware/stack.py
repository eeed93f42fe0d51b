"""Building the handler: the executor inside its middleware."""

from google.adk.runners import Runner

from adk_function.admission import MemoryGate
from adk_function.conversation.codec import ConversationCodec
from adk_function.handler import Handler
from adk_function.idempotency.store import IdempotencyStore
from adk_function.middleware.admission import AdmissionMiddleware
from adk_function.middleware.approval import ApprovalMiddleware
from adk_function.middleware.blocked_history import BlockedHistoryMiddleware
from adk_function.middleware.conversation import ConversationMiddleware
from adk_function.middleware.idempotency import IdempotencyMiddleware
from adk_function.middleware.on_reply import OnReplyMiddleware
from adk_function.middleware.prepare import PrepareMiddleware
from adk_function.models.run import RunRequest
from adk_function.patches.runner import wrap_memory_service
from adk_function.runtime.executor import Executor
from adk_function.runtime.loader import AgentFolder
from adk_function.services.memory import SaveTrackingMemory
from adk_function.settings import Settings


class HandlerStack:
    """Holds `handler`, and the store and the codec that its middleware use."""

    def __init__(self, runner: Runner, agent: AgentFolder, settings: Settings) -> None:
        wrap_memory_service(runner, SaveTrackingMemory)
        self.state_schema = agent.state
        # Tokens of format 1 are bound to the app's name, and later ones to the directory's.
        self.codec = ConversationCodec(settings, agent.name, runner.app_name)
        self.store = IdempotencyStore(settings.idempotency_uri, runner.app_name, agent.state)
        compaction = runner.app and runner.app.events_compaction_config
        overlap_size = (compaction and compaction.overlap_size) or 0

        handler: Handler = Executor(runner, agent.state, settings)
        handler = AdmissionMiddleware(handler, MemoryGate())
        handler = ConversationMiddleware(handler, self.codec, overlap_size)
        handler = BlockedHistoryMiddleware(handler)
        handler = PrepareMiddleware(handler, runner.agent)
        handler = IdempotencyMiddleware(handler, self.store)
        if settings.approvals:
            handler = ApprovalMiddleware(handler, self.store, self.codec)
        if agent.on_reply:
            handler = OnReplyMiddleware(handler, self.store, agent.on_reply)
        self.handler = handler

    def validate_request(self, request: RunRequest) -> None:
        """Raise the `ProblemError` with which `handler` would reject a keyed request."""
        self.store.require_bucket()
        stored_state = {}
        if request.conversation:
            self.codec.create_cipher(request.user_id)
            if tokens := request.conversation.tokens:
                stored_state = self.codec.load_session(tokens, request.user_id).state
        if not (request.delivery and request.delivery.prepare):  # It may add required keys.
            self.state_schema.merge_sources(dict(request.state_delta), stored_state, {})
