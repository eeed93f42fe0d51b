import pytest
from google.adk import Agent
from google.adk.agents import SequentialAgent
from google.adk.tools import AgentTool, google_search
from google.genai import types

from adk_function.models.llm_response import merge_metadata
from tests.adk_function.support.gemini import build_grounded_turn, build_tool_call
from tests.adk_function.support.replies import get_outcome

HI = {"new_message": "hi"}


def build_search_agent(name="searcher", **options):
    return Agent(name=name, tools=[google_search], **options)


def get_source_titles(metadata):
    return [chunk["web"]["title"] for chunk in metadata["grounding_chunks"]]


@pytest.mark.parametrize("streaming", [False, True])
async def test_sources_and_search_suggestions_are_returned_and_replayed(
    serve, gemini, tmp_path, streaming
):
    gemini.enqueue_responses(
        build_grounded_turn("Zürich is big.", "is big", "atlas"), "No sources."
    )
    client = await serve(build_search_agent(), idempotency_uri=tmp_path.as_uri())
    for _ in range(2):
        response = await client.post(
            "/", json={**HI, "streaming": streaming}, headers={"idempotency-key": "k"}
        )
        assert get_outcome(response)["grounding_metadata"] == {
            "grounding_chunks": [{"web": {"uri": "https://atlas.example", "title": "atlas"}}],
            "grounding_supports": [
                {
                    "segment": {"start_index": 8, "end_index": 14, "text": "is big"},
                    "grounding_chunk_indices": [0],
                }
            ],
            "search_entry_point": {"rendered_content": "<div>atlas</div>"},
            "web_search_queries": ["atlas"],
        }
    assert "grounding_metadata" not in (await client.post("/", json=HI)).json()


@pytest.mark.parametrize("propagate", [False, True])
async def test_search_agent_inside_an_agent_tool_keeps_its_sources(serve, gemini, propagate):
    root = Agent(
        name="a", tools=[AgentTool(build_search_agent(), propagate_grounding_metadata=propagate)]
    )
    gemini.enqueue_responses(
        build_tool_call("searcher", request="go"),
        build_grounded_turn("It is big.", "is big", "atlas"),
        "Quite large.",
    )
    client = await serve(root)
    metadata = (
        await client.post(
            "/v1/chat/completions", json={"messages": [{"role": "user", "content": "hi"}]}
        )
    ).json()
    assert get_source_titles(metadata["grounding_metadata"]) == ["atlas"]
    assert "grounding_supports" not in metadata["grounding_metadata"]
    [annotation] = metadata["choices"][0]["message"]["annotations"]
    assert (annotation["url_citation"]["start_index"], annotation["url_citation"]["end_index"]) == (
        0,
        12,
    )


async def test_several_searches_are_merged_with_offsets_into_the_answer(serve, gemini):
    root = SequentialAgent(
        name="steps", sub_agents=[build_search_agent("a"), build_search_agent("b")]
    )
    gemini.enqueue_responses(
        build_grounded_turn("is big", "is big", "atlas"),
        build_grounded_turn("Zürich is big and old.", "old", "annals"),
    )
    reply = (await (await serve(root)).post("/", json=HI)).json()
    metadata, text = reply["grounding_metadata"], reply["text"].encode()
    cited = {
        get_source_titles(metadata)[s["grounding_chunk_indices"][0]]: text[
            s["segment"]["start_index"] : s["segment"]["end_index"]
        ]
        for s in metadata["grounding_supports"]
    }
    assert cited == {"atlas": b"is big", "annals": b"old"}
    assert metadata["search_entry_point"] == {
        "rendered_content": "<div>atlas</div><div>annals</div>"
    }


async def test_grounding_segment_does_not_leak_masked_text(serve, gemini):
    def mask_text(callback_context, llm_response):
        llm_response.content.parts[0].text = "Call ***."

    gemini.enqueue_responses(build_grounded_turn("Call 555-0100.", "555-0100", "phones"))
    response = await (await serve(build_search_agent(after_model_callback=mask_text))).post(
        "/", json=HI
    )
    assert (
        "555-0100" in response.text,
        get_source_titles(response.json()["grounding_metadata"]),
    ) == (
        False,
        ["phones"],
    )


@pytest.mark.parametrize("second", [["b"], ["a", "b"]], ids=["only what is new", "all so far"])
def test_grounding_metadata_is_merged_across_stream_chunks(second):
    chunks = [types.GroundingMetadata(web_search_queries=queries) for queries in (["a"], second)]
    assert merge_metadata(chunks).web_search_queries == ["a", "b"]
