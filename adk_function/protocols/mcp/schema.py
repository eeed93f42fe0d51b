"""The agent's output schema, in the form that MCP clients can validate results against."""

from typing import Any

from adk_function.protocols.base import OBJECT_SCHEMA
from adk_function.protocols.encoding import Json
from adk_function.protocols.shared.formats import rebase_schema

UNPORTABLE_KEYWORDS = {"format", "pattern", "patternProperties", "multipleOf"}
"""Validators disagree about these. For example, pydantic's `date-time` may lack a UTC offset, and
JavaScript cannot compile some of its patterns. A client would discard an answer that is valid."""
SUBSCHEMA_KEYWORDS = {
    "items",
    "prefixItems",
    "additionalProperties",
    "propertyNames",
    "anyOf",
    "allOf",
}
SUBSCHEMA_MAP_KEYWORDS = {"properties", "$defs", "definitions"}


def wrap_schema(schema: Json) -> Json:
    """Return the schema of an object whose `result` has `schema`."""
    properties = {"result": rebase_schema(schema, "#/properties/result")}
    return {**OBJECT_SCHEMA, "properties": properties, "required": ["result"]}


def convert_schema(schema: Any) -> Any:
    """Copy `schema` without `UNPORTABLE_KEYWORDS`."""
    if isinstance(schema, list):
        return [convert_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    converted: Json = {}
    for keyword, value in schema.items():
        if keyword == "oneOf":  # Alternatives may overlap once their keywords are removed.
            converted["anyOf"] = convert_schema(value)
        elif keyword in SUBSCHEMA_KEYWORDS:
            converted[keyword] = convert_schema(value)
        elif keyword in SUBSCHEMA_MAP_KEYWORDS:
            converted[keyword] = {name: convert_schema(item) for name, item in value.items()}
        elif keyword not in UNPORTABLE_KEYWORDS:
            converted[keyword] = value
    if "patternProperties" in schema:
        converted.pop("additionalProperties", None)
    if "format" in schema:  # The calling model still needs to know it.
        description = f"{schema.get('description', '')} Format: {schema['format']}."
        converted["description"] = description.lstrip()
    return converted
