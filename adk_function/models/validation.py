"""Validate request data, with errors that say what to change and never quote a value."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import (
    AliasChoices,
    AliasGenerator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails, PydanticCustomError

from adk_function.errors import build_field_error, build_invalid_request_error

MAX_FIELDS = 100

# pydantic's message for these errors quotes the input, or the text of a validator's exception.
INPUT_QUOTING_ERRORS = {"value_error", "assertion_error", "union_tag_invalid", "uuid_parsing"}


class Payload(BaseModel):
    """A caller's JSON object: snake_case or camelCase keys, null as absent, no unknown fields."""

    model_config = ConfigDict(
        alias_generator=AliasGenerator(
            validation_alias=lambda name: AliasChoices(name, to_camel(name))
        ),
        extra="forbid",
        strict=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if len(data) > MAX_FIELDS:  # Otherwise pydantic builds an error for every field.
            raise build_validation_error("This object has too many fields.")
        return {name: value for name, value in data.items() if value is not None}


class LenientPayload(Payload):
    """A JSON object of a third-party protocol, whose clients send many fields that are ignored."""

    model_config = ConfigDict(extra="ignore", defer_build=True)


def declare_optional_field() -> Any:
    """Declare a field that defaults to None and is omitted from JSON when it is None."""
    return Field(None, exclude_if=lambda value: value is None)


def build_validation_error(message: str) -> PydanticCustomError:
    """Build a validation error whose `message` is safe to return to the caller."""
    return PydanticCustomError("refused", "{message}", {"message": message})


@contextmanager
def translate_validation_errors(*path_prefix: str | int) -> Iterator[None]:
    """Convert validation errors to `invalid_request`, with pointers relative to `path_prefix`."""
    try:
        yield
    except PydanticCustomError as error:
        raise build_invalid_request_error(build_field_error(path_prefix, error.message())) from None
    except ValidationError as error:
        field_errors = error.errors(include_url=False, include_input=False, include_context=False)
        raise build_invalid_request_error(
            *(
                build_field_error([*path_prefix, *item["loc"]], describe_field_error(item))
                for item in field_errors
            )
        ) from None


def describe_field_error(error: ErrorDetails) -> str:
    """Return the message that tells the caller how to fix one field."""
    if error["type"] == "extra_forbidden":
        return "This field is not accepted, or is given in two spellings. Remove it."
    if error["type"] == "model_type":
        return "Send a JSON object."
    if error["type"] in INPUT_QUOTING_ERRORS:
        return "This value is not accepted."
    return error["msg"].rstrip(".") + "."


def get_field_aliases(*names: str) -> frozenset[str]:
    """Return field names in snake_case and in camelCase."""
    return frozenset(names) | {to_camel(name) for name in names}


def list_child_objects(name: str, *items: Any) -> list[dict[str, Any]]:
    """List the objects in the array `name` of each of `items`, which are unvalidated JSON."""
    arrays = (item.get(name) for item in items if isinstance(item, dict))
    return [
        child
        for array in arrays
        if isinstance(array, list)
        for child in array
        if isinstance(child, dict)
    ]
