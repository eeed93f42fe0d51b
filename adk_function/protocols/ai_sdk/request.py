"""The body that `useChat` sends."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from adk_function.models.approvals import ApprovalDecision
from adk_function.models.messages import Part
from adk_function.models.request import check_item_counts
from adk_function.models.validation import (
    LenientPayload,
    build_validation_error,
    list_child_objects,
    translate_validation_errors,
)
from adk_function.protocols.shared.messages import (
    CallerFields,
    ChatTurn,
    ForeignPart,
    build_url_part,
    check_raw_messages,
)

CONTENT_PART_TYPES = ("text", "file")

TokensByIndex = dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], str]
"""It is an object because the client merges objects into metadata, but replaces arrays."""


class UiApproval(LenientPayload):
    """The approval of a tool part. `approved` is absent until the user decides."""

    id: str = Field(max_length=256)
    approved: bool | None = None


class UiPart(ForeignPart):
    """A part of a message. Only text and files reach the agent."""

    type: str
    text: str | None = None
    url: str | None = None
    media_type: str | None = None
    filename: str | None = None
    state: str | None = None
    approval: UiApproval | None = None

    def to_part(self, prefixes: list[str]) -> Part:
        """Convert to our type. A part that is only for display becomes empty text."""
        if self.type not in CONTENT_PART_TYPES:
            return Part(text="")
        if self.type == "text" and self.text is not None:
            return Part(text=self.text)
        if self.type == "file" and self.url is not None:
            return build_url_part(self.url, prefixes, self.media_type, self.filename)
        raise build_validation_error("Send a text part with text, or a file part with a url.")


class AnswerMetadata(LenientPayload):
    """The conversation tokens of one answer."""

    conversation: str = Field("", repr=False, description="The token of the answer's first run.")
    continuations: TokensByIndex = Field(
        default_factory=dict, repr=False, description="The token of each run after an approval."
    )
    checkpoints: TokensByIndex = Field(
        default_factory=dict, repr=False, description="The tokens of a run that was stopped."
    )

    def list_tokens(self) -> list[str]:
        """List the tokens, oldest first."""
        later_tokens = (
            tokens[index]
            for tokens in (self.continuations, self.checkpoints)
            for index in sorted(tokens, key=int)
        )
        return list(filter(None, [self.conversation, *later_tokens]))


class UiMessage(ChatTurn[UiPart]):
    """One message of the chat."""

    role: Literal["system", "user", "assistant"]
    content: list[UiPart] = Field(alias="parts", fail_fast=True)
    metadata: AnswerMetadata = AnswerMetadata.model_construct()

    @model_validator(mode="before")
    @classmethod
    def _drop_application_metadata(cls, data: Any) -> Any:
        is_answer = isinstance(data, dict) and str(data.get("role")).lower() == "assistant"
        return data if is_answer or not isinstance(data, dict) else data | {"metadata": None}

    def list_decisions(self) -> list[ApprovalDecision]:
        """List the user's decisions that no run has acted on."""
        return [
            ApprovalDecision(id=part.approval.id, approved=part.approval.approved)
            for part in self.content
            if self.role == "assistant" and part.state == "approval-responded"
            if part.approval and part.approval.approved is not None
        ]


class UiChatInput(CallerFields):
    """A request for the answer to `messages`. An edit or a regeneration only truncates them."""

    id: str | None = Field(None, max_length=256, description="A label for logs.")
    messages: list[UiMessage] = Field(min_length=1, fail_fast=True)


def parse_chat_input(data: Any) -> UiChatInput:
    """Validate parsed JSON. Raises `ProblemError`."""
    check_raw_messages(data)
    parts = list_child_objects("parts", *list_child_objects("messages", data))
    check_item_counts(0, sum(part.get("type") in CONTENT_PART_TYPES for part in parts))
    with translate_validation_errors():
        return UiChatInput.model_validate(data)
