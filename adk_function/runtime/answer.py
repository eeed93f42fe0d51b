"""Select the final answer from the events of a run."""

import json
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from google.adk.agents import BaseAgent, ParallelAgent
from google.adk.events import Event
from google.adk.workflow import BaseNode, Workflow
from google.genai import types

from adk_function.errors import ProblemError, build_agent_error
from adk_function.inspection.output_schema import get_output_schema, parse_output
from adk_function.models.json_values import require_json_data, to_json_data
from adk_function.models.messages import Blob, Part, Turn, normalize_mime_type
from adk_function.runtime.diagnosis import build_empty_answer_error

FIRST_POSITION, LAST_POSITION = (-1, False), (sys.maxsize, False)
"""Elements of `Author.position` that sort before and after those of any sub-agent."""


class Answer(NamedTuple):
    """A message and, if it is structured, its value as JSON data."""

    content: Turn
    output: Any = None


class Author(NamedTuple):
    """The author of an event, and its position in the agent tree."""

    name: str
    position: tuple[tuple[int, bool], ...] = ()
    """For each tree level: the sub-agent's index, and whether its siblings are parallel."""

    @classmethod
    def from_agent(cls, agent: BaseAgent) -> Author:
        """Build the `Author` for `agent`."""
        if not (parent := agent.parent_agent):
            return cls(agent.name)
        index = next(
            (i for i, sibling in enumerate(parent.sub_agents) if sibling.name == agent.name), 0
        )
        return cls(
            agent.name,
            (*cls.from_agent(parent).position, (index, isinstance(parent, ParallelAgent))),
        )

    def is_parallel_to(self, other: Author) -> bool:
        """Return whether this author and `other` are in different branches of a ParallelAgent."""
        differences = (
            own_step
            for own_step, other_step in zip(self.position, other.position, strict=False)
            if own_step != other_step
        )
        return next(differences, (0, False))[1]


class AnswerCollector:
    """Tracks the messages of a run.

    A message replaces earlier ones, except in parallel branches.
    """

    def __init__(self, root: BaseNode) -> None:
        self.root = root
        self.messages: dict[Author, Answer] = {}
        self.callback_messages: dict[Author, Answer] = {}
        """Messages from `after_agent` callbacks. They are appended and replace no other message."""
        self.tool_call_texts: dict[Author, Turn] = {}
        """The latest text that each agent sent together with a tool call."""
        self.last_call_texts: dict[Author, Turn | None] = {}
        """The text that each agent sent with its latest tool call, or None if it had no text."""
        self.empty_authors: set[Author] = set()
        self.root_output: Answer | None = None
        self.last_result: Answer | None = None
        """The latest output of any Workflow node, or the result of `exit_loop`."""
        self.used_tool = False
        self.has_failed = False
        """Whether an error event occurred and no later retry produced an answer."""

    def add_event(
        self, event: Event, author: Author, output: Any, final_results: list[Any]
    ) -> None:
        """Process `event`, given its validated `output` and the tool results that end its turn."""
        turn = get_visible_turn(event.content)
        results = event.get_function_responses()
        self.used_tool |= any(result.name != "transfer_to_agent" for result in results)
        if event.get_function_calls():
            self.last_call_texts[author] = turn
            if turn:
                self.tool_call_texts[author] = turn
        elif event.node_info.output_for:
            self.add_output(event, turn)
        elif results and event.actions.escalate:  # `exit_loop` is not the answer.
            call_text = self.tool_call_texts.get(author)
            self.last_result = (
                Answer(call_text) if call_text else build_answer(results[-1].response)
            )
        elif final_results:
            value = final_results[0] if len(final_results) == 1 else final_results
            turns = [item for item in (self.last_call_texts.get(author), turn) if item]
            self.set_message(author, build_answer(value, join_turns(turns) if turns else None))
        elif turn and not results:
            self.set_message(author, Answer(turn, output))

    def add_output(self, event: Event, turn: Turn | None) -> None:
        """Process a node's output. Unless it is the root's output, it is the next node's input."""
        self.has_failed = False
        answer = Answer(turn) if turn else None
        if is_root_output(event):
            if event.output is not None:
                answer = build_answer(
                    restore_aliases(event.output, get_output_schema(self.root)), turn
                )
            self.root_output = answer
        elif isinstance(self.root, Workflow):  # All earlier messages were intermediate steps.
            if event.output is not None:
                with suppress(ProblemError):  # Between nodes, a value need not be JSON.
                    answer = build_answer(event.output, turn)
            self.messages, self.callback_messages, self.empty_authors = {}, {}, set()
            self.last_result = answer or self.last_result

    def add_callback_message(self, event: Event, author: Author) -> None:
        """Record the message that an `after_agent` callback returned."""
        if turn := get_visible_turn(event.content):
            self.callback_messages[author] = Answer(turn)

    def record_empty_response(self, author: Author) -> None:
        """Record an empty response from `author`.

        If `author` sent text with an earlier tool call, use that text as its answer.
        """
        if call_text := self.tool_call_texts.get(author):
            self.set_message(author, Answer(call_text))
        else:
            self.empty_authors.add(author)

    def set_message(self, author: Author, answer: Answer) -> None:
        """Set the message of `author`, discarding earlier ones except in parallel branches."""
        is_parallel = author.is_parallel_to
        self.messages = {
            source: message for source, message in self.messages.items() if is_parallel(source)
        } | {author: answer}
        self.callback_messages = {
            source: message
            for source, message in self.callback_messages.items()
            if is_parallel(source)
        }
        self.empty_authors = set(filter(is_parallel, self.empty_authors))
        self.tool_call_texts.pop(author, None)
        self.has_failed = False

    def get_final_answer(self, *, saved_files: bool) -> Answer:
        """Return the final answer, or raise a `ProblemError` that explains why there is none.

        `saved_files` is whether the run saved artifacts. If it did, an empty answer is valid.
        """
        if self.has_failed:
            raise build_agent_error()
        has_effects = self.used_tool or saved_files
        if self.empty_authors and not has_effects:
            raise build_empty_answer_error()
        messages = self.messages
        if fallback_answer := self.root_output or (not messages and self.get_fallback_answer()):
            messages = {Author(self.root.name, (FIRST_POSITION,)): fallback_answer}
        is_workflow = isinstance(self.root, Workflow)  # Its nodes need not produce a message.
        if not (
            messages or self.callback_messages or self.empty_authors or has_effects or is_workflow
        ):
            detail = "The agent ended without a message. Have its code or callback give one."
            raise ProblemError("agent_failed", detail, transient=False)
        # Sort in declaration order. A callback's message follows those of its agent's descendants.
        ordered = sorted(
            [*messages.items(), *self.callback_messages.items()],
            key=lambda item: (*item[0].position, LAST_POSITION),
        )
        outputs = {
            source.name: message.output
            for source, message in messages.items()
            if message.output is not None
        }
        output = outputs if len(messages) > 1 else next(iter(outputs.values()), None)
        return Answer(
            join_turns([answer.content for _, answer in ordered]), output if outputs else None
        )

    def get_fallback_answer(self) -> Answer | None:
        """Return the answer to use if the run ended without a message."""
        return self.last_result or next(map(Answer, reversed(self.tool_call_texts.values())), None)


