"""Skip two scans of every field in genai's models. Import this module before `genai_schemas`.

genai checks each field of each object for a nested model of the wrong class, which it can only find
if the input holds a model. Its converters also test `name in model` before they read each field.
"""

from collections.abc import Callable
from typing import Any

from google.genai import types
from pydantic import BaseModel

TYPE_CHECK_NAME = "_check_field_type_mismatches"
FREQUENT_MODEL_NAMES = (
    *("Part", "Content", "FunctionCall", "FunctionResponse", "Candidate"),
    *("GenerateContentConfig", "GenerateContentResponse", "GenerateContentResponseUsageMetadata"),
)


def skip_plain_dicts(check: Callable[[object], object]) -> Callable[[object], object]:
    """Wrap genai's type `check` so that it is not called for a dict that holds no model."""

    def check_types(data: object) -> object:
        if type(data) is dict and not any(isinstance(value, BaseModel) for value in data.values()):
            return data
        return check(data)

    return check_types


def contains_item(model: BaseModel, item: Any) -> bool:
    """Return `item in model`. A model iterates over (name, value) pairs, so it holds no string."""
    return not isinstance(item, str) and item in iter(model)


for name in FREQUENT_MODEL_NAMES:
    if model := getattr(types, name, None):
        if validator := model.__pydantic_decorators__.model_validators.get(TYPE_CHECK_NAME):
            validator.func = skip_plain_dicts(validator.func)
        if not hasattr(model, "__contains__"):
            model.__contains__ = contains_item
