"""Recovering from a file, or an oversized part, that the model rejects.

Such a part would fail every later model call of its conversation. Unless it is in the user's newest
message, it is replaced by a note in each model request, and the call is retried.
"""

from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic_core import to_json

from adk_function.errors import ProblemError, build_field_error
from adk_function.hashing import hash_bytes
from adk_function.models.reply import Eviction, EvictionKind
from adk_function.models.run import RunRequest
from adk_function.runtime.diagnosis import translate_model_error

MIN_OVERSIZED_BYTES = 10_000
"""A shorter text or tool result is never the reason that the model's input is too long."""
MAX_SINGLE_RETRIES = 4
"""How many suspected files are removed one at a time, before all are removed together."""

type MediaPart = types.Part | types.FunctionResponsePart
type SendRequest = Callable[[LlmRequest], Awaitable[LlmResponse]]


class PartContent(NamedTuple):
    """The file, long text or large tool result in a part."""

    kind: EvictionKind
    name: str
    data: bytes
    mime_type: str = ""

    @property
    def digest(self) -> str:
        """Identifies the content in a conversation token."""
        return hash_bytes(self.data)[:32]

    @property
    def note(self) -> str:
        """What the model reads instead."""
        subject = f"The file {self.name}" if self.kind == "file" else "This"
        return f"[{subject} was left out, because the model could not read it.]"


class RejectedParts:
    """The parts that the model has rejected in one conversation, by digest."""

    def __init__(self, request: RunRequest, earlier_digests: tuple[str, ...]) -> None:
        self.request = request
        self.digests = set(earlier_digests)
        self.evictions: dict[str, Eviction] = {}
        """Those that were rejected in this turn."""
        self.message_error: ProblemError | None = None
        """Set if the model rejected a file in the user's newest message."""

    def remove_from_request(self, llm_request: LlmRequest) -> None:
        """Replace each rejected part in `llm_request` with a note."""
        if self.digests:
            llm_request.contents = replace_parts(llm_request.contents, self.digests)

    async def retry_call(
        self, llm_request: LlmRequest, error: Exception, send: SendRequest
    ) -> LlmResponse | None:
        """Retry a call that raised `error`, without the parts that may have caused it.

        Return the first response, or None if there is nothing to remove or removing does not help.
        """
        problem = translate_model_error(error)
        message = self.request.message.to_genai()
        attempts: list[list[PartContent]] = []
        new_files: list[PartContent] = []
        if problem.code == "request_too_large":
            attempts = list_oversized_suspects(llm_request.contents, message)
        elif problem.code == "invalid_request":
            attempts, new_files = list_file_suspects(llm_request.contents, message, str(error))
        for suspects in attempts:
            contents = replace_parts(llm_request.contents, {each.digest for each in suspects})
            try:
                response = await send(llm_request.model_copy(update={"contents": contents}))
            except Exception as retry_error:
                if translate_model_error(retry_error).code != problem.code:
                    raise
                continue
            for each in suspects:
                eviction = Eviction(kind=each.kind, name=each.name, bytes=len(each.data))
                self.evictions[each.digest] = eviction
            self.digests.update(self.evictions)
            return response
        if new_files:
            self.message_error = self.build_message_error(new_files, problem)
        return None

    def build_message_error(self, files: list[PartContent], problem: ProblemError) -> ProblemError:
        """Add to `problem` the newest message, and those of its `files` that may be the cause."""
        names = " or ".join(repr(file.name[:100]) for file in files[:10])
        detail = f"The model rejected the file {names} in this message. {problem.detail}"
        error = build_field_error(self.request.message_path, detail)
        return ProblemError(problem.code, f"{error.pointer}: {detail}", errors=[error])


