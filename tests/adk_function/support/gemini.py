"""A fake Gemini API on loopback, for use with the real genai client."""

import asyncio
import json
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

Json = dict[str, Any]
USAGE = {"promptTokenCount": 10, "candidatesTokenCount": 2, "totalTokenCount": 12}


@dataclass
class ModelTurn:
    """A model turn. Streamed, each item is one chunk."""

    items: Sequence[str | Json] = ()
    finish: str | None = "STOP"
    delay: float = 0
    resume_event: threading.Event | None = None
    """If given, the second chunk is sent only after this event is set."""
    drop_after: int | None = None
    """Close the connection after the headers and this many chunks."""
    extra: Json = field(default_factory=dict)
    """Additional candidate fields. In a stream, they are in the last chunk."""
    chunk_interval: float = 0
    """The seconds between chunks."""
    usage: Json = field(default_factory=lambda: USAGE)
    on_request: Callable[[], object] = lambda: None
    """Called on the server's thread when the request arrives, before `delay`."""


@dataclass
class HttpResponse:
    status: int
    body: Json = field(default_factory=lambda: {"error": {"message": "provider-secret"}})
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class EventStream:
    """A stream of `events`, all sent in one write."""

    events: Sequence[Json]


class Disconnect:
    """Close the connection without sending a response."""


FakeResponse = str | Json | ModelTurn | HttpResponse | EventStream | Disconnect


def build_tool_call(name: str, /, **args: Any) -> Json:
    return {"functionCall": {"name": name, "args": args}}


def build_error_response(message: str, status: int = 400) -> HttpResponse:
    return HttpResponse(
        status, {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}
    )


def build_grounded_turn(text: str, quote: str, site: str) -> ModelTurn:
    """Return a turn whose `quote` is grounded in `site`. Offsets are bytes, and 0 is omitted."""
    start = text.encode().index(quote.encode())
    segment = {"endIndex": start + len(quote.encode()), "text": quote}
    metadata = {
        "groundingChunks": [{"web": {"uri": f"https://{site}.example", "title": site}}],
        "groundingSupports": [
            {
                "segment": segment | ({"startIndex": start} if start else {}),
                "groundingChunkIndices": [0],
            }
        ],
        "searchEntryPoint": {"renderedContent": f"<div>{site}</div>"},
        "webSearchQueries": [site],
    }
    return ModelTurn(re.findall(r"\s*\S+\s*", text), extra={"groundingMetadata": metadata})


def build_tool_prompt(name: str, /, **args: Any) -> str:
    """Return a user message that makes `respond_to_prompt` call the tool `name` with `args`."""
    return f"{name} {json.dumps(args)}"


def respond_to_prompt(body: Json) -> FakeResponse:
    """Return the tool call that a tool prompt names. Echo a tool result or any other message."""
    last = body["contents"][-1]["parts"][-1]
    if "functionResponse" in last:
        return json.dumps(last["functionResponse"]["response"])
    if tool_prompt := re.fullmatch(r"(\w+) (\{.*\})", last.get("text", "")):
        return build_tool_call(tool_prompt[1], **json.loads(tool_prompt[2]))
    return f"You said: {last.get('text')}"


def get_agent_name(body: Json) -> str:
    name_match = re.search(r'internal name is \\"(\w+)', json.dumps(body.get("systemInstruction")))
    return name_match[1] if name_match else body["systemInstruction"]["parts"][0]["text"].split()[0]


class FakeGeminiServer:
    def __init__(
        self, respond: Callable[[Json], FakeResponse] = respond_to_prompt, *, record: bool = True
    ) -> None:
        self.respond = respond
        self.record = record
        self.bodies: list[Json] = []
        self.connections: list[int] = []
        """The client port of each request in `bodies`."""
        self.url = ""
        self.app = web.Application(client_max_size=2**28)
        self.app.router.add_post("/{path:.*}", self.handle_request)

    def enqueue_responses(
        self, *responses: FakeResponse, **by_agent: Sequence[FakeResponse]
    ) -> None:
        """Replace the queued responses with `responses`, or with one queue per agent name."""
        script, scripts = (
            list(responses),
            {name: list(responses) for name, responses in by_agent.items()},
        )
        self.respond = lambda body: (scripts[get_agent_name(body)] if scripts else script).pop(0)

    def start(self) -> None:
        """Start the server on a daemon thread."""
        loop = asyncio.new_event_loop()
        runner = web.AppRunner(self.app, handler_cancellation=True, access_log=None)
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start())
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def handle_request(self, request: web.Request) -> web.StreamResponse:
        assert request.transport
        body = await request.json()
        if self.record:
            self.bodies.append(body)
            self.connections.append(request.transport.get_extra_info("peername")[1])
        if request.path.endswith("/cachedContents"):
            cache = {"name": "cachedContents/one", "expireTime": "2100-01-01T00:00:00Z"}
            return web.json_response(cache)
        fake_response = self.respond(body)
        streamed = "streamGenerateContent" in request.path or body.get("stream")
        if isinstance(fake_response, Disconnect):
            request.transport.close()
            return web.Response()
        if isinstance(fake_response, EventStream):
            events = b"".join(map(encode_sse_event, fake_response.events))
            return web.Response(body=events, content_type="text/event-stream")
        if isinstance(fake_response, HttpResponse):
            if streamed and fake_response.status == 200:
                return web.Response(
                    body=encode_sse_event(fake_response.body), content_type="text/event-stream"
                )
            return web.json_response(
                fake_response.body, status=fake_response.status, headers=fake_response.headers
            )
        if not isinstance(fake_response, ModelTurn):
            fake_response = ModelTurn(
                re.findall(r"\s*\S+\s*", fake_response)
                if isinstance(fake_response, str)
                else [fake_response]
            )
        fake_response.on_request()
        await asyncio.sleep(fake_response.delay)
        if not streamed and fake_response.drop_after is None:
            return web.json_response(
                build_response_body(
                    merge_text_items(fake_response.items), fake_response, is_last=True
                )
            )
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        items: Sequence[str | Json | None] = fake_response.items or [None]
        for index, item in enumerate(items[: fake_response.drop_after]):
            if index == 1 and fake_response.resume_event:
                await asyncio.to_thread(fake_response.resume_event.wait, 30)
            if index and fake_response.chunk_interval:
                await asyncio.sleep(fake_response.chunk_interval)
            chunk = build_response_body(
                [item] if item else [], fake_response, is_last=index == len(items) - 1
            )
            await response.write(encode_sse_event(chunk))
        if fake_response.drop_after is not None:
            await asyncio.sleep(0.02)
            request.transport.close()
        return response


def merge_text_items(items: Sequence[str | Json]) -> list[str | Json]:
    parts: list[str | Json] = []
    for item in items:
        if isinstance(item, str) and parts and isinstance(parts[-1], str):
            parts[-1] += item
        else:
            parts.append(item)
    return parts


def build_response_body(
    items: Sequence[str | Json], fake_response: ModelTurn, *, is_last: bool
) -> Json:
    parts = [{"text": item} if isinstance(item, str) else item for item in items]
    content = {"role": "model", "parts": parts} if parts else {"role": "model"}
    final_fields = {"finishReason": fake_response.finish, **fake_response.extra} if is_last else {}
    return {
        "candidates": [{"content": content, **final_fields}],
        "usageMetadata": fake_response.usage,
    }


def encode_sse_event(body: Json) -> bytes:
    return f"data: {json.dumps(body)}\n\n".encode()
