"""Splitting a list of messages into the new message, its history and its conversation tokens."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from adk_function.errors import build_field_error, build_invalid_request_error
from adk_function.models.approvals import ApprovalDecision
from adk_function.models.messages import Blob, Message, Turn
from adk_function.models.reply import Eviction
from adk_function.models.run import NO_MESSAGE, ConversationInput, RunRequest
from adk_function.protocols.shared.messages import ChatTurn, TextPart, convert_message

logger = logging.getLogger("adk_function")

type IndexedMessages = Sequence[tuple[int, ChatTurn[Any]]]

OWN_ITEM_ID = re.compile(r"(call|mcp|msg|rs)_[0-9a-f]{32}(-\d+)?")
INVALID_FILE_NOTE = "[A file was left out, because it was not valid.]"


def is_own_item_id(value: object) -> bool:
    """Whether `value` has the form of the ids that we give to tool calls and output items."""
    return isinstance(value, str) and bool(OWN_ITEM_ID.fullmatch(value))


def build_history_request(
    messages: Iterable[tuple[int, ChatTurn[Any]]],
    prefixes: list[str],
    field: str = "messages",
    **fields: Any,
) -> RunRequest:
    """Build the run for the user's last message, with the other `messages` as history.

    Each message comes with its index in the request's `field`. Blank messages are dropped, because
    front ends keep one for a turn that failed. `fields` are further fields of the `RunRequest`.
    """
    turns: list[Turn] = []
    path: tuple[str | int, ...] = (field,)
    turn_index = None
    for index, message in messages:
        turn = convert_message(index, message, prefixes, field)
        if message.role == "user":
            turn_index, path = None if turn.is_blank else len(turns), (field, index)
        elif message.role == "assistant" and not turn.is_blank:
            turn_index, path = None, (field,)
        if not turn.is_blank:
            turns.append(turn)
    if turn_index is None:
        detail = "End with a message from the user that is not blank."
        raise build_invalid_request_error(build_field_error(path, detail))
    new_message = Message(parts=turns.pop(turn_index).parts)
    return RunRequest(message=new_message, message_path=path, history=tuple(turns), **fields)


def build_thread_request(
    messages: IndexedMessages,
    tokens: Iterable[tuple[int, str]],
    prefixes: list[str],
    field: str = "messages",
    *,
    conversation: ConversationInput,
    approvals: Sequence[ApprovalDecision] = (),
    **fields: Any,
) -> RunRequest:
    """Build the run for a thread whose answers carry tokens.

    `messages` and `tokens` each come with the index of their message. The run continues the
    conversation in the tokens, with the messages after the last one. Of the earlier messages, only
    system messages and the user's files are used. `conversation` describes the client.
    """
    first_indexes: dict[str, int] = {}
    for index, token in tokens:
        first_indexes.setdefault(token, index)
    last_index = max(first_indexes.values(), default=-1)
    earlier = [(index, each) for index, each in messages if index <= last_index]
    later = [(index, each) for index, each in messages if index > last_index]
    conversation = replace(
        conversation,
        tokens=tuple(first_indexes),
        earlier_context=tuple(
            convert_message(index, each, prefixes, field)
            for index, each in earlier
            if each.role not in {"user", "assistant"}
        ),
        resent_files=tuple(iter_inline_files(each for _, each in earlier if each.role == "user")),
        evictions=(*conversation.evictions, *replace_invalid_files(later, prefixes)),
    )
    fields["supports_approvals"] = True
    if approvals:
        if index := next((index for index, each in later if each.role == "user"), 0):
            detail = "Send either decisions on the pending approvals or a new message."
            raise build_invalid_request_error(build_field_error([field, index], detail))
        return RunRequest(
            message=NO_MESSAGE, approvals=tuple(approvals), conversation=conversation, **fields
        )
    request = build_history_request(later, prefixes, field, conversation=conversation, **fields)
    if any(turn.role == "model" for turn in request.history):
        warn_about_missing_token()
    return request


def warn_about_missing_token() -> None:
    """Log that the client sent an answer without its token."""
    logger.warning(
        "An assistant message came without its conversation token, so the model does not get that "
        "turn's tool results. Unless the user stopped that answer, have the client keep and send "
        "back every item that it receives, including reasoning items."
    )


def replace_invalid_files(messages: IndexedMessages, prefixes: list[str]) -> Iterator[Eviction]:
    """Replace each invalid file in an unanswered user message with a note, and yield its eviction.

    A client keeps a message that was rejected, and would otherwise be rejected on every later turn.
    """
    is_followed_by_user = False
    for index, message in reversed(messages):
        if message.role == "user":
            for part_index, part in enumerate(message.content if is_followed_by_user else ()):
                try:
                    part.to_part(prefixes)
                except ValueError:
                    message.content[part_index] = TextPart(text=INVALID_FILE_NOTE)
                    yield Eviction(kind="file", name=f"an invalid file in message {index}", bytes=0)
            is_followed_by_user = True
        elif message.role == "assistant" and any(getattr(p, "text", "") for p in message.content):
            is_followed_by_user = False


def iter_inline_files(messages: Iterable[ChatTurn[Any]]) -> Iterator[Blob]:
    """Yield the valid inline files of `messages`. A token that needs another one reports that."""
    for part in (part for message in messages for part in message.content):
        if getattr(part, "text", None) is None:
            with suppress(ValueError):
                if file := part.to_part([]).inline_data:
                    yield file
