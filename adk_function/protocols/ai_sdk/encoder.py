"""Encoding a run as the chunks of one UI message."""

from collections.abc import Iterable, Iterator

import pybase64

from adk_function.models.approvals import ApprovalDecision
from adk_function.models.events import (
    ApprovalRequest,
    ConversationCheckpoint,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    StreamEvent,
    TextDelta,
    TextEnd,
    TextStart,
    ToolCallResult,
    ToolCallStart,
)
from adk_function.models.reply import Failure, Outcome, Reply
from adk_function.models.run import RunResult
from adk_function.protocols.encoding import Json, ResponseEncoder, encode_sse
from adk_function.protocols.shared.citations import iter_sources

CHUNK_TYPES: dict[type, str] = {
    TextStart: "text-start",
    TextDelta: "text-delta",
    TextEnd: "text-end",
    ReasoningStart: "reasoning-start",
    ReasoningDelta: "reasoning-delta",
    ReasoningEnd: "reasoning-end",
}
OMITTED_RESULT_FIELDS: Json = {
    "conversation": True,
    "state_delta": True,
    "content": True,
    "artifacts": {"__all__": {"data"}},
}
"""The fields of an outcome that other chunks carry."""


class AiSdkEncoder(ResponseEncoder):
    """Encodes text, tools, files and state as parts, and tokens as the message's metadata.

    A run with `decisions` extends the message that requested them. The paused run's token must
    stay on that message, so the new token goes to `continuations[continuation_index]`.
    """

    stream_headers = frozendict({"x-vercel-ai-ui-message-stream": "v1"})

    def __init__(
        self, request_id: str, decisions: list[ApprovalDecision], continuation_index: int | None
    ) -> None:
        self.request_id, self.continuation_index = request_id, continuation_index
        self.open_decisions = {decision.id: decision.approved for decision in decisions}
        """Whether each call was approved, until its tool part has a result."""
        self.has_started = self.has_sent_state = False
        self.part_id = ""
        """The id of the open text or reasoning part."""

    def should_open_stream(self, outcome: Outcome) -> bool:
        """Whether the outcome has text or a token, which the client must keep."""
        return outcome.text is not None or outcome.conversation is not None

    def encode_event(self, event: StreamEvent) -> str:
        """Encode one event of the run."""
        frames = self.encode_chunks(self.convert_event(event))
        self.has_started |= bool(frames)
        return frames

    def encode_stream_end(self, result: RunResult) -> str:
        """Encode the token, the remaining parts and the end of the message."""
        return self.encode_chunks(self.convert_outcome(result.outcome)) + "data: [DONE]\n\n"

    def encode_chunks(self, chunks: Iterable[Json]) -> str:
        """Encode `chunks`, after `start` if they are the first."""
        frames = "".join(map(encode_sse, chunks))
        return frames if self.has_started or not frames else encode_sse({"type": "start"}) + frames

    def convert_event(self, event: StreamEvent) -> Iterator[Json]:
        """Yield the chunks for `event`."""
        match event:
            case TextStart() | ReasoningStart():
                self.part_id = event.id
                yield {"type": CHUNK_TYPES[type(event)], "id": self.part_id}
            case TextDelta(text) | ReasoningDelta(text):
                yield {"type": CHUNK_TYPES[type(event)], "id": self.part_id, "delta": text}
            case TextEnd() | ReasoningEnd():
                yield {"type": CHUNK_TYPES[type(event)], "id": self.part_id}
            case ToolCallStart() | ToolCallResult():
                yield from self.convert_tool_event(event)
            case ConversationCheckpoint(token, state, index):
                yield build_metadata_chunk({"checkpoints": {str(index): token}})
                yield from self.iter_state_chunks(state)
                self.has_sent_state |= bool(state)
            case ApprovalRequest(approval):
                yield build_input_chunk(approval.id, approval.tool, approval.arguments)
                ids = {"approvalId": approval.id, "toolCallId": approval.id}
                yield {"type": "tool-approval-request", **ids, "reason": approval.hint}

    def convert_tool_event(self, event: ToolCallStart | ToolCallResult) -> Iterator[Json]:
        """Yield the chunks for a tool call. A call that is not visible only reports its name."""
        match event:
            case ToolCallStart(call_id) if call_id in self.open_decisions:
                pass  # The approval request created the part.
            case ToolCallStart(call_id, name, dict(arguments)):
                yield build_input_chunk(call_id, name, arguments)
            case ToolCallResult(call_id) if event.is_visible or call_id in self.open_decisions:
                self.open_decisions.pop(call_id, None)
                yield build_output_chunk(call_id, event.result, is_error=event.is_error)
            case _:
                is_running = isinstance(event, ToolCallStart)
                data = {"id": event.id, "name": event.name, "is_running": is_running}
                yield {"type": "data-tool", "data": data, "transient": True}

    def convert_outcome(self, outcome: Outcome) -> Iterator[Json]:
        """Yield the last chunks. `error` comes last, because the client drops what follows it."""
        yield build_metadata_chunk(self.build_metadata(outcome))
        if outcome.conversation:  # Otherwise the client can send its decisions again.
            yield from self.iter_decision_chunks(outcome)
            yield from self.iter_state_chunks(outcome.state_delta)
        yield from iter_file_chunks(outcome, self.max_resent_bytes)
        if isinstance(outcome, Reply):
            for index, url, title in iter_sources(outcome):
                source_id = f"{self.request_id}-source-{index}"
                yield {"type": "source-url", "sourceId": source_id, "url": url, "title": title}
        fields = outcome.model_dump(mode="json", exclude=OMITTED_RESULT_FIELDS)
        yield {"type": "data-result", "data": fields, "transient": True}
        if isinstance(outcome, Failure):
            yield {"type": "error", "errorText": outcome.detail}
        else:
            reason = "tool-calls" if outcome.pending_approvals else "stop"
            yield {"type": "finish", "finishReason": reason}

    def build_metadata(self, outcome: Outcome) -> Json:
        """Build the metadata of `outcome`. Its token replaces the run's checkpoints."""
        metadata = outcome.model_dump(mode="json", include={"request_id", "conversation_dropped"})
        if not (token := outcome.conversation):
            return metadata
        if (index := self.continuation_index) is None:
            return metadata | {"conversation": token, "checkpoints": None}
        return metadata | {"continuations": {str(index): token}, "checkpoints": None}

    def iter_decision_chunks(self, outcome: Outcome) -> Iterator[Json]:
        """Complete the parts of calls that had no events: denied calls, and those of a replay.

        `sendAutomaticallyWhen` would otherwise send their decisions again without end.
        """
        for call_id, is_approved in self.open_decisions.items():
            if is_approved:
                yield build_output_chunk(call_id, None, is_error=isinstance(outcome, Failure))
            else:
                yield {"type": "tool-output-denied", "toolCallId": call_id}

    def iter_state_chunks(self, state: Json | None) -> Iterator[Json]:
        """Yield the chunk that creates or replaces this run's state part, if it needs one."""
        if state or (state is not None and self.has_sent_state):
            yield {"type": "data-state", "id": self.request_id, "data": state}


