"""Intermediate messages and their media. test_parity.py compares all messages with ADK's."""

import json

import pytest
from google.adk import Event, Workflow
from google.adk.agents import BaseAgent, LoopAgent
from google.adk.tools import exit_loop
from google.genai import types

from tests.adk_function.agents.scenarios import (
    IMAGE,
    CustomAgent,
    append_footer,
    build_llm_agent,
    build_parallel_agent,
    build_sequential_agent,
    build_workflow,
    emit_message,
    return_none,
    route_draft,
)
from tests.adk_function.support.gemini import ModelTurn, build_tool_call
from tests.adk_function.support.replies import get_outcome, get_text_deltas, parse_sse_events

OK = "No major issues found."
EXIT = build_tool_call("exit_loop")
CHAT = {"messages": [{"role": "user", "content": "hi"}]}


def build_refinement_loop():
    return LoopAgent(
        name="loop",
        sub_agents=[build_llm_agent("critic"), build_llm_agent("refiner", tools=[exit_loop])],
    )


def emit_two_messages(node_input):
    yield Event(message="One.")
    yield Event(message="Two.")


def redact_input(node_input: str):
    return node_input.replace("4111", "****")


def return_input(node_input: str):
    return node_input


def route_review(node_input: str):
    return Event(route="blocked" if "Rejected" in node_input else "fine")


def build_reviewed_workflow(first, **routes):
    return Workflow(
        name="flow",
        edges=[("START", first, build_llm_agent("check"), route_review), (route_review, routes)],
    )


def build_cyclic_workflow():
    writer = build_llm_agent("writer")
    edges = [
        ("START", build_llm_agent("plan"), writer, build_llm_agent("critic"), route_draft),
        (route_draft, {"again": writer}),
    ]
    return Workflow(name="flow", edges=edges)


CASES = {
    "one agent": (build_llm_agent, {"a": ["story"]}, None),
    "pipeline": (
        lambda: build_sequential_agent(build_llm_agent(), build_llm_agent("b")),
        {"a": ["draft"], "b": ["story"]},
        None,
    ),
    "loop that accepts the first draft": (
        lambda: build_sequential_agent(
            build_llm_agent("plan"), build_llm_agent("writer"), build_refinement_loop()
        ),
        {"plan": ["plan"], "writer": ["story"], "critic": [OK], "refiner": [EXIT]},
        [("writer", "story"), ("critic", OK)],
    ),
    "loop that refines": (
        lambda: build_sequential_agent(build_llm_agent("writer"), build_refinement_loop()),
        {
            "writer": ["one"],
            "critic": ["Longer.", "More.", OK],
            "refiner": ["two", "three", ModelTurn(["Done.", EXIT])],
        },
        [("writer", "one"), ("refiner", "three"), ("critic", OK), ("refiner", "Done.")],
    ),
    "branches before a loop": (
        lambda: build_sequential_agent(
            build_parallel_agent(build_llm_agent(), build_llm_agent("b")), build_refinement_loop()
        ),
        {"a": ["one"], "b": [ModelTurn(["two"], delay=0.2)], "critic": [OK], "refiner": [EXIT]},
        [("a", "one"), ("b", "two"), ("critic", OK)],
    ),
    "loop, then a step that masks": (
        lambda: build_sequential_agent(build_refinement_loop(), build_llm_agent("mask")),
        {"critic": ["4111"], "refiner": [EXIT], "mask": ["****"]},
        None,
    ),
    "custom agent": (
        lambda: CustomAgent(
            name="custom", sub_agents=[build_llm_agent()], after_agent_callback=append_footer
        ),
        {"a": ["story"]},
        [("a", "story"), ("custom", "custom answer"), ("custom", "Not advice.")],
    ),
    "custom agent before a loop": (
        lambda: build_sequential_agent(
            CustomAgent(name="custom", sub_agents=[build_llm_agent()]), build_refinement_loop()
        ),
        {"a": ["4111"], "critic": [OK], "refiner": [EXIT]},
        [("custom", "custom answer"), ("critic", OK)],
    ),
    "cycle": (
        build_cyclic_workflow,
        {"plan": ["plan"], "writer": ["one", "two"], "critic": ["a draft", OK]},
        [("plan", "plan"), ("writer", "two"), ("critic", OK)],
    ),
    "node with two messages": (
        lambda: build_workflow(build_llm_agent(), emit_two_messages),
        {"a": ["story"]},
        [("a", "story"), ("emit_two_messages", "One."), ("emit_two_messages", "Two.")],
    ),
    "node that saves": (
        lambda: build_workflow(build_llm_agent(), return_input, return_none),
        {"a": ["story"]},
        [("a", "story")],
    ),
    "node that masks": (
        lambda: build_workflow(build_llm_agent(), redact_input, emit_message),
        {"a": ["4111"]},
        [("emit_message", "Done.")],
    ),
    "router with no edge": (
        lambda: build_reviewed_workflow(build_llm_agent(), fine=return_none),
        {"a": ["4111"], "check": ["Rejected."]},
        None,
    ),
    "router with a handler": (
        lambda: build_reviewed_workflow(build_llm_agent(), fine=return_none, blocked=emit_message),
        {"a": ["4111"], "check": ["Rejected."]},
        [("emit_message", "Done.")],
    ),
}


