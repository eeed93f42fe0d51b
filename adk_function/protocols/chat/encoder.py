"""Encoding a run as a chat completion or as its chunks."""

from typing import Any

from starlette.requests import Request

from adk_function.models.reply import Failure, Outcome, Reply, Usage
from adk_function.models.run import RunResult
from adk_function.protocols.chat.request import ChatRequest
from adk_function.protocols.encoding import Json, encode_sse
from adk_function.protocols.shared.citations import build_citations
from adk_function.protocols.shared.openai import OpenAiEncoder, get_extra_fields, get_media_fields


class ChatEncoder(OpenAiEncoder):
    """Encodes the response to one `ChatRequest`."""

    def __init__(self, request: Request, chat: ChatRequest, model: str, request_id: str) -> None:
        super().__init__(request, model, chat.response_format)
        self.includes_usage = chat.stream_options.include_usage
        self.header = {"id": f"chatcmpl-{request_id}", "created": self.created_at, "model": model}

    def build_body(self, result: RunResult) -> Json:
        """Build a completion."""
        outcome = result.outcome
        message = {"role": "assistant", "content": self.get_full_text(outcome), "refusal": None}
        choice = {"index": 0, "message": message | self.get_attachments(outcome), "logprobs": None}
        return {
            **self.header,
            "object": "chat.completion",
            "choices": [{**choice, "finish_reason": get_finish_reason(outcome)}],
            "usage": self.convert_usage(outcome.usage or Usage()),
            **get_extra_fields(outcome),
        }

    def encode_delta(self, text: str) -> str:
        """Encode a chunk of text. The first chunk has the role."""
        role = {} if self.sent_deltas else {"role": "assistant"}
        return self.encode_chunk({**role, "content": text})

    def encode_stream_end(self, result: RunResult) -> str:
        """Encode the finish reason and the usage, or an error."""
        outcome = result.outcome
        if isinstance(outcome, Failure) and outcome.text is None:
            return encode_sse({"error": self.build_error(outcome)})
        frames = "" if self.sent_deltas else self.encode_delta("")
        frames += self.encode_chunk(
            self.get_attachments(outcome), get_finish_reason(outcome), **get_extra_fields(outcome)
        )
        if self.includes_usage:
            usage = self.convert_usage(outcome.usage or Usage())
            frames += self.encode_chunk({}, choices=[], usage=usage)
        return frames + "data: [DONE]\n\n"

    def get_attachments(self, outcome: Outcome) -> Json:
        """Return the message's fields for citations and media."""
        fields = get_media_fields(outcome)
        if isinstance(outcome, Reply) and outcome.grounding_metadata:
            citations = build_citations(outcome, self.get_full_text(outcome))
            fields["annotations"] = [{"type": "url_citation", "url_citation": c} for c in citations]
        return fields

    def encode_chunk(self, delta: Json, finish_reason: str | None = None, **fields: Any) -> str:
        """Encode one chunk. `fields` are added to it."""
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        chunk = {**self.header, "object": "chat.completion.chunk", "choices": [choice]}
        return encode_sse(chunk | fields)

    def convert_usage(self, usage: Usage) -> Json:
        """Return `usage` with a completion's field names."""
        return {
            "prompt_tokens": usage.input_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens": usage.output_tokens,
            "completion_tokens_details": {"reasoning_tokens": usage.thinking_tokens},
            "total_tokens": usage.total_tokens,
        }


def get_finish_reason(outcome: Outcome) -> str:
    """Return `stop` for a reply, and `length` for a truncated answer."""
    return "stop" if isinstance(outcome, Reply) else "length"
