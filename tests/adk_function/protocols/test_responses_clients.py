"""Real clients of the Responses API at their default settings, against real servers."""

import json
import shutil
from pathlib import Path

import agents
import openai
import pytest

from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_grounded_turn,
    build_tool_call,
    build_tool_prompt,
)
from tests.adk_function.support.install import run_command
from tests.adk_function.support.replies import get_model_turns, require_tool

AI_SDK = Path(__file__).parent / "ai_sdk_client"
TEXTS = [build_tool_prompt("book_flight"), "Thanks.", "Which code?"]
STREAMED_AND_UNSTREAMED = pytest.mark.parametrize("stream", [False, True])

agents.set_tracing_disabled(True)  # Otherwise it sends traces to OpenAI.


def build_user_message(text):
    return {"role": "user", "content": text}


def build_openai_client(server):
    return openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="identity-token")


async def run_openai_sdk(server, items, stream):
    async with build_openai_client(server) as client:
        if stream:
            async with client.responses.stream(model="any", input=items) as events:
                response = await events.get_final_response()
        else:
            response = await client.responses.create(model="any", input=items)
    return response.output_text, [*items, *response.output]


async def run_openai_agents(server, items, stream, tools=()):
    async with build_openai_client(server) as client:
        model = agents.OpenAIResponsesModel("any", client)
        agent = agents.Agent("caller", model=model, tools=list(tools))
        if stream:
            result = agents.Runner.run_streamed(agent, items)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, items)
    return result.final_output, result.to_input_list()


def run_ai_sdk(*conversations):
    require_tool(shutil.which("node") and (AI_SDK / "node_modules").exists(), "The AI SDK")
    return json.loads(run_command("node", "turns.js", json.dumps(conversations), cwd=AI_SDK))


def build_turn(server, text, **more):
    return {"url": f"{server.url}/v1", "text": text, **more}


def assert_context_was_kept(third, edited):
    """Check the model requests for the third turn and for an edit of the second turn."""
    booked = [TEXTS[0], "", "", '{"code": "K7Q"}']
    assert [text for _, text in get_model_turns(third)] == [
        *booked,
        "Thanks.",
        "You said: Thanks.",
        TEXTS[2],
    ]
    assert [text for _, text in get_model_turns(edited)] == [*booked, "Edited."]
    for body in (third, edited):
        assert body["contents"][2]["parts"][0]["functionResponse"]["response"] == {"code": "K7Q"}


@STREAMED_AND_UNSTREAMED
@pytest.mark.parametrize("send_turn", [run_openai_sdk, run_openai_agents])
async def test_python_clients_continue_and_edit_a_conversation_across_instances(
    replicas, gemini, send_turn, stream
):
    items = []
    for server, text in zip(replicas, TEXTS, strict=True):
        answer, items = await send_turn(server, [*items, build_user_message(text)], stream)
    assert answer == "You said: Which code?"
    first_turn = items[: items.index(build_user_message(TEXTS[1]))]
    await send_turn(replicas[1], [*first_turn, build_user_message("Edited.")], stream)
    assert_context_was_kept(*gemini.bodies[-2:])


def test_ai_sdk_continues_and_edits_a_conversation_across_instances(replicas, gemini):
    plan = [
        *map(build_turn, replicas, TEXTS, strict=True),
        build_turn(replicas[1], "Edited.", keep=2),
    ]
    variants = [{"stream": s, **store} for s in (False, True) for store in ({}, {"store": False})]
    results = run_ai_sdk(*({**variant, "turns": plan} for variant in variants))
    assert [result["text"] for result in results[2::4]] == ["You said: Which code?"] * 4
    for start in range(0, 20, 5):
        assert_context_was_kept(*gemini.bodies[start + 3 : start + 5])


async def test_previous_response_id_continues_a_conversation_across_instances(replicas, gemini):
    async def send_turn(server, text, previous):
        async with build_openai_client(server) as client:
            fields = {"model": "any", "input": text, "previous_response_id": previous}
            return (await client.responses.create(**fields)).id

    ids = [None]
    for server, text in zip(replicas, TEXTS, strict=True):
        ids.append(await send_turn(server, text, ids[-1]))
    await send_turn(replicas[1], "Edited.", ids[1])
    assert_context_was_kept(*gemini.bodies[-2:])


