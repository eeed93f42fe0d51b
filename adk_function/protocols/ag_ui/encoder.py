"""Encoding a run as AG-UI events."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any

from adk_function.models.approvals import ApprovalDecision, PendingApproval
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
from adk_function.models.reply import Outcome, Reply
from adk_function.models.run import RunResult
from adk_function.protocols.ag_ui.request import AgUiInput
from adk_function.protocols.encoding import Json, ResponseEncoder, encode_sse

MAX_MARKDOWN_IMAGE_BYTES = 2_000_000
"""For all images of an answer. The stream also has them in the token and in the result."""
RESULT_ID_SUFFIX = "-result"
"""Appended to a call's id, it gives the id of the message that has the result."""
DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "payload": {}},
    "required": ["approved"],
}


class AgUiEncoder(ResponseEncoder):
    """Encodes text as messages, tools as steps, and tokens as the messages' encrypted values.

    `token_message_ids` has the id of the message that holds each of the request's tokens.
    """

    describes_media = True
    stores_token_on_message = True

    def __init__(
        self, parsed: AgUiInput, token_message_ids: list[str], decisions: Sequence[ApprovalDecision]
    ) -> None:
        self.run_ids = {"threadId": parsed.thread_id, "runId": parsed.run_id}
        self.token_message_ids = token_message_ids
        self.resumed_ids = [entry.interrupt_id for entry in parsed.resume]
        """The calls that an earlier run showed as pending."""
        results: dict[str, Json] = {call_id: {"cancelled": True} for call_id in self.resumed_ids}
        results |= {decision.id: {"approved": decision.approved} for decision in decisions}
        message_ids = {message.id for message in parsed.messages}
        self.default_results = {
            call_id: result
            for call_id, result in results.items()
            if call_id + RESULT_ID_SUFFIX not in message_ids
        }
        """For each of those that has no result yet, its result if the run gives it none."""
        self.has_started = False
        self.message_id = self.reasoning_id = ""
        """The ids of the latest message and of the latest block of reasoning."""
        self.checkpoint_message_ids: dict[int, str] = {}
        """The message that holds each checkpoint token, by the checkpoint's index."""
        self.running_tools: Counter[str] = Counter()

    def should_open_stream(self, outcome: Outcome) -> bool:
        """Whether the outcome has text or a token, which the client must keep."""
        return outcome.text is not None or outcome.conversation is not None

    def list_texts(self, outcome: Outcome) -> list[str]:
        """List the messages. They can hold only text, so an image-only answer is Markdown."""
        texts = super().list_texts(outcome)
        files = outcome.content.files if isinstance(outcome, Reply) else []
        is_too_large = sum(len(file.data) for file in files) > min(
            MAX_MARKDOWN_IMAGE_BYTES, self.max_resent_bytes * 3 // 4
        )
        if not isinstance(outcome, Reply) or outcome.full_text.strip() or is_too_large:
            return texts
        for index, file in enumerate(files):
            if (mime_type := file.mime_type.lower().partition(";")[0].strip()).startswith("image/"):
                texts[index] = (
                    f"![image](data:{mime_type};base64,{file.model_dump(mode='json')['data']})"
                )
        return texts

    def encode_event(self, event: StreamEvent) -> str:
        """Encode one event of the run."""
        frames = self.encode_frames(self.convert_event(event))
        self.has_started = True
        return frames

    def encode_stream_end(self, result: RunResult) -> str:
        """Encode the token, the state and the end of the run."""
        return self.encode_frames(self.convert_result(result))

    def encode_frames(self, events: Iterable[Json]) -> str:
        """Encode AG-UI events, after `RUN_STARTED` if they are the first."""
        if not self.has_started:
            events = [{"type": "RUN_STARTED", **self.run_ids, "protocolVersion": "1.0"}, *events]
        return "".join(map(encode_sse, events))

    def convert_event(self, event: StreamEvent) -> Iterator[Json]:
        """Yield the AG-UI events for `event`."""
        match event:
            case TextDelta(text):
                yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self.message_id, "delta": text}
            case TextStart(id=message_id):
                self.message_id = message_id
                yield {"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "assistant"}
            case TextEnd():
                yield {"type": "TEXT_MESSAGE_END", "messageId": self.message_id}
            case ReasoningStart(reasoning_id):
                self.reasoning_id = reasoning_id
                yield self.build_reasoning_event("START")
                yield self.build_reasoning_event("MESSAGE_START", role="reasoning")
            case ReasoningDelta(text):
                yield self.build_reasoning_event("MESSAGE_CONTENT", delta=text)
            case ReasoningEnd():
                yield from map(self.build_reasoning_event, ("MESSAGE_END", "END"))
            case ConversationCheckpoint(token, state, index):
                previous_id = self.checkpoint_message_ids.get(index, self.message_id)
                self.checkpoint_message_ids[index] = self.message_id
                yield build_token_event(self.message_id, token)
                if previous_id != self.message_id:
                    yield build_token_event(previous_id, "")
                yield from iter_state_events(state)
            case ApprovalRequest(approval):
                yield from iter_call_events(approval.id, approval.tool, approval.arguments)
            case ToolCallStart() | ToolCallResult():
                yield from self.convert_tool_event(event)

    def convert_tool_event(self, event: ToolCallStart | ToolCallResult) -> Iterator[Json]:
        """Yield a step for each tool, in which overlapping calls merge, and each visible call."""
        name, was_pending = event.name, event.id in self.resumed_ids
        if isinstance(event, ToolCallStart):
            self.running_tools[name] += 1
            if self.running_tools[name] == 1:
                yield {"type": "STEP_STARTED", "stepName": name}
            if event.arguments is not None and not was_pending:
                yield from iter_call_events(event.id, name, event.arguments)
            return
        if event.is_visible or was_pending:
            self.default_results.pop(event.id, None)
            result = {"error": "The tool failed."} if event.is_error else event.result
            yield build_result_event(event.id, result)
        self.running_tools[name] -= 1
        if self.running_tools[name] == 0:
            yield {"type": "STEP_FINISHED", "stepName": name}

    def convert_result(self, result: RunResult) -> Iterator[Json]:
        """Yield the events that store the token, replace earlier ones, and end the run."""
        outcome = result.outcome
        if outcome.conversation:
            yield from starmap(build_result_event, self.default_results.items())
            yield build_token_event(self.message_id, outcome.conversation)
            for message_id in self.checkpoint_message_ids.values():
                if message_id != self.message_id:
                    yield build_token_event(message_id, "")
            for index, token in result.token_metadata.replaced_tokens.items():
                # A replayed request may have come with fewer tokens.
                for message_id in self.token_message_ids[index : index + 1]:
                    yield build_token_event(message_id, token)
            yield from iter_state_events(outcome.state_delta)
        fields = outcome.model_dump(mode="json", exclude={"conversation", "state_delta"})
        if not isinstance(outcome, Reply):
            error = {"message": outcome.detail, "code": outcome.code, "rawEvent": fields}
            yield {"type": "RUN_ERROR", **error}
        elif outcome.pending_approvals:
            interrupts = list(map(build_interrupt, outcome.pending_approvals))
            pause = {"type": "interrupt", "interrupts": interrupts}
            yield {"type": "RUN_FINISHED", **self.run_ids, "result": fields, "outcome": pause}
        else:
            yield {"type": "RUN_FINISHED", **self.run_ids, "result": fields}

    def build_reasoning_event(self, name: str, **fields: str) -> Json:
        """Build an event about the open block of reasoning."""
        return {"type": f"REASONING_{name}", "messageId": self.reasoning_id, **fields}


def build_token_event(message_id: str, token: str) -> Json:
    """Build the event that makes the client keep `token` on a message, and send it back."""
    return {
        "type": "REASONING_ENCRYPTED_VALUE",
        "subtype": "message",
        "entityId": message_id,
        "encryptedValue": token,
    }


def iter_state_events(state: Json | None) -> Iterator[Json]:
    """Yield the event that replaces the client's state, unless `state` is None."""
    if state is not None:
        yield {"type": "STATE_SNAPSHOT", "snapshot": state}


def iter_call_events(call_id: str, name: str, arguments: Json) -> Iterator[Json]:
    """Yield the events that show a tool call."""
    delta = json.dumps(arguments, ensure_ascii=False)
    yield {"type": "TOOL_CALL_START", "toolCallId": call_id, "toolCallName": name}
    yield {"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": delta}
    yield {"type": "TOOL_CALL_END", "toolCallId": call_id}


def build_result_event(call_id: str, result: Any) -> Json:
    """Build the event that shows the result of a tool call."""
    return {
        "type": "TOOL_CALL_RESULT",
        "messageId": call_id + RESULT_ID_SUFFIX,
        "toolCallId": call_id,
        "content": json.dumps(result, ensure_ascii=False),
        "role": "tool",
    }


def build_interrupt(approval: PendingApproval) -> Json:
    """Convert a pending approval to an AG-UI interrupt."""
    return {
        "id": approval.id,
        "reason": "tool_call",
        "toolCallId": approval.id,
        "message": approval.hint,
        "responseSchema": DECISION_SCHEMA,
    }
