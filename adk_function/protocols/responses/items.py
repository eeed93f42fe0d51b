"""The input items of a Responses request, and reducing every kind of item to a message."""

from collections.abc import Collection
from typing import Any, Literal

from pydantic import Field, model_validator

from adk_function.encryption import TOKEN_PREFIX
from adk_function.errors import build_continuation_error
from adk_function.models.approvals import ApprovalDecision
from adk_function.models.messages import Part
from adk_function.models.validation import build_validation_error
from adk_function.protocols.encoding import Json
from adk_function.protocols.shared.messages import (
    ChatTurn,
    ForeignPart,
    build_file_part,
    build_url_part,
)
from adk_function.protocols.shared.threads import is_own_item_id

REASONING_ID_PREFIX, RESPONSE_ID_PREFIX = "rs_", "resp_"
"""What precedes a token in an id."""
BLANK_ITEM = frozendict(role="system", content=[])
"""Replaces an item that is ignored, so that the other items keep their indexes."""


class InputPart(ForeignPart):
    """Text, an image or a file."""

    type: Literal["text", "input_text", "output_text", "refusal", "input_image", "input_file"]
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    file_url: str | None = None
    file_data: str | None = None
    filename: str | None = None

    def to_part(self, prefixes: list[str]) -> Part:
        """Convert to our type."""
        if url := self.image_url or self.file_url:
            return build_url_part(url, prefixes, name=self.filename)
        if self.file_data:
            return build_file_part(self.file_data, prefixes, self.filename)
        if (text := self.refusal or self.text) is not None:
            return Part(text=text)
        raise build_validation_error(
            "Send text, image_url, file_data or file_url. No file is stored under an id."
        )


class InputItem(ChatTurn[InputPart]):
    """A message, a reasoning item, a reference to either, or the decision on an approval."""

    type: Literal["message", "reasoning", "item_reference", "mcp_approval_response"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    id: str = Field("", repr=False)
    encrypted_content: str | None = Field(None, repr=False)
    approval_request_id: str = Field("", max_length=256)
    approve: bool = False

    @model_validator(mode="before")
    @classmethod
    def _convert_to_message(cls, item: Any) -> Any:
        """Read each other item as a blank message of the assistant."""
        if isinstance(item, dict) and (item_type := get_item_type(item)) != "message":
            return {**item, "type": item_type, "role": "assistant", "content": []}
        return item

    @property
    def token(self) -> str | None:
        """The conversation token. Some clients send back only the id, and some only the content."""
        return extract_token(self.encrypted_content or self.id, REASONING_ID_PREFIX)

    def to_decision(self) -> ApprovalDecision:
        """Convert an `mcp_approval_response` item."""
        return ApprovalDecision(id=self.approval_request_id, approved=self.approve)


def get_item_type(item: Json) -> Any:
    """Return the type of an unvalidated item. A message and a reference may omit theirs."""
    is_reference = item.get("id") and not item.get("role")
    return item.get("type") or ("item_reference" if is_reference else "message")


def extract_token(text: str, prefix: str) -> str | None:
    """Return the token in `text`, which may begin with `prefix`."""
    return token if (token := text.removeprefix(prefix)).startswith(TOKEN_PREFIX) else None


def normalize_items(items: list[Json], tool_names: Collection[str], *, has_approvals: bool) -> None:
    """Rewrite, in place, the unvalidated items that `InputItem` cannot hold.

    The client's copy of an item that we showed is ignored. A call that another agent made before it
    handed over is labelled context. Raises `continuation_not_supported` for any other item, such as
    a call of one of the agent's `tool_names`.
    """
    foreign_calls = {
        str(item.get("call_id")): tool_name
        for item in items
        if item.get("type") == "function_call"
        and item.get("name")
        and (tool_name := str(item.get("name"))) not in tool_names
        and not tool_name.startswith("adk_")
    }
    follows_denial = False
    for item in items:
        item_type, item_id = get_item_type(item), str(item.get("id"))
        if item_type == "mcp_approval_response" and has_approvals:
            follows_denial |= item.get("approve") is False
            continue
        if item_type == "message":
            follows_denial = False
            continue
        replacement: Json = dict(BLANK_ITEM)
        name = foreign_calls.get(str(item.get("call_id")))
        if item_type in ("reasoning", "item_reference"):
            has_token = extract_token(
                str(item.get("encrypted_content") or item_id), REASONING_ID_PREFIX
            )
            is_shown = is_own_item_id(item_id) and not item_id.startswith("msg_")
            if has_token or not (is_shown or (foreign_calls and item_type == "reasoning")):
                continue
        elif item_type == "function_call" and name and item.get("name") == name:
            replacement["content"] = f"Another agent called {name} with {item.get('arguments')}"
        elif item_type == "function_call_output" and name:
            output = item.get("output")
            label = {"type": "text", "text": f"That agent's call of {name} returned: "}
            parts = output if isinstance(output, list) else [{"type": "text", "text": str(output)}]
            replacement["content"] = [label, *parts]
        elif item_type == "function_call_output" and follows_denial:
            pass  # The AI SDK adds one to each denial, with a call id that it has generated.
        elif not (item_type in ("mcp_call", "mcp_approval_request") and is_own_item_id(item_id)):
            raise build_continuation_error("An item such as a tool call or its output")
        item.clear()
        item.update(replacement)