def build_metadata_chunk(metadata: Json) -> Json:
    """Build the chunk that makes the client merge `metadata` into the message's."""
    return {"type": "message-metadata", "messageMetadata": metadata}


def build_input_chunk(call_id: str, name: str, arguments: Json) -> Json:
    """Build the chunk that creates a tool part. `providerExecuted` stops the client running it."""
    call = {"toolCallId": call_id, "toolName": name, "input": arguments}
    return {"type": "tool-input-available", **call, "providerExecuted": True}


def build_output_chunk(call_id: str, result: object, *, is_error: bool) -> Json:
    """Build the chunk that completes a tool part."""
    call = {"toolCallId": call_id, "providerExecuted": True}
    if is_error:
        return {"type": "tool-output-error", **call, "errorText": "The tool call failed."}
    return {"type": "tool-output-available", **call, "output": result}


def iter_file_chunks(outcome: Outcome, max_resent_bytes: int) -> Iterator[Json]:
    """Yield a file part for each file of the answer, and for each artifact that has its bytes.

    A file beyond `max_resent_bytes` is a transient part, which the client does not send back.
    """
    answer_files = outcome.content.files if isinstance(outcome, Reply) else []
    files = [(file.data, file.mime_type, file.display_name) for file in answer_files]
    files += [
        (artifact.data, artifact.mime_type, artifact.name)
        for artifact in outcome.artifacts or ()
        if artifact.data is not None and artifact.mime_type
    ]
    for data, mime_type, name in files:
        url = f"data:{mime_type};base64,{pybase64.b64encode_as_string(data)}"
        file = {"url": url, "mediaType": mime_type} | ({"filename": name} if name else {})
        if len(url) <= max_resent_bytes:
            max_resent_bytes -= len(url)
            yield {"type": "file", **file}
        else:
            yield {"type": "data-file", "data": file, "transient": True}