def get_messages(reply):
    return "messages" in reply and [(m["author"], m["text"]) for m in reply["messages"]]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("name", CASES)
async def test_intermediate_messages_are_returned_when_the_final_response_may_be_a_review(
    serve, gemini, name, streaming
):
    build, script, expected = CASES[name]
    gemini.enqueue_responses(**script)
    response = await (await serve(build())).post(
        "/", json={"new_message": "hi", "streaming": streaming}
    )
    reply = get_outcome(response)
    assert (get_messages(reply) or None, '4111"' in response.text) == (expected, False)
    assert not streaming or "".join(get_text_deltas(response.text)) == reply["text"]


async def test_show_steps_false_hides_intermediate_messages(serve, gemini):
    build, script, _ = CASES["loop that refines"]
    gemini.enqueue_responses(**script)
    reply = await (await serve(build(), show_steps=False)).say("hi")
    assert (reply["text"], get_messages(reply)) == (OK, False)


async def test_show_steps_streams_parallel_branches_without_interleaving(serve, gemini):
    gemini.enqueue_responses(
        a=["a draft"], b=["one two"], c=[ModelTurn(["three ", "four"], delay=0.2)], d=["the end"]
    )
    client = await serve(
        build_sequential_agent(
            build_llm_agent(),
            build_parallel_agent(build_llm_agent("b"), build_llm_agent("c")),
            build_llm_agent("d"),
        ),
        show_steps=True,
    )
    response = await client.post("/", json={"new_message": "hi", "streaming": True})
    deltas = [(data["author"], data["text"]) for _, data in parse_sse_events(response.text)[:-1]]
    complete_messages = [("b", "one two"), ("c", "three four")]
    assert deltas == [("a", "a "), ("a", "draft"), *complete_messages, ("d", "the "), ("d", "end")]
    assert [data["continues"] for _, data in parse_sse_events(response.text)[:3]] == [
        False,
        True,
        False,
    ]
    assert get_messages(get_outcome(response)) == [
        ("a", "a draft"),
        *complete_messages,
        ("d", "the end"),
    ]


class StreamingAgent(BaseAgent):
    async def _run_async_impl(self, ctx):
        async for event in self.sub_agents[0].run_async(ctx):
            yield event
        for text, partial in [("It is ", True), ("good.", True), ("It is good.", False)]:
            yield Event(author=self.name, content=types.ModelContent(text), partial=partial)