def list_file_suspects(
    contents: list[types.Content], message: types.Content, error_text: str
) -> tuple[list[list[PartContent]], list[PartContent]]:
    """Return the sets of files to retry without, and the suspected files of the newest `message`.

    If the error names a media type, every file of that type is the cause.
    """
    files = {each.data: each for each in iter_contents(contents) if each.kind == "file"}
    new_data = {each.data for each in iter_contents([message])}
    named = [f for f in files.values() if f.mime_type and f.mime_type.lower() in error_text.lower()]
    suspects = named or list(files.values())
    new_files = [file for file in suspects if file.data in new_data]
    earlier = [file for file in suspects if file.data not in new_data]
    if not earlier or (named and new_files):
        return [], new_files
    if named:
        return [earlier], new_files
    unseen_data = {each.data for each in iter_contents(list_unanswered_contents(contents))}
    unseen = [file for file in earlier if file.data in unseen_data]
    attempts = [*([file] for file in earlier[::-1][:MAX_SINGLE_RETRIES]), earlier]
    if 1 < len(unseen) < len(earlier):  # The model has accepted the other files before.
        attempts.insert(min(len(unseen), MAX_SINGLE_RETRIES), unseen)
    return attempts[-1:] if len(earlier) == 1 else attempts, new_files


def list_unanswered_contents(contents: list[types.Content]) -> list[types.Content]:
    """List the contents that follow the model's last response."""
    start = max((i for i, each in enumerate(contents) if each.role == "model"), default=-1) + 1
    return contents[start:]


def list_oversized_suspects(
    contents: list[types.Content], message: types.Content
) -> list[list[PartContent]]:
    """Return the large parts that a failed turn left between the last response and `message`."""
    new_data = {each.data for each in iter_contents([message])}
    suspects = [
        each
        for each in iter_contents(list_unanswered_contents(contents)[:-1])
        if len(each.data) >= MIN_OVERSIZED_BYTES and each.data not in new_data
    ]
    return [suspects] if suspects else []


def get_content(part: MediaPart) -> PartContent | None:
    """Return the content of `part`, if it is of a kind that can be rejected."""
    if (blob := part.inline_data) and blob.data:
        mime_type = blob.mime_type or ""
        return PartContent("file", blob.display_name or mime_type, blob.data, mime_type)
    if (link := part.file_data) and link.file_uri:
        name = link.display_name or link.mime_type or "file_data"
        return PartContent("file", name, link.file_uri.encode(), link.mime_type or "")
    if not isinstance(part, types.Part):
        return None
    if result := part.function_response:
        content = PartContent(
            "tool_result", result.name or "", to_json(result.response, fallback=str)
        )
    else:
        content = PartContent("turns", "user", (part.text or "").encode(errors="replace"))
    return content if len(content.data) >= MIN_OVERSIZED_BYTES else None


def iter_contents(contents: list[types.Content]) -> Iterator[PartContent]:
    """Yield the content of each part, including the media in tool results."""
    for part in (part for content in contents for part in content.parts or ()):
        media: list[MediaPart] = [
            *((part.function_response and part.function_response.parts) or ())
        ]
        yield from filter(None, map(get_content, [part, *media]))


def replace_parts(contents: list[types.Content], digests: set[str]) -> list[types.Content]:
    """Copy `contents`, with a note for each part whose digest is in `digests`."""

    def get_note(part: MediaPart) -> str | None:
        content = get_content(part)
        return content.note if content and content.digest in digests else None

    def replace_part(part: types.Part) -> types.Part:
        note, result = get_note(part), part.function_response
        if not result:
            return types.Part(text=note) if note else part
        media = [(each, get_note(each)) for each in result.parts or ()]
        if not (notes := " ".join(filter(None, [note, *(note for _, note in media)]))):
            return part
        response = ({} if note else result.response or {}) | {"note": notes}
        kept_media = [each for each, media_note in media if not media_note] or None
        result = result.model_copy(update={"response": response, "parts": kept_media})
        return part.model_copy(update={"function_response": result})

    return [
        content.model_copy(update={"parts": list(map(replace_part, content.parts or ()))})
        for content in contents
    ]
