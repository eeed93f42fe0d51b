"""Comparing the agent's output schema with a requested one, and embedding it in another."""

import json
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote

from adk_function.inspection.output_schema import to_json_schema
from adk_function.models.validation import LenientPayload
from adk_function.protocols.encoding import Json

MAX_COMPARISON_STEPS = 100_000
"""The client writes one schema, and references can make a short one expensive to compare."""
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
ANY_TYPE = "any"


class AnswerFormat(LenientPayload):
    """The response format that an OpenAI client requests."""

    type: Literal["text", "json_object", "json_schema"] = "text"

    @property
    @abstractmethod
    def requested_schema(self) -> Any:
        """The client's JSON Schema."""

    def is_satisfied_by(self, schema: Any) -> bool:
        """Return whether an agent whose `output_schema` is `schema` responds in this format.

        The client may match the schema as the agent declares it, or as standard JSON Schema.
        """
        if self.type == "text" or schema is None:
            return self.type == "text"
        agent_schema, client_schema = to_json_schema(schema), self.requested_schema
        if self.type == "json_object":
            return agent_schema.get("type") not in ("array", ["null", "array"])
        try:
            return any(
                SchemaComparison(form, client_schema).is_subschema(form, client_schema)
                for form in (agent_schema, schema)
            )
        except InvalidSchemaError, RecursionError:
            return False


class InvalidSchemaError(Exception):
    """A schema is malformed, or exceeds `MAX_COMPARISON_STEPS`."""


@dataclass
class Alternatives:
    """What a schema accepts, however it spells its unions, references and constants."""

    constants: dict[str, str | None] = field(default_factory=dict)
    """The JSON type of each constant, by the constant's JSON text."""
    typed_schemas: list[tuple[str, Json]] = field(default_factory=list)


@dataclass
class SchemaComparison:
    """Compares fields, types and constants. SDKs add and remove the other constraints."""

    agent_root: Json
    client_root: Any
    results: dict[tuple[int, int], bool] = field(default_factory=dict)
    step_count: int = 0

    def is_subschema(self, agent: Any, client: Any) -> bool:
        """Return whether the schema `client` accepts each alternative of the schema `agent`."""
        key = id(agent), id(client)
        if key not in self.results:
            self.results[key] = True  # A recursive schema reaches this pair again.
            produced = self.collect_alternatives(agent, self.agent_root)
            accepted = self.collect_alternatives(client, self.client_root)
            types = {name for name, _ in accepted.typed_schemas}
            self.results[key] = all(
                text in accepted.constants or types & list_supertypes(name)
                for text, name in produced.constants.items()
            ) and all(
                any(
                    client_type in list_supertypes(name) and self.has_same_members(schema, other)
                    for client_type, other in accepted.typed_schemas
                )
                for name, schema in produced.typed_schemas
            )
        return self.results[key]

    def has_same_members(self, agent: Json, client: Json) -> bool:
        """Return whether both schemas have the same properties and items, with compatible types."""
        agent_members, client_members = get_members(agent), get_members(client)
        self.count_steps(1 + len(client_members))
        if not client_members and client.get("additionalProperties") is not False:
            return True
        return agent_members.keys() == client_members.keys() and all(
            self.is_subschema(member, client_members[key]) for key, member in agent_members.items()
        )

    def collect_alternatives(self, schema: Any, root: Any) -> Alternatives:
        """Flatten `schema`, whose references point into `root`. Raises `InvalidSchemaError`."""
        alternatives, pending, visited = Alternatives(), [schema], set()
        is_client = root is self.client_root  # It may use genai's upper-case types and `nullable`.
        while pending:
            self.count_steps(1)
            if id(node := pending.pop()) in visited:
                continue
            visited.add(id(node))
            match {} if node is True else node:
                case {"$ref": str(reference)}:
                    pending.append(resolve_reference(reference, root))
                case {"anyOf": [*children]} | {"oneOf": [*children]} | {"allOf": [*children]}:
                    pending += children
                case {"enum": [*values]}:
                    self.add_constants(alternatives, values)
                case {"const": value}:
                    self.add_constants(alternatives, [value])
                case dict(keywords):
                    names = keywords.get("type", "object" if "properties" in keywords else ANY_TYPE)
                    names = names if isinstance(names, list) else [names]
                    self.count_steps(len(names))
                    for name in (str(name).lower() if is_client else name for name in names):
                        if name == "null":
                            self.add_constants(alternatives, [None])
                        else:
                            alternatives.typed_schemas.append((name, keywords))
                case _:
                    raise InvalidSchemaError
            if is_client and isinstance(node, dict) and node.get("nullable"):
                self.add_constants(alternatives, [None])
        return alternatives

    def add_constants(self, alternatives: Alternatives, values: list[Any]) -> None:
        """Add `values` to the constants of `alternatives`."""
        for value in values:
            text = json.dumps(value, sort_keys=True)
            self.count_steps(1 + len(text) // 100)
            alternatives.constants[text] = JSON_TYPES.get(type(value))

    def count_steps(self, count: int) -> None:
        """Add `count` steps. Raises `InvalidSchemaError` past `MAX_COMPARISON_STEPS`."""
        self.step_count += count
        if self.step_count > MAX_COMPARISON_STEPS:
            raise InvalidSchemaError


def list_supertypes(name: str | None) -> set[str | None]:
    """List the JSON types that accept every value of the type `name`."""
    return {name, ANY_TYPE, "number" if name == "integer" else name}


def resolve_reference(reference: str, root: Any) -> Any:
    """Return the part of `root` at the JSON pointer `reference`. Raises `InvalidSchemaError`."""
    try:
        for step in unquote(reference).split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            root = root[int(name)] if isinstance(root, list) else root[name]
    except LookupError, TypeError, ValueError:
        raise InvalidSchemaError from None
    return root


def get_members(schema: Json) -> dict[str | int | None, Any]:
    """Return the schemas of properties by name, of tuple items by index, and of items as None."""
    match schema:
        case {"properties": dict(properties)} if properties:
            return properties
        case {"prefixItems": [*items]} | {"items": [*items]}:
            return dict(enumerate(items))
        case {"items": dict(item)} | {"additionalProperties": dict(item)} if item:
            return {None: item}
    return {}


def rebase_schema(value: Any, base: str) -> Any:
    """Copy the schema `value`, rewriting its references for use at the JSON pointer `base`."""
    if isinstance(value, list):
        return [rebase_schema(item, base) for item in value]
    if not isinstance(value, dict):
        return value
    rebased = {key: rebase_schema(item, base) for key, item in value.items()}
    return rebased | ({"$ref": base + value["$ref"][1:]} if "$ref" in value else {})
