"""What all streaming protocols share: the order of messages, and that every started item ends."""

import random

import pytest
from google.adk import Agent, Context, Event, Workflow
from google.adk.agents import SequentialAgent
from google.genai import types

from tests.adk_function.support.gemini import HttpResponse, ModelTurn, build_tool_call
from tests.adk_function.support.streams import STREAM_PATHS, stream_turn

IMAGE = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}


def build_workflow(*events):
    async def write():
        for event in events:
            yield event.model_copy(deep=True)

    return Workflow(name="flow", edges=[("START", write)])


def build_partial_events(*texts):
    return [Event(message=text, partial=True) for text in texts]


async def test_partial_events_without_an_aggregate_are_the_answer(serve):
    client = await serve(build_workflow(*build_partial_events("Hello ", "world")))
    assert (await client.say("hi"))["text"] == "Hello world"
    for path in STREAM_PATHS:
        assert (await stream_turn(client, path)).text == "Hello world", path


@pytest.mark.parametrize("aggregate", [[Event(message="Hello world")], []])
async def test_earlier_message_of_a_node_precedes_its_streamed_answer(serve, aggregate):
    events = [Event(message="Start."), *build_partial_events("Hello ", "world"), *aggregate]
    client = await serve(build_workflow(*events))
    assert (await stream_turn(client, "/")).text == "Hello world"
    for path in STREAM_PATHS[1:]:
        assert (await stream_turn(client, path)).text == "Start.\n\nHello world", path


@pytest.mark.parametrize(("size", "expected_code"), [(8, None), (8_000_000, "reply_too_large")])
async def test_empty_answer_with_an_artifact_has_paired_events(serve, gemini, size, expected_code):
    async def render(tool_context: Context) -> dict:
        part = types.Part.from_bytes(data=bytes(size), mime_type="application/pdf")
        return {"version": await tool_context.save_artifact("report.pdf", part)}

    gemini.respond = lambda body: ModelTurn() if body["contents"][1:] else build_tool_call("render")
    client = await serve(Agent(name="a", tools=[render]))
    for path in ("/", "/v1/responses", "/ag-ui", "/ai-sdk"):
        stream = await stream_turn(client, path)
        assert (stream.error_code, "report.pdf" in stream.body) == (expected_code, True), path


async def test_image_only_answer_is_markdown_on_ag_ui(serve, gemini):
    gemini.enqueue_responses(ModelTurn([IMAGE]))
    stream = await stream_turn(await serve(), "/ag-ui")
    assert stream.text == "![image](data:image/png;base64,AAAA)"


async def look_up(key: int) -> dict:
    return {"value": key}


async def fail(key: int) -> dict:
    raise ConnectionError("secret")


def generate_script(rng):
    """Return the model's responses for one agent: up to two with tool calls, and then the last."""

    def generate_chunks(minimum):
        words = [rng.choice(["a", "b ", "é\u2028", "c\n"]) for _ in range(rng.randint(minimum, 3))]
        return [{"text": "Hmm.", "thought": True}] * rng.randint(0, 2) + words

    def generate_calls():
        names = rng.choices(["look_up", "fail"], [9, 1], k=rng.randint(1, 3))
        return [build_tool_call(name, key=key) for key, name in enumerate(names)]

    script = [ModelTurn(generate_chunks(0) + generate_calls()) for _ in range(rng.randint(0, 2))]
    failures = [HttpResponse(400), ModelTurn(generate_chunks(1), finish="SAFETY")]
    last = rng.choices([ModelTurn(generate_chunks(1)), *failures], [6, 1, 1])
    return script + last


def generate_root_agent(rng):
    # `enqueue_responses` identifies a Workflow's agent by the first word of its instruction.
    first = Agent(name="first", instruction="first")
    agent = Agent(name="a", instruction="a", tools=[look_up, fail])
    match rng.choice(["agent", "sequence", "workflow"]):
        case "sequence":
            return SequentialAgent(name="steps", sub_agents=[first, agent])
        case "workflow":
            return Workflow(name="flow", edges=[("START", first, agent)])
    return agent


def predict_run(script):
    """Return the texts of the responses in `script`, and the code of the error that ends it."""
    texts = []
    for response in script:
        if isinstance(response, HttpResponse):
            return texts, "model_failed"
        texts.append("".join(item for item in response.items if isinstance(item, str)))
        if "'fail'" in str(response.items):
            return texts, "agent_failed"
    return texts, "content_blocked" if script[-1].finish == "SAFETY" else None


@pytest.mark.parametrize("seed", range(24))
async def test_every_item_ends_and_the_deltas_equal_the_unstreamed_text(serve, gemini, seed):
    """A stream also has the text that the model sends with a tool call."""
    rng = random.Random(seed)
    script = generate_script(rng)
    texts, expected_code = predict_run(script)
    client = await serve(
        generate_root_agent(rng),
        stream_events=rng.choice([[], ["tools", "reasoning"], ["tools:look_up"], ["reasoning"]]),
    )
    gemini.enqueue_responses(first=["A draft."], a=script)
    reply = await client.say("hi")
    assert (reply.get("code"), reply.get("text")) == (
        (expected_code, None) if expected_code else (None, texts[-1])
    )
    for path in STREAM_PATHS:
        gemini.enqueue_responses(first=["A draft."], a=script)
        stream = await stream_turn(client, path)
        assert (stream.error_code, "secret" in stream.body) == (expected_code, False), path
        expected_text = ("" if path == "/" else "\n\n").join(filter(None, texts))
        assert (
            expected_text.startswith(stream.text) if expected_code else stream.text == expected_text
        )
