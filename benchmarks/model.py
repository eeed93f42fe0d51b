"""The loopback Gemini server of the benchmarks: `python -m benchmarks.model PORT`."""

import json
import random
import re
import sys

from aiohttp import web

from tests.adk_function.support.gemini import (
    Disconnect,
    FakeGeminiServer,
    FakeResponse,
    HttpResponse,
    Json,
    ModelTurn,
    build_tool_call,
)

from .workloads import FILLER, format_answer

MARKER_PATTERN = re.compile(r"m-[0-9a-f]{12}")
PROMPT_PATTERN = re.compile(r"Where is (m-\w+)\? (\{.*?\})")
SUMMARY_PATTERN = re.compile(r"Summary of (\d+) exchanges")
FAULTS: list[FakeResponse] = [
    HttpResponse(429),
    HttpResponse(500),
    HttpResponse(503),
    Disconnect(),
    ModelTurn(["a", "b"], drop_after=1),
    ModelTurn(),
]
CHARACTERS_PER_TOKEN, TOKENS_PER_PHOTO = 4, 258


class BenchmarkModel(FakeGeminiServer):
    """Calls a tool, then reports how many turns and photos, and which markers, it received."""

    def __init__(self) -> None:
        super().__init__(self.build_response, record=False)
        self.random = random.Random(1)
        self.summary_count = 0
        self.app.router.add_get("/summary-count", self.get_summary_count)

    async def get_summary_count(self, request: web.Request) -> web.Response:
        """Respond with the number of compaction summaries so far."""
        return web.json_response(self.summary_count)

    def build_response(self, body: Json) -> FakeResponse:
        """Build the response to a model request."""
        if "messages" in body:
            return build_openai_response(body)
        parts = [part for turn in body["contents"] for part in turn["parts"]]
        text = " ".join(part.get("text", "") for part in parts)
        exchange_count = sum(map(int, SUMMARY_PATTERN.findall(text)))
        if "systemInstruction" not in body:
            self.summary_count += 1
            exchange_count += text.count("Tool response from")
            summary = f"Summary of {exchange_count} exchanges. {FILLER * 4}"
            return ModelTurn([summary], usage=build_usage(text))

        marker, options_json = PROMPT_PATTERN.findall(text)[-1]
        options = json.loads(options_json)
        if self.random.random() < options["fault_rate"]:
            return self.random.choice(FAULTS)

        tool_parts = [p[n] for p in parts for n in ("functionCall", "functionResponse") if n in p]
        prompt = text + json.dumps([body["systemInstruction"], body["tools"], tool_parts])
        photo_count = sum("inlineData" in part for part in parts)
        usage = build_usage(prompt, photo_count)
        if "functionResponse" not in parts[-1]:
            tool_call = build_tool_call(options["tool"], order_id=marker)
            return ModelTurn([tool_call], delay=options["delay"], usage=usage)
        exchange_count += sum("functionResponse" in part for part in parts[:-1])
        markers = " ".join(sorted(set(MARKER_PATTERN.findall(prompt))))
        answer = format_answer(text.count("Turn ") + exchange_count, photo_count, markers)
        return ModelTurn(
            [answer, *[" word"] * (options["chunk_count"] - 1)],
            delay=options["delay"],
            chunk_interval=options["chunk_interval"],
            extra=build_grounding(options["source_count"], len(answer)),
            usage=usage,
        )


def build_usage(prompt: str, photo_count: int = 0) -> Json:
    """Build the usage metadata, by which ADK decides when to compact."""
    tokens = len(prompt) // CHARACTERS_PER_TOKEN + photo_count * TOKENS_PER_PHOTO
    return {"promptTokenCount": tokens, "candidatesTokenCount": 40, "totalTokenCount": tokens + 40}


def build_grounding(count: int, start: int) -> Json:
    """Build a candidate's fields with one source for each of `count` words from offset `start`."""
    chunks = [{"web": {"uri": f"https://example.com/{n}", "title": "A page"}} for n in range(count)]
    segments = [
        {"startIndex": offset, "endIndex": offset + 5, "text": " word"}
        for offset in range(start, start + 5 * count, 5)
    ]
    supports = [{"segment": s, "groundingChunkIndices": [n]} for n, s in enumerate(segments)]
    metadata = {"groundingChunks": chunks, "groundingSupports": supports}
    return {"groundingMetadata": metadata} if count else {}


def build_openai_response(body: Json) -> FakeResponse:
    """Build a Chat Completions response without a tool call, for LiteLLM."""
    texts = [str(message.get("content")) for message in body["messages"]]
    turn_count = sum(text.count("Turn ") for text in texts)
    answer = format_answer(turn_count, 0, MARKER_PATTERN.findall(texts[-1])[-1])
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "delta" if body.get("stream") else "message": {"role": "assistant", "content": answer},
    }
    usage = {"prompt_tokens": 1, "completion_tokens": 1}
    return HttpResponse(
        200, {"id": "1", "created": 0, "model": "any", "usage": usage, "choices": [choice]}
    )


if __name__ == "__main__":
    port = int(sys.argv[1])
    web.run_app(BenchmarkModel().app, host="127.0.0.1", port=port, access_log=None, backlog=1024)
