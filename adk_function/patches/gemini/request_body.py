"""Serialize the contents and tools of a request to the same JSON as genai, but faster.

genai converts every field of every turn in Python on each model call, and a stateless caller sends
all turns every time. This module builds the JSON directly and passes it to the same client as
`HttpOptions.extra_body`.

A request falls back to genai's serializer if it has a value that is not known to serialize
identically. All requests fall back if a sample request serializes differently with the installed
genai, or if a tracing library wraps genai's methods and therefore needs their contents.
"""

import json
import logging
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Self

import httpx
from google.genai import Client, types
from google.genai.models import AsyncModels, Models
from pydantic.alias_generators import to_camel

from adk_function.patches.gemini.file_splicing import encode_file

logger = logging.getLogger(__name__)

PART_FIELDS = {
    name: to_camel(name)
    for name in (
        "text",
        "thought",
        "thought_signature",
        "inline_data",
        "file_data",
        "function_call",
        "function_response",
        "executable_code",
        "code_execution_result",
    )
}
SCALAR_TYPES = str | int | float | None
FUNCTION_CALL_FIELDS = {"id", "name", "args"}
NO_FUNCTION_CALLING = types.AutomaticFunctionCallingConfig(disable=True)

type Files = dict[bytes, bytes] | None
"""Collects the large files that `file_splicing` will write. With None, they go into the JSON."""


class UnsupportedValueError(Exception):
    """genai might serialize this value differently, so the request must use its serializer."""


class PrebuiltBody(dict[str, Any]):
    """The JSON body of a single call.

    It is not shared, so genai's deep copy of the config skips it.
    """

    def __deepcopy__(self, memo: object) -> Self:
        return self


def can_prebuild_body(is_vertex: bool) -> bool:
    """Return whether genai's methods are untraced and the prebuilt body matches genai's."""
    methods = (
        Models.generate_content,
        AsyncModels.generate_content,
        AsyncModels.generate_content_stream,
    )
    is_traced = any(
        hasattr(method, "__wrapped__") or method.__module__ != Models.__module__
        for method in methods
    )
    return not is_traced and is_genai_compatible(is_vertex)


@cache
def is_genai_compatible(is_vertex: bool) -> bool:
    """Return whether both serializers produce the same body for a sample request.

    Nothing is sent.
    """
    bodies = []

    def capture_request(request: httpx.Request) -> httpx.Response:
        bodies.append(json.loads(request.content))
        candidate = {"content": {"parts": [{"text": "a"}]}}
        return httpx.Response(200, json={"candidates": [candidate], "usageMetadata": {}})

    # Prevents genai from loading certificates.
    empty_tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    options = types.HttpOptions(
        httpx_client=httpx.Client(transport=httpx.MockTransport(capture_request)),
        async_client_args={"verify": empty_tls_context, "ssl": empty_tls_context},
    )
    with (
        suppress(Exception),
        Client(enterprise=is_vertex, api_key="-", http_options=options) as client,
    ):
        client.models.generate_content(**build_sample_request())
        send_prebuilt_request(client.models.generate_content, **build_sample_request())
    if len(bodies) == 2 and bodies[0] == bodies[1]:
        return True
    logger.warning(
        "This google-genai serializes requests differently, so prebuilt bodies are disabled."
    )
    return False


def build_sample_request() -> dict[str, Any]:
    """Build a request that contains every field that this module serializes."""
    data = {"snake_case": [1, None, {"camelCase": 0.5}]}
    parts = [
        types.Part(text="é", thought=True, thought_signature=b"\xfb\xff"),
        types.Part.from_bytes(data=b"\xfb\xff", mime_type="image/png"),
        types.Part.from_uri(file_uri="gs://a/b", mime_type="image/png"),
        types.Part(function_call=types.FunctionCall(id="1", name="a", args=data)),
        types.Part(function_response=types.FunctionResponse(id="1", name="a", response=data)),
        types.Part.from_executable_code(code="1", language=types.Language.PYTHON),
        types.Part.from_code_execution_result(outcome=types.Outcome.OUTCOME_OK, output="1"),
    ]
    declaration = types.FunctionDeclaration(name="a", description="b", parameters_json_schema=data)
    tools: list[Any] = [types.Tool(function_declarations=[declaration])]
    config = types.GenerateContentConfig(system_instruction="a", temperature=0.5, tools=tools)
    return {"model": "gemini", "contents": [types.UserContent(parts)], "config": config}


