from google.genai import types

from adk_function.patches.genai_schemas import DEFERRED_MODEL_NAMES


def test_genai_still_has_and_defers_each_listed_model():
    models = [getattr(types, name) for name in DEFERRED_MODEL_NAMES]
    assert all(model.model_config["defer_build"] for model in models)
    assert all(model.__pydantic_complete__ for model in models)
