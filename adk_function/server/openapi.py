"""OpenAPI 3.1, from the routes and the models that validate requests."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, models_json_schema

from adk_function.errors import PROBLEMS
from adk_function.inspection.output_schema import get_output_schema, make_nullable, to_json_schema
from adk_function.models.reply import Failure, Reply
from adk_function.protocols.base import IDEMPOTENCY_KEY_PATTERN, AppMetadata, Route, Schema
from adk_function.protocols.encoding import JSON, Json
from adk_function.protocols.shared.formats import rebase_schema
from adk_function.server.auth.policy import OPEN_PATHS

KEY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat with the same key gets the first outcome, and runs nothing.",
    "schema": {"type": "string", "pattern": IDEMPOTENCY_KEY_PATTERN},
}
SCHEMAS = "#/components/schemas/"


class NullableFieldsSchema(GenerateJsonSchema):
    """Every optional field of a request takes null."""

    def default_schema(self, schema: Any) -> Json:
        """Describe a field that has a default."""
        found = super().default_schema(schema)
        if self.mode == "serialization" or {"type": "null"} in found.get("anyOf", ()):
            return found
        notes: Json = {
            name: found.pop(name) for name in ("default", "description") if name in found
        }
        return make_nullable(found) | notes


def build_openapi_document(
    app: AppMetadata, state: type[BaseModel], end_user_scheme: Json | None
) -> Json:
    """Describe the routes that are served, with the `state` model and the agent's output.

    `end_user_scheme` is None if authentication is off.
    """
    schemas, references = build_components(app, state)
    components: Json = {"schemas": schemas}
    if end_user_scheme:
        components["securitySchemes"] = {"endUser": {"type": "http", **end_user_scheme}}
    paths: Json = {}
    for route in app.routes:
        operation = build_operation(route, references)
        if end_user_scheme and route.path not in OPEN_PATHS:
            operation["security"] = [{"endUser": []}]
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {
            "title": app.root.name,
            "version": "1",
            "description": "A stateless ADK agent. Request fields are accepted in camelCase too.",
        },
        "paths": paths,
        "components": components,
    }


def build_operation(route: Route, references: dict[Any, Json]) -> Json:
    """Describe one route."""

    def build_content(schemas: Mapping[str, Schema]) -> Json:
        return {
            media_type: {"schema": schema if isinstance(schema, dict) else references[schema]}
            for media_type, schema in schemas.items()
        }

    responses: Json = {
        "200": {"description": route.summary, "content": build_content(route.response_schemas)}
    }
    responses |= {str(status): {"description": why} for status, why in route.other_statuses.items()}
    described: Json = {
        "operationId": route.operation_id,
        "summary": route.summary,
        "responses": responses,
    }
    if route.body_schema is None:
        return described
    for status, rows in groupby(
        PROBLEMS.items() if route.error_schemas else (), lambda row: row[1].status
    ):
        responses[str(status)] = {
            "description": "\n".join(f"- `{code}`: {kind.title}" for code, kind in rows),
            "content": build_content(route.error_schemas),
        }
    described["requestBody"] = {
        "required": True,
        "content": build_content({JSON: route.body_schema}),
    }
    return described | ({"parameters": [KEY_HEADER]} if route.accepts_idempotency_key else {})


def build_components(app: AppMetadata, state: type[BaseModel]) -> tuple[Json, dict[Any, Json]]:
    """Return all schemas by name, and a reference to each model that a route names."""
    bodies = dict.fromkeys(r.body_schema for r in app.routes if isinstance(r.body_schema, type))
    models: list[tuple[Any, JsonSchemaMode]] = [
        *((model, "validation") for model in (*bodies, state)),
        *((model, "serialization") for model in (Reply, Failure)),
    ]
    found, top = models_json_schema(
        models, ref_template=SCHEMAS + "{model}", schema_generator=NullableFieldsSchema
    )
    schemas: Json = top["$defs"]
    references = {model: reference for (model, _), reference in found.items()}
    named = {model: schemas[r["$ref"].removeprefix(SCHEMAS)] for model, r in references.items()}

    named[state]["additionalProperties"] = {"type": "null"}
    for request in (named[body] for body in bodies if "state_delta" in named[body]["properties"]):
        if named[state].get("required"):
            request["required"].append("state_delta")
        request["properties"]["state_delta"] = make_nullable(references[state])
    named[Failure]["properties"]["code"]["enum"] = list(PROBLEMS)
    if schema := get_output_schema(app.root):
        schemas["AgentOutput"] = rebase_schema(to_json_schema(schema), f"{SCHEMAS}AgentOutput")
        named[Reply]["properties"]["output"] |= make_nullable({"$ref": f"{SCHEMAS}AgentOutput"})
    return schemas, references
