"""The outcome of a run: a `Reply` or a `Failure`."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from adk_function.errors import PROBLEMS, TRY_AGAIN, FieldError, ProblemError
from adk_function.models.approvals import PendingApproval
from adk_function.models.messages import Base64, Turn
from adk_function.models.validation import declare_optional_field

EvictionKind = Literal["file", "tool_result", "turns"]


class Eviction(BaseModel):
    """Content that was evicted from the conversation."""

    kind: EvictionKind
    name: str
    bytes: int


class Usage(BaseModel):
    """The model calls and tokens of a run."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = Field(default=0, description="A part of the input.")
    thinking_tokens: int = Field(default=0, description="A part of the output.")


class Artifact(BaseModel):
    """A file that the run saved. It has a `uri` in a store, or else its `mime_type` and `data`."""

    name: str
    version: int
    uri: str | None = declare_optional_field()
    mime_type: str | None = declare_optional_field()
    data: Base64 | None = declare_optional_field()


class AgentMessage(BaseModel):
    """The message of one agent or node."""

    author: str
    text: str


class Reply(BaseModel):
    """The agent's answer."""

    request_id: str
    text: str
    output: Any = Field(description="The answer as JSON data, or null when it is plain text.")
    content: Turn = Field(description="The answer as a turn, for the next request's history.")
    state_delta: dict[str, Any] = Field(description="The declared keys that the run changed.")
    tools_started: list[str]
    usage: Usage
    grounding_metadata: dict[str, Any] | None = declare_optional_field()
    citation_metadata: dict[str, Any] | None = declare_optional_field()
    logprobs_result: dict[str, Any] | None = declare_optional_field()
    avg_logprobs: float | None = declare_optional_field()
    artifacts: list[Artifact] | None = declare_optional_field()
    memory_saved: bool | None = declare_optional_field()
    messages: list[AgentMessage] | None = declare_optional_field()
    conversation: str | None = declare_optional_field()
    conversation_dropped: list[Eviction] | None = declare_optional_field()
    pending_approvals: list[PendingApproval] | None = declare_optional_field()

    @property
    def texts(self) -> list[str]:
        """The text of each of the `messages`, followed by `text` unless they already contain it."""
        texts = [message.text for message in self.messages or ()]
        paragraphs = {paragraph for text in texts for paragraph in text.split("\n\n")}
        return texts if paragraphs.issuperset(self.text.split("\n\n")) else [*texts, self.text]

    @property
    def full_text(self) -> str:
        """All of `texts`, joined for a protocol that shows one text."""
        return "\n\n".join(filter(None, self.texts))


class Failure(BaseModel):
    """An RFC 9457 problem."""

    model_config = ConfigDict(title="Problem")

    type: str
    title: str
    status: int
    detail: str
    code: str
    request_id: str
    tools_started: list[str]
    retryable: bool = Field(description="Sending again may succeed and repeats no side effect.")
    errors: list[FieldError] | None = declare_optional_field()
    retry_after: int | None = declare_optional_field()
    artifacts: list[Artifact] | None = declare_optional_field()
    conversation: str | None = declare_optional_field()
    conversation_dropped: list[Eviction] | None = declare_optional_field()
    usage: Usage | None = declare_optional_field()
    # These two fields are set for a truncated answer.
    text: str | None = declare_optional_field()
    state_delta: dict[str, Any] | None = declare_optional_field()
    side_effects: bool = Field(default=False, exclude=True)

    @classmethod
    def from_problem(cls, error: ProblemError, request_id: str, **fields: Any) -> Self:
        """Describe `error` for the caller. `fields` are further fields of the failure."""
        problem_type = PROBLEMS[error.code]
        return cls(
            type=f"urn:adk-function:problem:{error.code}",
            title=problem_type.title,
            status=problem_type.status,
            detail=error.detail,
            code=error.code,
            request_id=request_id,
            retryable=error.transient,
            errors=error.errors or None,
            retry_after=error.retry_after,
            text=error.text,
            **fields,
        )

    @property
    def has_partial_result(self) -> bool:
        """Whether the run may have had a side effect, or returns the text of a truncated answer."""
        return self.side_effects or bool(self.text)

    def mark_side_effects(self) -> Self:
        """Return a copy that reports side effects, and has no field that suggests a retry."""
        detail = self.detail.removesuffix(TRY_AGAIN).strip() or "The request failed."
        changes = {"side_effects": True, "retryable": False, "retry_after": None, "detail": detail}
        return self.model_copy(update=changes)


Outcome = Reply | Failure