async def test_custom_agent_streams_and_text_protocols_keep_message_order(serve, gemini):
    gemini.respond = lambda body: "story"
    client = await serve(StreamingAgent(name="typing", sub_agents=[build_llm_agent()]))
    native = await client.post("/", json={"new_message": "hi", "streaming": True})
    assert get_text_deltas(native.text) == ["It is ", "good."]
    ag_ui = await client.post("/ag-ui", json={**CHAT, "threadId": "t", "runId": "r"})
    frames = [json.loads(line[6:]) for line in ag_ui.text.splitlines() if line]
    assert [f["delta"] for f in frames if "delta" in f] == ["story", "It is ", "good."]
    assert sum(f["type"] == "TEXT_MESSAGE_START" for f in frames) == 2


async def test_node_that_streams_masked_output_does_not_leak_the_draft(serve, gemini):
    def mask_input(node_input: str):
        yield Event(message=redact_input(node_input), partial=True)
        yield Event(output=redact_input(node_input))

    gemini.enqueue_responses("4111")
    client = await serve(build_workflow(build_llm_agent(), mask_input))
    response = await client.post("/v1/chat/completions", json={**CHAT, "stream": True})
    assert (response.text.count("****"), '4111"' in response.text) == (1, False)


IMAGE_ARTIFACTS = [{"name": "a-1.png", "version": 0, "mime_type": "image/png", "data": "+/8="}]


@pytest.mark.parametrize(
    ("root", "script", "expected"),
    [
        (
            build_sequential_agent(build_llm_agent(), build_llm_agent("b")),
            {"b": ["A caption."]},
            IMAGE_ARTIFACTS,
        ),
        (
            build_workflow(build_llm_agent(), build_llm_agent("b")),
            {"b": ["A caption."]},
            IMAGE_ARTIFACTS,
        ),
        (build_sequential_agent(build_llm_agent(), build_llm_agent("b")), {"b": [IMAGE]}, None),
        (
            build_reviewed_workflow(build_llm_agent(), fine=return_none),
            {"check": ["Rejected."]},
            None,
        ),
    ],
)
async def test_image_from_an_earlier_step_is_returned_as_an_artifact(
    serve, gemini, root, script, expected
):
    gemini.enqueue_responses(a=[IMAGE], **script)
    reply = await (await serve(root)).say("hi")
    assert ("text" in reply, reply.get("artifacts")) == (True, expected)


async def test_ag_ui_sends_an_image_only_answer_as_markdown(serve, gemini):
    gemini.enqueue_responses(IMAGE)
    response = await (await serve()).post("/ag-ui", json={**CHAT, "threadId": "t", "runId": "r"})
    assert '"delta": "![image](data:image/png;base64,' in response.text


def mask_in_place(callback_context, llm_response):
    llm_response.content.parts[0].text = "****"


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("callback", [None, mask_in_place])
async def test_citations_and_logprobs_are_returned_unless_the_text_was_masked(
    serve, gemini, streaming, callback
):
    extra = {
        "citationMetadata": {"citationSources": [{"uri": "https://a.example", "endIndex": 4}]},
        "logprobsResult": {"chosenCandidates": [{"token": "4111", "logProbability": -0.5}]},
        "avgLogprobs": -0.5,
    }
    gemini.enqueue_responses(ModelTurn(["4111"], extra=extra))
    reply = await (await serve(build_llm_agent(after_model_callback=callback))).say(
        "hi", streaming=streaming
    )
    if callback:
        assert "'4111'" not in str(reply)
        return
    assert reply["citation_metadata"] == {
        "citations": [{"uri": "https://a.example", "end_index": 4}]
    }
    assert reply["logprobs_result"]["chosen_candidates"][0]["log_probability"] == -0.5
    assert streaming or reply["avg_logprobs"] == -0.5  # ADK's stream does not always keep it.


async def test_bytes_in_a_final_tool_result_use_standard_base64(serve, gemini):
    def export_data(tool_context) -> dict:
        tool_context.actions.skip_summarization = True
        return {"data": b"\xfb\xff"}

    gemini.enqueue_responses(build_tool_call("export_data"))
    assert (await (await serve(build_llm_agent(tools=[export_data]))).say("hi"))["output"] == {
        "data": "+/8="
    }
