"""The body of a Responses request, and its conversion to a run."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from pydantic import Field, field_validator
from starlette.requests import Request

from adk_function.errors import ProblemError, build_field_error
from adk_function.models.approvals import ApprovalDecision
from adk_function.models.messages import ContextTurn
from adk_function.models.reply import Eviction
from adk_function.models.request import check_item_counts, reject_resume_fields
from adk_function.models.run import ConversationInput, RunRequest
from adk_function.models.validation import (
    LenientPayload,
    list_child_objects,
    translate_validation_errors,
)
from adk_function.protocols.encoding import Json
from adk_function.protocols.responses.items import (
    RESPONSE_ID_PREFIX,
    InputItem,
    extract_token,
    get_item_type,
    normalize_items,
)
from adk_function.protocols.shared.formats import AnswerFormat
from adk_function.protocols.shared.messages import CONTEXT_LABEL
from adk_function.protocols.shared.openai import (
    OpenAiRequest,
    iter_tool_choice_errors,
    reject_fields,
)
from adk_function.protocols.shared.threads import (
    build_thread_request,
    is_own_item_id,
    warn_about_missing_token,
)


class TextFormat(AnswerFormat):
    """The format that the client requests."""

    json_schema: dict[str, Any] | None = Field(default=None, alias="schema")

    @property
    def requested_schema(self) -> Any:
        """The client's JSON Schema."""
        return self.json_schema


class TextOptions(LenientPayload):
    """The client's options for the answer's text."""

    format: TextFormat = Field(default_factory=TextFormat)


