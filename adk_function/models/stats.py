"""What a run has done so far, for its reply and its log line."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from google.genai import types

from adk_function.models.reply import Artifact, Usage

type UsageMetadata = types.GenerateContentResponseUsageMetadata
type TextCallback = Callable[[str], Awaitable[None]]


@dataclass
class ModelCall:
    """One call of a model, with all of its attempts."""

    model: str | None
    tokens: UsageMetadata | None = None
    """The last reported usage. Each chunk of a stream repeats the count so far."""
    failed_attempts: list[UsageMetadata | None] = field(default_factory=list)
    config: types.GenerateContentConfig | None = None
    """The request's config. `patches.gemini` finds the call by it, and reads the fields below."""
    is_streamed: bool = False
    """Chunks reach the caller as they arrive, so the call cannot be retried after the first."""
    may_be_empty: bool = False
    """An empty response is valid, and is not retried."""
    on_text: TextCallback | None = None
    """Receives each chunk's text instead of ADK, if none of the author's code observes chunks."""
    on_reasoning: TextCallback | None = None
    """Receives each chunk's thoughts as it arrives, even from an attempt that is then retried."""


@dataclass
class RunStats:
    """The model calls, tools and files of one run."""

    model_calls: list[ModelCall] = field(default_factory=list)
    tools_started: list[str] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    finish_reason: str | None = None
    """Why the last model call ended."""
    incomplete_interactions: set[str] = field(default_factory=set)
    """The ids of the Interactions API streams that ended incomplete."""
    has_side_effects: bool = False
    """A side effect may have begun."""
    memory_saved: bool = False
    is_replay: bool = False
    """The outcome came from the idempotency store."""

    @property
    def usage(self) -> Usage:
        """The sum of the usage that the providers have reported."""
        usage = Usage(model_calls=len(self.model_calls))
        for call in self.model_calls:
            for tokens in filter(None, [*call.failed_attempts, call.tokens]):
                sent = (tokens.prompt_token_count or 0) + (tokens.tool_use_prompt_token_count or 0)
                thinking = tokens.thoughts_token_count or 0
                # Gemini counts thoughts separately from candidates, and LiteLLM includes them.
                total = tokens.total_token_count or (
                    sent + (tokens.candidates_token_count or 0) + thinking
                )
                usage.input_tokens += sent
                usage.output_tokens += total - sent
                usage.total_tokens += total
                usage.cached_tokens += tokens.cached_content_token_count or 0
                usage.thinking_tokens += thinking
        return usage
