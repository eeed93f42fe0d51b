"""The agent as an MCP tool: its description, its arguments and its result."""

from collections.abc import Iterator
from urllib.parse import quote

from google.adk.workflow import BaseNode
from pydantic import Field
lazy from jsonschema import Draft202012Validator  # Slow to import, and rarely needed.

from adk_function.inspection.output_schema import get_output_schema, to_json_schema
from adk_function.models.reply import Failure, Outcome, Reply
from adk_function.models.validation import LenientPayload, Payload
from adk_function.protocols.base import OBJECT_SCHEMA
from adk_function.protocols.encoding import Json
from adk_function.protocols.mcp.schema import convert_schema, wrap_schema
from adk_function.protocols.shared.citations import iter_sources
from adk_function.protocols.shared.messages import CallerFields, describe_failure

INPUT_SCHEMA = {
    **OBJECT_SCHEMA,
    "properties": {
        "message": {"type": "string", "description": "The request, with all that it depends on."}
    },
    "required": ["message"],
    "additionalProperties": False,
}
CONTENT_FIELDS = {"text", "output", "content", "messages", "artifacts"}
"""The outcome fields that go in the result's `content`. All other fields go in `_meta`."""
SCHEMA_MISMATCH_TEXT = (
    "The agent completed, but this answer does not fit the tool's output schema. Do not "
    "repeat the call without checking what it did."
)


class Arguments(Payload, defer_build=True):
    """The arguments that the calling model provides. It cannot set the user or the state."""

    message: str


class CallMeta(CallerFields):
    """The `_meta` of `tools/call`, which the calling program writes."""

    progress_token: str | int | float | None = None


class ToolCall(LenientPayload):
    """The parameters of `tools/call`."""

    arguments: Arguments
    meta: CallMeta = Field(default_factory=CallMeta, alias="_meta")


class Tool:
    """Describes a root agent as a tool, and its outcomes as the tool's results."""

    def __init__(self, root: BaseNode) -> None:
        self.root = root
        output_schema = get_output_schema(root)
        schema = convert_schema(to_json_schema(output_schema)) if output_schema else {}
        self.is_wrapped = bool(schema) and schema.get("type") != "object"
        """MCP's structured content must be an object, so any other output goes under `result`."""
        self.schema = wrap_schema(schema) if self.is_wrapped else schema

    def build_definition(self) -> Json:
        """Build the tool's entry in `tools/list`."""
        description = self.root.description or f"Asks the agent {self.root.name}."
        tool = {
            "name": self.root.name,
            "description": f"{description}\n\nIt remembers nothing of earlier calls.",
            "inputSchema": INPUT_SCHEMA,
        }
        return tool | ({"outputSchema": self.schema} if self.schema else {})

    def build_result(self, outcome: Outcome, *, supports_links: bool) -> Json:
        """Build the `tools/call` result. Without `supports_links`, a link becomes a text block."""
        meta = outcome.model_dump(mode="json", exclude=CONTENT_FIELDS)
        text = describe_failure(outcome) if isinstance(outcome, Failure) else outcome.full_text
        content = [{"type": "text", "text": text}, *iter_attachment_blocks(outcome)]
        if not supports_links:
            content = [convert_link_to_text(block) for block in content]
        result = {"content": content, "isError": isinstance(outcome, Failure), "_meta": meta}
        if isinstance(outcome, Failure) or not self.schema:
            return result
        structured = {"result": outcome.output} if self.is_wrapped else outcome.output
        if Draft202012Validator(self.schema).is_valid(structured):
            return result | {"structuredContent": structured}
        # A callback or router may return plain text. Clients would raise an error and discard it.
        content.insert(1, {"type": "text", "text": SCHEMA_MISMATCH_TEXT})
        return result | {"isError": True}


def convert_link_to_text(block: Json) -> Json:
    """Return `block`, or a text block with its name and URI if it is a `resource_link`."""
    if block["type"] != "resource_link":
        return block
    return {"type": "text", "text": f"{block['name']}: {block['uri']}"}


def iter_attachment_blocks(outcome: Outcome) -> Iterator[Json]:
    """Yield a content block for each file and each source."""
    if isinstance(outcome, Reply):
        for index, file in enumerate(outcome.content.files, 1):
            yield build_file_block(
                file.display_name or f"file-{index}", file.model_dump(mode="json")
            )
        for _, url, title in iter_sources(outcome):
            yield {"type": "resource_link", "uri": url, "name": title, "description": "A source."}
    for artifact in outcome.artifacts or ():
        if artifact.uri:
            yield {"type": "resource_link", "uri": artifact.uri, "name": artifact.name}
        else:
            yield build_file_block(artifact.name, artifact.model_dump(mode="json"))


def build_file_block(name: str, file: Json) -> Json:
    """Build the content block for `file`, which has a `mime_type` and base64 `data`."""
    mime_type, data = file["mime_type"], file["data"]
    if (kind := mime_type.lower().partition("/")[0]) in {"image", "audio"}:
        return {"type": kind, "mimeType": mime_type, "data": data, "_meta": {"name": name}}
    resource = {"uri": f"artifact:///{quote(name)}", "mimeType": mime_type, "blob": data}
    return {"type": "resource", "resource": resource}