def is_root_output(event: Event) -> bool:
    """Return whether `event` holds the output of the root rather than only that of a descendant."""
    return any("/" not in path for path in event.node_info.output_for or ())


def restore_aliases(output: Any, schema: Any) -> Any:
    """Restore the field aliases that ADK dropped when it validated `output` against `schema`."""
    if schema:
        with suppress(ProblemError):
            return parse_output(schema, json.dumps(require_json_data("The output", output)))
    return output


def join_turns(turns: list[Turn]) -> Turn:
    """Join messages into one, with a blank line between their texts."""
    if len(turns) == 1:
        return turns[0]
    text = "\n\n".join(turn.text for turn in turns if turn.text)
    files = [Part(inline_data=file) for turn in turns for file in turn.files]
    return Turn(role="model", parts=[Part(text=text), *files])


def build_answer(value: Any, turn: Turn | None = None) -> Answer:
    """Build an answer from a Workflow's output or a tool's result. `turn` overrides its text."""
    if isinstance(value, types.Content) and (message := get_visible_turn(value)):
        return Answer(message)
    output = require_json_data("The output", value)
    is_text = isinstance(output, str) and output.strip()
    text = output if is_text else json.dumps(output, ensure_ascii=False)
    return Answer(turn or Turn(role="model", content=text), output)


def get_visible_turn(content: types.Content | None) -> Turn | None:
    """Return the text and files of a message, without thoughts. A linked file becomes its URI."""
    parts = []
    for part in (content and content.parts) or ():
        blob, signature = part.inline_data, part.thought_signature
        if part.thought:
            continue
        if blob and blob.data:
            name = blob.display_name and to_json_data(blob.display_name[:1024])
            file = Blob(
                mime_type=normalize_mime_type(blob.mime_type), data=blob.data, display_name=name
            )
            parts.append(Part(inline_data=file, thought_signature=signature))
        elif part.file_data and part.file_data.file_uri:
            parts.append(Part(text=to_json_data(f"\n{part.file_data.file_uri}\n")))
        elif part.text or (part.text == "" and signature):
            parts.append(Part(text=to_json_data(part.text), thought_signature=signature))
    return None if all(part.is_blank for part in parts) else Turn(role="model", parts=parts)
