"""The function's own protocol: `POST /`."""

from starlette.requests import Request

from adk_function.context import RequestContext
from adk_function.models.events import (
    ReasoningDelta,
    StreamEvent,
    TextDelta,
    TextStart,
    ToolCallResult,
    ToolCallStart,
)
from adk_function.models.reply import Outcome, Reply
from adk_function.models.request import AgentRequest, DecisionRequest, parse_agent_request
from adk_function.protocols.base import (
    SSE_EVENT_SCHEMA,
    ParsedRequest,
    ProtocolAdapter,
    Route,
    Schema,
    parse_json_body,
    read_idempotency_key,
)
from adk_function.protocols.encoding import EVENT_STREAM, JSON, ResponseEncoder, encode_sse


class NativeAdapter(ProtocolAdapter):
    """Parses an `AgentRequest`."""

    @property
    def body_model(self) -> type[AgentRequest]:
        """The model of the request's body."""
        return DecisionRequest if self.app.settings.approvals else AgentRequest

    def list_routes(self) -> list[Route]:
        """List `POST /`."""
        schemas: dict[str, Schema] = {JSON: Reply, EVENT_STREAM: SSE_EVENT_SCHEMA}
        return [
            Route("POST", "/", self.parse_request, "run", "Run the agent", self.body_model, schemas)
        ]

    async def parse_request(
        self, request: Request, body: bytes, context: RequestContext
    ) -> ParsedRequest:
        """Parse the body. `Accept: text/event-stream` also asks for a stream."""
        parsed = parse_agent_request(parse_json_body(request, body), self.body_model)
        parsed.check_file_uris(context.settings.file_uri_prefixes)
        if EVENT_STREAM in request.headers.get("accept", "").lower():
            parsed.streaming = True
        return ParsedRequest(
            parsed.to_run_request(idempotency_key=read_idempotency_key(request)),
            NativeEncoder(shows_steps=bool(context.settings.show_steps)),
        )


class NativeEncoder(ResponseEncoder):
    """Streams the answer and the names of tools. With `shows_steps`, it streams every message."""

    def __init__(self, *, shows_steps: bool) -> None:
        self.shows_steps = shows_steps
        self.author: str | None = None
        self.has_text = False
        """The open message has had a delta."""

    def should_stream_message(self, start: TextStart) -> bool:
        """Whether the message is the answer. The reply has the intermediate messages."""
        return self.shows_steps or not start.is_intermediate

    def list_texts(self, outcome: Outcome) -> list[str]:
        """List only the answer, unless all steps are shown."""
        return super().list_texts(outcome) if self.shows_steps else [outcome.text or ""]

    def encode_event(self, event: StreamEvent) -> str:
        """Encode `event` as a `delta`, `tool`, `tool_result` or `reasoning` event."""
        match event:
            case TextStart(author):
                self.author, self.has_text = author, False
            case TextDelta(text) if self.shows_steps:
                data = {"text": text, "author": self.author, "continues": self.has_text}
                self.has_text = True
                return encode_sse(data, "delta")
            case TextDelta(text):
                return encode_sse({"text": text}, "delta")
            case ToolCallStart(name=name, arguments=None):
                return encode_sse({"name": name}, "tool")
            case ToolCallStart(call_id, name, arguments):
                return encode_sse({"id": call_id, "name": name, "arguments": arguments}, "tool")
            case ToolCallResult(call_id, name, result, is_error, is_visible=True):
                data = {"id": call_id, "name": name, "result": result, "is_error": is_error}
                return encode_sse(data, "tool_result")
            case ReasoningDelta(text):
                return encode_sse({"text": text}, "reasoning")
        return ""


ADAPTER = NativeAdapter
