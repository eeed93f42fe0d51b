"""Encoding a run as a response or as its events."""

import time
from collections.abc import Iterable, Iterator

from pydantic_core import to_json
from starlette.requests import Request

from adk_function.models.events import (
    ConversationCheckpoint,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    StreamEvent,
    ToolCallResult,
    ToolCallStart,
)
from adk_function.models.reply import Failure, Outcome, Reply, Usage
from adk_function.models.run import RunRequest, RunResult
from adk_function.protocols.encoding import Json, encode_sse
from adk_function.protocols.responses import resource, tool_items
from adk_function.protocols.responses.items import REASONING_ID_PREFIX, RESPONSE_ID_PREFIX
from adk_function.protocols.responses.request import ResponsesRequest
from adk_function.protocols.shared.citations import build_citations
from adk_function.protocols.shared.openai import OpenAiEncoder, get_extra_fields, get_media_fields

STREAM_COPIES = 5
"""A stream has the text in its deltas, in three `done` events and in the final response. It has a
token in the item's id when that is added, and twice each in `done` and in the final response."""


class ResponsesEncoder(OpenAiEncoder):
    """Encodes one message item for all text. The last item holds the turn's token."""

    describes_media = True
    event_copies = STREAM_COPIES

    def __init__(
        self,
        request: Request,
        parsed: ResponsesRequest,
        run_request: RunRequest,
        request_fields: Json,
        request_id: str,
    ) -> None:
        super().__init__(request, request_fields["model"], parsed.text.format)
        self.request_fields, self.request_id = request_fields, request_id
        self.is_streaming = parsed.stream
        # A stream's id is sent before the token exists, and clients throw if it changes.
        is_first_turn = run_request.conversation and not run_request.conversation.tokens
        is_snapshot = is_first_turn or parsed.previous_response_id
        self.has_token_in_id = bool(is_snapshot and parsed.store and not parsed.stream)
        self.token_copies = STREAM_COPIES if parsed.stream else 2 + self.has_token_in_id
        self.decided_ids = {decision.id for decision in run_request.approvals}
        self.message_id = f"msg_{request_id}"
        self.sequence_number = 0
        self.items: list[Json] = []
        """The output items that have been streamed."""
        self.message_index: int | None = None
        self.reasoning_index = 0
        self.reasoning_deltas: list[str] = []
        self.call_indexes: dict[str, int] = {}

    def estimate_size(self, outcome: Outcome) -> int:
        """Measure the response, or the rest of the stream, without its token."""
        if not self.is_streaming:
            return len(self.encode_response(RunResult(outcome)).body)
        streamed = "".join(self.sent_deltas)
        unsent = [text for text in self.list_texts(outcome) if text not in streamed]
        ending = self.encode_stream_end(RunResult(outcome)).encode(errors="replace")
        return len(ending) + STREAM_COPIES * len(to_json(unsent))

    def should_open_stream(self, outcome: Outcome) -> bool:
        """Whether there is text, or a token that a front end would lose with an HTTP error."""
        return outcome.text is not None or outcome.conversation is not None

    def convert_usage(self, usage: Usage) -> Json:
        """Return `usage` with a response's field names."""
        return resource.convert_usage(usage)

    def build_body(self, result: RunResult) -> Json:
        """Build the final response object."""
        outcome = result.outcome
        text, fields = self.get_full_text(outcome), get_extra_fields(outcome)
        if isinstance(outcome, Reply):
            status, citations = "completed", build_citations(outcome, text)
            fields["completed_at"] = int(time.time())
        elif outcome.text is None:
            status, citations = "failed", []
            fields = {"error": {"code": "server_error", "message": outcome.detail}}
        else:
            status, citations = "incomplete", []
            fields["incomplete_details"] = {"reason": "max_output_tokens"}
        message = resource.build_message_item(
            self.message_id,
            "completed" if status == "completed" else "incomplete",
            [resource.build_text_part(text, citations)],
        )
        output, index = list(self.items), self.get_message_index()
        output[index : index + 1] = [message]
        response = self.build_response_object(status, output + list_final_items(outcome))
        if self.has_token_in_id and outcome.conversation:
            token = result.token_metadata.standalone_token or outcome.conversation
            response["id"] = RESPONSE_ID_PREFIX + token
        return response | {
            "usage": self.convert_usage(outcome.usage or Usage()),
            "sealed_whole": result.token_metadata.is_snapshot,
            **fields,
            **get_media_fields(outcome),
        }

    def build_response_object(self, status: str, output: list[Json]) -> Json:
        """Build the fields that a response has from its start."""
        return {
            "id": RESPONSE_ID_PREFIX + self.request_id,
            "created_at": self.created_at,
            **self.request_fields,
            "status": status,
            "output": output,
        }

    def build_error(self, failure: Failure) -> Json:
        """Build the error object, with the `output` that tells the next turn what this one did."""
        return super().build_error(failure) | {"output": list_final_items(failure)}

    def get_message_index(self) -> int:
        """Return the output index that the message has, or that it gets if it starts now."""
        return len(self.items) if self.message_index is None else self.message_index

    def encode_event(self, event: StreamEvent) -> str:
        """Encode text, reasoning, visible tool calls and checkpoint tokens."""
        return super().encode_event(event) or self.commit_events(self.convert_event(event))

    def encode_delta(self, text: str) -> str:
        """Encode the next text of the message."""
        start_events = self.start_message()
        delta = self.build_text_event("output_text.delta", delta=text, logprobs=[])
        return self.commit_events([*start_events, delta])

    def convert_event(self, event: StreamEvent) -> Iterator[Json]:
        """Yield the events of the items other than the message."""
        match event:
            case ConversationCheckpoint(token):
                yield from () if self.items else self.start_message()  # It stays `output[0]`.
                self.items.append(resource.build_token_item(token))
                yield from iter_whole_item_events(len(self.items) - 1, self.items[-1])
            case ToolCallStart(call_id, _, arguments):
                if (is_approved := call_id in self.decided_ids) or arguments is not None:
                    self.call_indexes[call_id] = len(self.items)
                    yield self.add_item(tool_items.build_call_item(event, is_approved=is_approved))
            case ToolCallResult(call_id) if (index := self.call_indexes.get(call_id)) is not None:
                self.items[index] = tool_items.complete_call_item(self.items[index], event)
                yield build_item_event("done", index, self.items[index])
            case ReasoningStart(item_id):
                self.reasoning_index, self.reasoning_deltas = len(self.items), []
                item_id = REASONING_ID_PREFIX + item_id
                yield self.add_item({"type": "reasoning", "id": item_id, "summary": []})
                yield self.build_summary_event("part.added", part=build_summary_part(""))
            case ReasoningDelta(text):
                self.reasoning_deltas.append(text)
                yield self.build_summary_event("text.delta", delta=text)
            case ReasoningEnd():
                part = build_summary_part("".join(self.reasoning_deltas))
                item = self.items[self.reasoning_index] | {"summary": [part]}
                self.items[self.reasoning_index] = item
                yield self.build_summary_event("text.done", text=part["text"])
                yield self.build_summary_event("part.done", part=part)
                yield build_item_event("done", self.reasoning_index, item)

    def add_item(self, item: Json) -> Json:
        """Append `item` to the output, and return the event that starts it."""
        self.items.append(item)
        return build_item_event("added", len(self.items) - 1, item)

    def start_message(self) -> list[Json]:
        """Append the message to the output unless it is there, and return its start events."""
        if events := self.list_message_start_events():
            self.message_index = len(self.items)
            self.items.append(events[0]["item"])
        return events

    def list_message_start_events(self) -> list[Json]:
        """List the events that start the message, unless it has started."""
        if self.message_index is not None:
            return []
        message = resource.build_message_item(self.message_id, "in_progress", [])
        return [
            build_item_event("added", len(self.items), message),
            self.build_text_event("content_part.added", part=resource.build_text_part("", [])),
        ]

    def encode_stream_end(self, result: RunResult) -> str:
        """Close the message, send the token, and end with the response, after an error if any.

        The message starts even without text: the AI SDK retries an error that precedes every item.
        """
        outcome, response = result.outcome, self.build_body(result)
        output, final_count = response["output"], len(list_final_items(outcome))
        events = self.list_message_start_events()
        events += self.iter_message_end_events(output[self.get_message_index()])
        for index in range(len(output) - final_count, len(output)):
            events += iter_whole_item_events(index, output[index])
        if isinstance(outcome, Failure) and outcome.text is None:
            error = self.build_error(outcome)
            # Some clients raise only for the flat form, and others only for the nested form.
            flat = {name: error[name] for name in ("code", "message", "param")}
            events.append({"type": "error", **flat, "error": error})
        events.append({"type": f"response.{response['status']}", "response": response})
        return self.encode_frames(self.add_opening_event(events)) + "data: [DONE]\n\n"

    def commit_events(self, events: Iterable[Json]) -> str:
        """Encode `events`, and advance the sequence number."""
        events = self.add_opening_event(list(events))
        frames = self.encode_frames(events)
        self.sequence_number += len(events)
        return frames

    def add_opening_event(self, events: list[Json]) -> list[Json]:
        """Return `events`, after `response.created` if they are the stream's first."""
        if self.sequence_number or not events:
            return events
        response = self.build_response_object("in_progress", [])
        return [{"type": "response.created", "response": response}, *events]

    def encode_frames(self, events: list[Json]) -> str:
        """Encode `events` with the next sequence numbers."""
        return "".join(
            encode_sse({**event, "sequence_number": number}, event["type"])
            for number, event in enumerate(events, self.sequence_number)
        )

    def iter_message_end_events(self, message: Json) -> Iterator[Json]:
        """Yield the citations of `message`, and the events that close it."""
        [part] = message["content"]
        for index, annotation in enumerate(part["annotations"]):
            yield self.build_text_event(
                "output_text.annotation.added", annotation_index=index, annotation=annotation
            )
        yield self.build_text_event("output_text.done", text=part["text"], logprobs=[])
        yield self.build_text_event("content_part.done", part=part)
        yield build_item_event("done", self.get_message_index(), message)

    def build_text_event(self, name: str, **fields: object) -> Json:
        """Build an event about the message's only part."""
        location = {"item_id": self.message_id, "output_index": self.get_message_index()}
        return {"type": f"response.{name}", **location, "content_index": 0, **fields}

    def build_summary_event(self, name: str, **fields: object) -> Json:
        """Build an event about the only part of the open reasoning item."""
        index = self.reasoning_index
        location = {"item_id": self.items[index]["id"], "output_index": index, "summary_index": 0}
        return {"type": f"response.reasoning_summary_{name}", **location, **fields}


def build_item_event(stage: str, output_index: int, item: Json) -> Json:
    """Build the event that starts or ends an output item."""
    return {"type": f"response.output_item.{stage}", "output_index": output_index, "item": item}


def iter_whole_item_events(output_index: int, item: Json) -> Iterator[Json]:
    """Yield the start and the end of an item that has no deltas."""
    added = {name: value for name, value in item.items() if name != "encrypted_content"}
    yield build_item_event("added", output_index, added)
    yield build_item_event("done", output_index, item)


def build_summary_part(text: str) -> Json:
    """Build the part of a reasoning item."""
    return {"type": "summary_text", "text": text}


def list_final_items(outcome: Outcome) -> list[Json]:
    """List the items for the outcome's pending approvals, and then the item for its token."""
    approvals = outcome.pending_approvals if isinstance(outcome, Reply) else None
    tokens = [resource.build_token_item(outcome.conversation)] if outcome.conversation else []
    return [*map(tool_items.build_approval_item, approvals or ()), *tokens]
