"""Forwarded chunks must give the caller and the session what ADK's own parsing gives."""

import json
from types import SimpleNamespace

import pytest
from google.adk.agents import LlmAgent
from hypothesis import given, settings
from hypothesis import strategies as st

from adk_function import observes_only
from adk_function.models.stats import ModelCall
from adk_function.patches.gemini import text_forwarding
from adk_function.patches.gemini.active_call import ActiveCall
from adk_function.patches.gemini.text_forwarding import TextForwarder
from tests.adk_function.support.gemini import USAGE, EventStream, ModelTurn, build_grounded_turn
from tests.adk_function.support.replies import get_outcome, get_text_deltas

STREAMED = {"new_message": "hi", "streaming": True}
THOUGHT = {"text": "hmm", "thought": True}
SIGNED = {"text": "signed ", "thoughtSignature": "AAAA"}
IMAGE = {"inlineData": {"mimeType": "image/png", "data": "AAAA" * 100_000}}


def build_chunk(text, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}], **fields}


@pytest.fixture
def parsed_texts(monkeypatch):
    """The text of each chunk that came out of ADK."""
    texts, send_text = [], ActiveCall.send_text
    monkeypatch.setattr(
        ActiveCall, "send_text", lambda self, text: texts.append(text) or send_text(self, text)
    )
    return texts


async def test_text_only_chunks_reach_adk_as_one(serve, gemini, parsed_texts):
    gemini.enqueue_responses("a b c d e")
    response = await (await serve()).post("/", json=STREAMED)
    assert get_text_deltas(response.text) == ["a ", "b ", "c ", "d ", "e"]
    assert parsed_texts == ["a ", "b c d ", "e"]


@pytest.mark.parametrize(
    "turn",
    [
        ModelTurn([THOUGHT, " ", "a", "é🙂\u2028", THOUGHT, "b", SIGNED, "c", IMAGE, "d", "e"]),
        ModelTurn(["a", "b", "c", ""], "MAX_TOKENS"),
        ModelTurn(["a", "b", "c"], None),
        ModelTurn(["a", "b", "c", "d"], drop_after=3),
        build_grounded_turn("It is sunny in Oslo today.", "in Oslo", "weather"),
        EventStream([build_chunk("a"), build_chunk("b"), {"error": {"code": 503}}]),
        EventStream([build_chunk("a"), build_chunk("b", usageMetadata=USAGE | {"new": 1})]),
    ],
)
async def test_outcome_and_session_match_the_usual_path(serve, gemini, monkeypatch, turn):
    async def run_turn():
        contents = []
        root = LlmAgent(
            name="root",
            after_agent_callback=lambda callback_context: contents.extend(
                event.content for event in callback_context.session.events
            ),
        )
        gemini.enqueue_responses(turn)
        response = await (await serve(root)).post("/", json=STREAMED)
        return get_text_deltas(response.text), get_outcome(response) | {"request_id": ""}, contents

    monkeypatch.setattr(text_forwarding, "get_sole_text", recorder := TextRecorder())
    forwarded = await run_turn()
    monkeypatch.setattr(text_forwarding, "get_sole_text", lambda chunk: None)
    assert forwarded == await run_turn()
    assert any(recorder.texts)


class TextRecorder:
    def __init__(self):
        self.texts, self.get_sole_text = [], text_forwarding.get_sole_text

    def __call__(self, chunk):
        self.texts.append(self.get_sole_text(chunk))
        return self.texts[-1]


async def test_callback_receives_every_chunk(serve, gemini):
    seen = []
    callback = observes_only(lambda _, response: seen.append(response.partial))
    root = LlmAgent(name="root", after_model_callback=callback)
    gemini.enqueue_responses("a b c d e")
    await (await serve(root)).post("/", json=STREAMED)
    assert seen == [True] * 5 + [False]


async def test_call_is_retried_after_blank_chunks(serve, gemini):
    gemini.enqueue_responses(ModelTurn([" ", " ", " "], "MALFORMED_FUNCTION_CALL"), "a b c")
    response = await (await serve()).post("/", json=STREAMED)
    assert get_text_deltas(response.text) == ["a ", "b ", "c"]


@settings(max_examples=50)
@given(st.sampled_from(["\n", "\r\n"]), st.lists(st.integers(0, 500)))
async def test_result_is_independent_of_read_boundaries(newline, offsets):
    events = [f"data: {json.dumps(build_chunk(text), ensure_ascii=False)}" for text in "aé🙂"]
    events[2:2] = [": comment", f"data: {{{newline}data: }}"]
    data = "".join(event + newline * 2 for event in events).encode()

    async def iter_reads():
        for start, end in zip([0, *sorted(offsets)], [*sorted(offsets), None], strict=True):
            yield data[start:end]

    async def record_text(text):
        texts.append(text)

    texts, active = [], ActiveCall(ModelCall(None), has_sent_text=True)
    forwarder = TextForwarder(active, record_text, SimpleNamespace(iter_any=iter_reads))
    rest = b"".join([each async for each in forwarder.iter_unforwarded_data()]).decode()
    first, last = (f"data: {json.dumps(build_chunk(text))}\n\n" for text in ("aé", "🙂"))
    assert texts == ["a", "é", "🙂"]
    assert rest == first + "".join(event + newline * 2 for event in events[2:4]) + last