def build_failing_refund(path, leading_text, status=503):
    return [
        ModelTurn([*leading_text, build_tool_call("refund", path=str(path))]),
        *[HttpResponse(status)] * 4,
    ]


@STREAMED_AND_UNSTREAMED
@pytest.mark.parametrize("leading_text", [[], ["Wait."]])
@pytest.mark.parametrize("send_turn", [run_openai_sdk, run_openai_agents])
async def test_failure_after_side_effect_raises_and_is_not_retried(
    worker, gemini, tmp_path, send_turn, leading_text, stream
):
    gemini.enqueue_responses(*build_failing_refund(tmp_path / "refunds", leading_text) * 3)
    with pytest.raises(openai.APIError) as raised:
        await send_turn(worker, [build_user_message("Refund.")], stream)
    assert (raised.value.code, len(gemini.bodies)) == ("model_failed", 5)

    gemini.enqueue_responses("It was done.")
    await send_turn(
        worker,
        [build_user_message("Refund."), *raised.value.body["output"], build_user_message("Well?")],
        stream,
    )
    assert "'response': {'refunded': True}" in str(gemini.bodies[-1])


@STREAMED_AND_UNSTREAMED
@pytest.mark.parametrize("status", [429, 503])
async def test_litellm_router_does_not_retry_after_a_side_effect(
    worker, gemini, tmp_path, status, stream
):
    import litellm  # Importing it during collection would take seconds in every worker.

    gemini.enqueue_responses(*build_failing_refund(tmp_path / "refunds", [], status) * 3)
    parameters = {"model": "openai/any", "api_base": f"{worker.url}/v1", "api_key": "token"}
    router = litellm.Router([{"model_name": "agent", "litellm_params": parameters}])

    async def send_turn():
        response = await router.aresponses(model="agent", input="Refund.", stream=stream)
        return [event async for event in response]

    with pytest.raises(litellm.BadRequestError):
        await send_turn()
    assert len(gemini.bodies) == 5


def test_ai_sdk_does_not_retry_a_side_effect_and_keeps_its_result(worker, gemini, tmp_path):
    refunds = tmp_path / "refunds"
    gemini.enqueue_responses(
        *build_failing_refund(refunds, [], 429),
        *(
            *build_failing_refund(refunds, [], 429),
            build_grounded_turn("It was done.", "done", "bank"),
        ),
        *(*build_failing_refund(refunds, ["Wait."]), "It was done."),
    )
    chat = {"stream": True, "turns": [build_turn(worker, "Refund."), build_turn(worker, "Well?")]}
    plain, without_text, after, with_text, _ = run_ai_sdk({"turns": chat["turns"][:1]}, chat, chat)
    assert all("model" in failed["error"] for failed in (plain, without_text, with_text))
    assert after == {"text": "It was done.", "sources": ["https://bank.example"]}
    assert len(refunds.read_text().split()) == 3
    for body in (gemini.bodies[10], gemini.bodies[16]):
        assert "'response': {'refunded': True}" in str(body)


def test_ai_sdk_continues_after_an_interrupted_answer(worker, gemini):
    interrupted = ModelTurn(["the ", "answer"], drop_after=1)
    gemini.enqueue_responses(interrupted, "done", interrupted, "done")
    chat = {"stream": True, "turns": [build_turn(worker, "one"), build_turn(worker, "two")]}
    _, by_reference, _, by_value = run_ai_sdk(chat, {**chat, "store": False})
    assert by_reference["text"] == by_value["text"] == "done"
    assert [text for _, text in get_model_turns(gemini.bodies[1])] == ["one", "two"]
    assert [text for _, text in get_model_turns(gemini.bodies[3])] == ["one", "the ", "two"]


async def test_sdk_retries_a_failure_before_any_side_effect(worker, gemini):
    gemini.enqueue_responses(*[HttpResponse(503)] * 4, "done")
    assert (await run_openai_sdk(worker, [build_user_message("hi")], stream=True))[0] == "done"
