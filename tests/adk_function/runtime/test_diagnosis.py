"""Errors of providers other than Gemini. See agents/scenarios.py for Gemini's errors."""

import pytest
from google.adk.agents import BaseAgent, LlmAgent, SequentialAgent
from google.adk.events import Event
from google.adk.models import LlmResponse
from google.adk.models.lite_llm import LiteLlm
from google.adk.workflow import Workflow
from google.genai import types

from adk_function.testing import ScriptedModel
from tests.adk_function.support.gemini import HttpResponse
from tests.adk_function.support.replies import get_status_and_code


class ProviderError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


@pytest.mark.parametrize(
    ("step", "expected", "retryable"),
    [
        (ProviderError(429), (429, "model_rate_limited"), True),
        (ProviderError(529), (502, "model_failed"), True),
        (ProviderError(200), (502, "model_failed"), True),
        (ProviderError(401), (502, "model_failed"), False),
        (ValueError("A setting is wrong."), (502, "model_failed"), False),
        (TimeoutError(), (502, "model_failed"), True),
        (LlmResponse(), (502, "model_failed"), True),
        (LlmResponse(error_code="OVERLOADED"), (502, "model_failed"), True),
        (LlmResponse(error_code="SAFETY"), (422, "content_blocked"), False),
        (LlmResponse(content=types.ModelContent("a"), partial=True), (502, "model_failed"), True),
    ],
)
async def test_failed_last_step_returns_an_error_instead_of_the_draft(
    serve, step, expected, retryable
):
    root = SequentialAgent(name="steps", sub_agents=[LlmAgent(name="a"), LlmAgent(name="b")])
    client = await serve(root, model=ScriptedModel("a draft", step))
    response = await client.post("/", json={"new_message": "hi"})
    assert (get_status_and_code(response), response.json()["retryable"]) == (expected, retryable)


async def test_error_event_from_a_custom_agent_is_a_failure(serve):
    class Custom(BaseAgent):
        async def _run_async_impl(self, ctx):
            yield Event(author=self.name, content=types.ModelContent("a draft"))
            yield Event(author=self.name, error_message="secret")

    response = await (await serve(Custom(name="custom"))).post("/", json={"new_message": "hi"})
    assert get_status_and_code(response) == (500, "agent_failed")


def build_array_schema(items):
    return {"type": "array", "items": items}


@pytest.mark.parametrize(
    ("schema", "valid", "output", "invalid"),
    [
        (list[int], "```json\n[1]\n```", [1], '["a"]'),
        ({"type": "object", "required": ["a"]}, '{"a": 1}', {"a": 1}, "{}"),
        ({"type": "OBJECT", "required": ["a"]}, '{"a": 1}', {"a": 1}, "{}"),
        (types.Schema(type="INTEGER"), "1", 1, '"a"'),
        (
            build_array_schema({"type": "integer", "nullable": True}),
            "[1, null]",
            [1, None],
            '["a"]',
        ),
        (build_array_schema({"type": "INTEGER", "nullable": False}), "[1]", [1], "[null]"),
        (
            {"type": "object", "properties": {"type": {"type": "STRING", "nullable": True}}},
            '{"type": null}',
            {"type": None},
            '{"type": 1}',
        ),
        (
            build_array_schema({"$ref": "#/$defs/a", "nullable": True})
            | {"$defs": {"a": {"type": "STRING"}}},
            '["a", null]',
            ["a", None],
            "[1]",
        ),
        (
            types.Schema(**build_array_schema({"type": "STRING", "enum": ["a"], "nullable": True})),
            '["a", null]',
            ["a", None],
            '["b"]',
        ),
        (
            types.Schema(**build_array_schema({"any_of": [{"type": "STRING"}], "nullable": True})),
            '["a", null]',
            ["a", None],
            "[1]",
        ),
        ({"type": "ARRAY", "max_items": "1"}, "[1]", [1], "[1, 2]"),
        (types.Schema(type="TYPE_UNSPECIFIED", minimum=1), "1", 1, "0"),
    ],
)
async def test_every_form_of_output_schema_is_enforced(serve, schema, valid, output, invalid):
    client = await serve(
        LlmAgent(name="a", output_schema=schema), model=ScriptedModel(valid, invalid)
    )
    assert (await client.post("/", json={"new_message": "hi"})).json()["output"] == output
    assert get_status_and_code(await client.post("/", json={"new_message": "hi"})) == (
        502,
        "model_failed",
    )


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("This model's maximum context length is 128000 tokens.", (413, "request_too_large")),
        ("prompt is too long: 210000 tokens > 200000 maximum", (413, "request_too_large")),
        (
            "You uploaded an unsupported image. Please make sure your image is valid.",
            (422, "invalid_request"),
        ),
        (
            "Function calling with a response mime type: 'application/json' is unsupported",
            (502, "model_failed"),
        ),
    ],
)
async def test_litellm_errors_map_to_error_codes(serve, gemini, message, expected):
    gemini.respond = lambda body: HttpResponse(
        400, {"error": {"message": message, "type": "invalid_request_error"}}
    )
    model = LiteLlm("openai/any", api_base=gemini.url, api_key="key")
    response = await (await serve(LlmAgent(name="a", model=model))).post(
        "/", json={"new_message": "hi"}
    )
    assert (get_status_and_code(response), response.json()["retryable"], len(gemini.bodies)) == (
        expected,
        False,
        1,
    )


async def test_unfinished_task_on_the_chat_route_advises_a_conversation(serve):
    root = Workflow(name="flow", edges=[("START", LlmAgent(name="a", mode="task"))])
    client = await serve(root, model=ScriptedModel("Which day?", "Which day?"))
    body = {"model": "any", "messages": [{"role": "user", "content": "Book it."}]}
    advice = (await client.post("/v1/chat/completions", json=body)).json()["error"]["message"]
    assert 'POST / with conversation: "new"' in advice
    assert (await client.say("Book it."))["text"] == "Which day?"
