"""Which requested JSON Schemas an agent's `output_schema` satisfies."""

from typing import Literal

import pytest
from openai.lib._pydantic import to_strict_json_schema
from pydantic import BaseModel, create_model

from adk_function.protocols.responses.request import TextFormat

NUMBER, STRING, NULL = {"type": "number"}, {"type": "string"}, {"type": "null"}
COLOR = Literal["red", "blue"]


class Node(BaseModel):
    weight: float | None = None
    color: COLOR | None = None
    children: list[Node] = []


def build_object_schema(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def is_satisfied(agent_schema, client_schema):
    requested = TextFormat.model_validate({"type": "json_schema", "schema": client_schema})
    return requested.is_satisfied_by(agent_schema)


@pytest.mark.parametrize(
    ("annotation", "client_schema", "expected"),
    [
        (float | None, {"type": ["number", "null"]}, True),
        (float | None, {"anyOf": [NULL, NUMBER]}, True),
        (float | None, {"oneOf": [{"anyOf": [NUMBER]}, NULL]}, True),
        (float | None, {"type": "NUMBER", "nullable": True}, True),
        (float, {"type": ["number", "null"]}, True),
        (int, NUMBER, True),
        (int | str, {"type": ["string", "integer"]}, True),
        (COLOR, {"type": "string", "enum": ["blue", "red"]}, True),
        (COLOR, {"anyOf": [{"const": "blue"}, {"const": "red"}]}, True),
        (COLOR, STRING, True),
        (COLOR | None, {"type": ["string", "null"], "enum": [None, "blue", "red"]}, True),
        (Literal["red"], {"type": "string", "enum": ["red"]}, True),
        (list[str] | None, {"type": ["array", "null"], "items": {"allOf": [STRING]}}, True),
        (tuple[str, float], {"type": "array", "items": [STRING, NUMBER]}, True),
        (dict[str, float], {"type": "object", "additionalProperties": NUMBER}, True),
        (float | None, NUMBER, False),
        (float, {"type": "integer"}, False),
        (str, {"type": "string", "enum": ["red"]}, False),
        (COLOR, {"enum": ["red", "green"]}, False),
        (Literal["red"], {"type": "string", "const": "blue"}, False),
        (Literal[1], {"const": True}, False),
        (list[str], {"type": "array", "items": NUMBER}, False),
        (dict[str, float], {"type": "object", "additionalProperties": STRING}, False),
        (Node, build_object_schema(), False),
        (Node, build_object_schema(weight=NUMBER), False),
        (str, {"$ref": "#/$defs/missing"}, False),
        (str, {"$ref": "#/properties/value"}, False),
        (str, 5, False),
    ],
)
def test_client_schema_must_accept_every_value_of_a_field(annotation, client_schema, expected):
    agent_schema = create_model("Output", value=annotation)
    assert is_satisfied(agent_schema, build_object_schema(value=client_schema)) is expected


def build_zod_node_schema(reference):
    return build_object_schema(
        color={"anyOf": [{"type": "string", "enum": ["blue", "red"]}, NULL]},
        weight={"type": ["number", "null"]},
        children={"type": "array", "items": {"$ref": reference}},
    )


@pytest.mark.parametrize(
    "client_schema",
    [
        Node.model_json_schema(),
        to_strict_json_schema(Node),
        build_zod_node_schema("#"),
        {
            "$ref": "#/definitions/a~1b",
            "definitions": {"a/b": build_zod_node_schema("#/definitions/a~1b")},
        },
    ],
)
def test_each_sdk_form_of_a_recursive_schema_is_satisfied(client_schema):
    assert is_satisfied(Node, client_schema)


def test_schema_with_a_very_long_reference_chain_is_rejected():
    definitions = {
        str(index): build_zod_node_schema(f"#/$defs/{index + 1}") for index in range(5000)
    }
    definitions["5000"] = build_zod_node_schema("#/$defs/0")
    assert not is_satisfied(Node, {"$ref": "#/$defs/0", "$defs": definitions})
