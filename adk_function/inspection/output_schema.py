"""Validate an answer against the `output_schema` of its agent."""

import re
from functools import cache
from typing import Any

from google.adk.agents import SequentialAgent
from google.adk.workflow import BaseNode, Workflow
from google.genai import types
from pydantic import TypeAdapter
from pydantic_core import from_json
lazy from jsonschema import Draft202012Validator  # Slow to import, and rarely needed.

from adk_function.errors import ProblemError
from adk_function.inspection.tree import is_task, list_terminal_nodes, list_transfer_targets
from adk_function.models.json_values import to_json_data

CODE_FENCE = re.compile(r"```\w*(.*)```", re.DOTALL)
NULL_REJECTING_KEYWORDS = ("type", "enum", "const", "anyOf", "$ref")
"""The JSON Schema keywords that can reject null."""

get_type_adapter: Any = cache(TypeAdapter)


def parse_output(schema: Any, text: str) -> Any:
    """Validate `text` against `schema` and return it as JSON data.

    Like ADK, this accepts a Markdown code fence. Raises `ProblemError` if validation fails.
    """
    if fence_match := CODE_FENCE.fullmatch(text.strip()):
        text = fence_match[1]
    try:
        if isinstance(schema, dict | types.Schema):
            value = from_json(text, allow_inf_nan=False)
            if Draft202012Validator(to_json_schema(schema)).is_valid(value):
                return value
        else:
            value = get_type_adapter(schema).validate_json(text, by_name=True)
            return to_json_data(
                get_type_adapter(schema).dump_python(value, mode="json", by_alias=True)
            )
    except ValueError:
        pass
    raise build_schema_mismatch_error()


def get_output_schema(node: BaseNode) -> Any:
    """Return the schema that all possible answers of `node` share, or None if they differ."""
    terminal_nodes: list[BaseNode] = []
    if isinstance(node, SequentialAgent):
        terminal_nodes = [*node.sub_agents[-1:]]
    elif isinstance(node, Workflow) and not node.output_schema:
        terminal_nodes = list_terminal_nodes(node)
    schemas = [get_output_schema(terminal) for terminal in terminal_nodes] or [node.output_schema]
    schemas += [
        get_output_schema(target) for target in list_transfer_targets(node) if not is_task(target)
    ]
    return schemas[0] if all(schema == schemas[0] for schema in schemas) else None


def to_json_schema(schema: Any) -> dict[str, Any]:
    """Convert `schema`, in any form that ADK accepts, to JSON Schema."""
    if isinstance(schema, dict) and str(schema.get("type")).isupper():
        schema = types.Schema.model_validate(schema)  # Its keys may be in snake_case.
    if isinstance(schema, types.Schema):
        schema = schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    if isinstance(schema, dict):
        return dict(normalize_genai_schema(schema))
    return dict(get_type_adapter(schema).json_schema(mode="serialization"))


def normalize_genai_schema(schema: Any) -> Any:
    """Convert genai's upper-case types and `nullable` to standard JSON Schema, at any depth.

    genai's own conversion rejects null in a nullable enum, and every value except null in a
    nullable union.
    """
    if isinstance(schema, list):
        return [normalize_genai_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    normalized = dict(schema)
    for key, value in schema.items():
        if key in {"properties", "$defs"}:
            normalized[key] = {
                name: normalize_genai_schema(subschema) for name, subschema in value.items()
            }
        elif key in {"items", "prefixItems", "anyOf", "additionalProperties"}:
            normalized[key] = normalize_genai_schema(value)
        elif key == "type" and value == types.Type.TYPE_UNSPECIFIED:
            del normalized[key]
        elif key == "type" and isinstance(value, str):
            normalized[key] = value.lower()
    if normalized.pop("nullable", False):
        constraints = {
            key: normalized.pop(key) for key in NULL_REJECTING_KEYWORDS if key in normalized
        }
        has_single_type = len(constraints) == 1 and isinstance(constraints.get("type"), str)
        normalized |= (
            {"type": ["null", constraints["type"]]}
            if has_single_type
            else make_nullable(constraints)
        )
    return normalized


def make_nullable(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a schema that accepts null in addition to the values of `schema`."""
    return {"anyOf": [schema, {"type": "null"}]}


def build_schema_mismatch_error() -> ProblemError:
    """Build the error for an answer that does not match its schema."""
    return ProblemError("model_failed", "The answer does not fit the agent's output_schema.")