class ResponsesRequest(OpenAiRequest):
    """A request for a response. Other fields are unused: the agent's settings apply."""

    input: list[InputItem] = Field(min_length=1, fail_fast=True)
    instructions: str = ""
    previous_response_id: str | None = Field(
        None, repr=False, description="The id of a response that was not streamed."
    )
    store: bool = Field(True, description="If false, a response's id holds no conversation.")
    text: TextOptions = Field(default_factory=TextOptions)

    @field_validator("input", mode="before", json_schema_input_type=str | list[dict[str, Any]])
    @classmethod
    def _accept_text(cls, items: Any) -> Any:
        return [{"role": "user", "content": items}] if isinstance(items, str) else items

    def to_run_request(self, request: Request, body_bytes: int, prefixes: list[str]) -> RunRequest:
        """Convert to a run that continues the tokens, with the messages after the last."""
        tokens = self.list_tokens()
        last_index = max((index for index, _ in tokens), default=-1)
        run_request = build_thread_request(
            list(enumerate(self.input)),
            tokens,
            prefixes,
            "input",
            conversation=self.describe_client(last_index, body_bytes),
            approvals=self.list_decisions(last_index),
            **self.get_run_fields(request),
        )
        assert run_request.conversation
        history = run_request.history
        # As at OpenAI, `previous_response_id` keeps system messages, but not `instructions`.
        context = tuple(turn for turn in history if isinstance(turn, ContextTurn))
        if self.instructions.strip():
            instructions = ContextTurn(role="user", content=CONTEXT_LABEL + self.instructions)
            history = (instructions, *history)
        conversation = replace(run_request.conversation, context_to_store=context)
        return replace(run_request, history=history, conversation=conversation)

    def describe_client(self, last_index: int, body_bytes: int) -> ConversationInput:
        """Describe what the client will send back. Its last token is at `last_index`."""
        evictions = tuple(self.iter_missing_answers(last_index))
        if self.previous_response_id:  # The client sends only an id, which must be a snapshot.
            return ConversationInput(evictions=evictions)
        # A client that removes earlier messages, as the 413 hint says, also removes old tokens.
        keeps_all = last_index < 0 or any(item.role == "user" for item in self.input[:last_index])
        return ConversationInput(
            is_incremental=True,
            resends_files=keeps_all,
            request_bytes=body_bytes if keeps_all else None,
            token_copies=2,
            needs_standalone_token=last_index < 0 and self.store and not self.stream,
            emits_checkpoints=self.stream,
            evictions=evictions,
        )

    def list_tokens(self) -> list[tuple[int, str]]:
        """List the tokens, each with the index of the last item that it covers."""
        items = enumerate(self.input)
        tokens = [(self.find_turn_end(i), token) for i, item in items if (token := item.token)]
        if not self.previous_response_id:
            return tokens
        if tokens:
            detail = "The reasoning items in input hold the conversation. Leave this field out."
        elif token := extract_token(self.previous_response_id, RESPONSE_ID_PREFIX):
            return [(-1, token)]
        else:
            detail = (
                "This id holds no conversation, and nothing is stored under it. Only a first turn "
                "or one with previous_response_id gets such an id, and not with stream or store: "
                "false. Instead, send the earlier messages and all output items in input."
            )
        raise build_missing_context_error(detail, "previous_response_id")

    def find_turn_end(self, index: int) -> int:
        """Return where a token's turn ends. Some clients move the token before its message."""
        before, after = self.input[index - 1 : index], self.input[index + 1 : index + 2]
        is_moved = any(item.role == "user" for item in before) and any(
            item.role == "assistant" and not (item.token or item.approval_request_id)
            for item in after
        )
        return index + is_moved

    def iter_missing_answers(self, last_index: int) -> Iterator[Eviction]:
        """Yield an eviction for each reference to a message of ours that no token covers.

        The AI SDK sends one after a Stop. Raises `invalid_conversation` for a foreign reference.
        """
        for index, item in enumerate(self.input[last_index + 1 :], last_index + 1):
            if item.type not in ("reasoning", "item_reference") or item.token:
                continue
            if not is_own_item_id(item.id):
                raise build_missing_context_error(
                    "This item holds no conversation token, nor does a later one, and nothing is "
                    "stored under its id. Remove it, and keep our responses' reasoning items.",
                    "input",
                    index,
                )
            warn_about_missing_token()
            yield Eviction(
                kind="turns", name=f"{item.id}, sent without its reasoning item", bytes=0
            )

    def list_decisions(self, last_index: int) -> list[ApprovalDecision]:
        """List the decisions that follow both the last token and the user's last message."""
        decisions: list[ApprovalDecision] = []
        for item in self.input[last_index + 1 :]:
            if item.role == "user":
                decisions.clear()
            elif item.type == "mcp_approval_response":
                decisions.append(item.to_decision())
        return decisions


def build_missing_context_error(detail: str, *path: str | int) -> ProblemError:
    """Build the error for the field at `path`, which refers to something that is not stored."""
    error = build_field_error(path, detail)
    return ProblemError("invalid_conversation", f"{error.pointer}: {detail}", errors=[error])


def parse_responses_request(
    data: Any, tool_names: Collection[str], *, has_approvals: bool
) -> ResponsesRequest:
    """Validate parsed JSON for an agent that has `tool_names`. Raises `ProblemError`."""
    if isinstance(data, dict):
        reject_resume_fields(data)
        items = list_child_objects("input", data)
        normalize_items(items, tool_names, has_approvals=has_approvals)
        messages = [
            item for item in items if get_item_type(item) == "message" and item.get("content")
        ]
        check_item_counts(len(messages), len(list_child_objects("content", *items)))
        reject_fields(iter_unsupported_fields(data))
    with translate_validation_errors():
        return ResponsesRequest.model_validate(data)


def iter_unsupported_fields(data: Json) -> Iterator[tuple[str, str]]:
    """Yield each field that would change what the answer means, with the reason to reject it."""
    yield from iter_tool_choice_errors(data)
    if data.get("conversation"):
        yield "conversation", "None is stored. Send the earlier messages and output items in input."
    for name in ("background", "prompt", "top_logprobs"):
        if data.get(name):
            yield name, "The agent does not provide this. Leave this field out."