def send_prebuilt_request(
    generate: Callable[..., Any],
    files: Files = None,
    *,
    model: str,
    contents: Any,
    config: types.GenerateContentConfig | None = None,
) -> Any:
    """Call `generate` with a prebuilt body, or with the original arguments if unsupported."""
    with suppress(UnsupportedValueError):
        contents, config = None, build_config_with_body(contents, config, files)
    return generate(model=model, contents=contents, config=config)


def build_config_with_body(
    contents: Any, config: Any, files: Files = None
) -> types.GenerateContentConfig:
    """Return a copy of `config` with the contents, tools and system instruction in `extra_body`.

    Raises `UnsupportedValueError` if the request needs genai's serializer.
    """
    if not (isinstance(contents, list) and isinstance(config, types.GenerateContentConfig)):
        raise UnsupportedValueError
    tools = [tool for tool in config.tools or () if type(tool) is types.Tool]
    options = config.http_options or types.HttpOptions()
    if not contents or options.extra_body or len(tools) != len(config.tools or ()):
        raise UnsupportedValueError
    body = PrebuiltBody(contents=[serialize_content(content, files) for content in contents])
    updates: dict[str, Any] = {
        "http_options": options.model_copy(update={"extra_body": body}),
        "automatic_function_calling": NO_FUNCTION_CALLING,  # No tool is a callable.
    }
    if len(tools) == 1 and get_non_null_fields(tools[0]).keys() == {"function_declarations"}:
        declarations = serialize_value(tools[0].function_declarations)
        if declarations:
            body["tools"], updates["tools"] = [{"functionDeclarations": declarations}], None
    if isinstance(instruction := config.system_instruction, str):
        body["systemInstruction"] = {"parts": [{"text": instruction}], "role": "user"}
        updates["system_instruction"] = None
    return config.model_copy(update=updates)


def serialize_content(content: Any, files: Files) -> dict[str, Any]:
    """Serialize one turn."""
    if not (isinstance(content, types.Content) and content.parts and content.role):
        raise UnsupportedValueError
    return {"parts": [serialize_part(part, files) for part in content.parts], "role": content.role}


def serialize_part(part: types.Part, files: Files) -> dict[str, Any]:
    """Serialize one part."""
    if part.model_fields_set == {"text"} and part.text is not None:  # The common case.
        return {"text": part.text}
    fields = get_non_null_fields(part)
    call = part.function_call
    if not fields.keys() <= PART_FIELDS.keys() or (
        call and get_non_null_fields(call).keys() - FUNCTION_CALL_FIELDS
    ):
        raise UnsupportedValueError
    if part.function_response and part.function_response.parts:  # Versions of genai differ here.
        raise UnsupportedValueError
    return {PART_FIELDS[name]: serialize_value(value, files) for name, value in fields.items()}


def get_non_null_fields(model: Any) -> dict[str, Any]:
    """Return the fields of `model` that are not None."""
    return {name: value for name, value in vars(model).items() if value is not None}


def serialize_value(value: Any, files: Files = None) -> Any:
    """Serialize a value nested in a part. At that depth, genai uses the Python field names."""
    if isinstance(value, SCALAR_TYPES):
        return value
    if isinstance(value, dict):
        return {key: serialize_value(item, files) for key, item in value.items()}
    if isinstance(value, list) and not any(isinstance(item, bytes | list) for item in value):
        return [serialize_value(item, files) for item in value]
    if isinstance(value, bytes):
        return encode_file(value, files)
    if type(value).__module__ == types.__name__:
        return serialize_value(get_non_null_fields(value), files)
    raise UnsupportedValueError
