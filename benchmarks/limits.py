"""Send 80 concurrent requests at and past each limit, and check the instance's peak memory."""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack
from itertools import cycle, islice
from typing import Any, NamedTuple

from google.adk.events import Event
from google.genai import types

from adk_function import Settings
from adk_function.conversation.codec import ConversationCodec
from adk_function.conversation.decoder import TOKEN_ID_LENGTH
from adk_function.conversation.payload import ConversationPayload
from adk_function.conversation.state_diff import compute_change
from adk_function.conversation.turn import MAX_TOKEN_LENGTH
from adk_function.encryption import get_payload_capacity
from adk_function.models.json_parsing import MAX_VALUES
from adk_function.models.request import MAX_PARTS, MAX_TURNS
from adk_function.server.response_writer import SLOW_READER_SECONDS
from tests.adk_function.support.processes import CONVERSATION_KEYS_ENV

from .tables import IS_SMOKE_TEST, Table, format_number
from .targets import JSON_HEADERS, Environment, Target
from .workloads import Workload

CONCURRENCY = 2 if IS_SMOKE_TEST else 80
MAX_MEGABYTES = 2048
OBSERVATION_SECONDS = 6
"""Memory peaks during the first runs. Later, once the expected outcome has occurred, the requests
that are still queued are cancelled."""
BUSY_OUTCOMES = {"overloaded", "deadline_exceeded", "cancelled"}
MAX_BODY_BYTES = Settings().max_body_bytes
FULL_TOKEN_LENGTH = MAX_TOKEN_LENGTH - 10_000
WORKLOAD = Workload(delay=0.25)


class LimitCase(NamedTuple):
    """One row of the table."""

    title: str
    bodies: list[bytes]
    """The clients cycle through these."""
    expected_outcome: str = "ok"
    """At least one request must have this outcome. The others may have `BUSY_OUTCOMES`."""
    path: str = "/"
    is_chunked: bool = False
    sends_next_turn: bool = False
    """Measure the next turn of the conversation that the body starts."""


def build_body(*parts: Any, **fields: Any) -> bytes:
    """Build a request for `POST /` whose message has `parts` and the prompt."""
    request = {"new_message": {"parts": [*parts, {"text": WORKLOAD.text}]}, **fields}
    return json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode()


def build_image_body(size: int, **fields: Any) -> bytes:
    """Build a body of exactly `size` bytes, nearly all of which is one image."""
    part = {"inline_data": {"mime_type": "image/png", "data": "AAAA" * (size // 4 - 100)}}
    return build_body(part, **fields).ljust(size)


def build_history_body(turn_count: int, text: str = "a") -> bytes:
    """Build a body whose history has `turn_count` turns of `text`."""
    return build_body(history=[{"role": "user", "content": text}] * turn_count)


def build_token_chain(token_count: int, exchanges_per_token: int) -> list[str]:
    """Build tokens of short exchanges whose total length is at the limit.

    This uses the product's classes, because sending so many turns would take an hour.
    """
    settings = Settings(conversation_keys=[CONVERSATION_KEYS_ENV["AGENT_CONVERSATION_KEYS"]])
    cipher, tokens = ConversationCodec(settings, "agent").create_cipher(None), list[str]()
    capacity = get_payload_capacity(FULL_TOKEN_LENGTH // token_count)
    for _ in range(token_count):
        parent = tokens[-1][:TOKEN_ID_LENGTH] if tokens else None
        payload = ConversationPayload(
            "id", "user", compute_change({}, {}) if parent else {}, parent
        )
        payload.add_items(build_exchange("") * exchanges_per_token, [])
        padding = "a" * ((capacity - payload.size) // exchanges_per_token)
        payload.events.clear()
        for _ in range(exchanges_per_token):
            payload.add_items(build_exchange(padding), [])
        tokens.append(cipher.encrypt_payload(b"".join(payload.serialize_chunks())))
    assert 0.95 * MAX_TOKEN_LENGTH < sum(map(len, tokens)) <= MAX_TOKEN_LENGTH
    return tokens


def build_exchange(padding: str) -> list[Event]:
    """Build a user's event, and an answer that ends in `padding`."""
    turn_id, answer = Event.new_id(), types.ModelContent(f"No.{padding}")
    return [
        Event(author="user", invocation_id=turn_id, content=types.UserContent("Yes.")),
        Event(author="support", invocation_id=turn_id, content=answer),
    ]


def build_ag_ui_body(exchange_count: int) -> bytes:
    """Build an AG-UI request with one token for each exchange."""
    messages = [
        message
        for token in build_token_chain(exchange_count, 1)
        for message in (
            {"role": "user", "content": "Yes."},
            {"role": "assistant", "content": "No.", "encryptedValue": token},
        )
    ]
    messages.append({"role": "user", "content": WORKLOAD.text})
    return json.dumps({"threadId": "t", "runId": "r", "messages": messages}).encode()


def iter_cases() -> Iterator[LimitCase]:
    """Yield the cases."""
    too_large, limit, case = "request_too_large", MAX_BODY_BYTES, LimitCase
    yield case("A 20 MiB image", [build_image_body(limit)])
    yield case("One byte more", [build_image_body(limit + 1)], too_large)
    yield case("One byte more, chunked", [build_image_body(limit + 1)], too_large, is_chunked=True)
    yield case("A 0.8 MB photo, chunked", [build_image_body(1_100_000)], is_chunked=True)
    photos = [*[build_image_body(2_700_000)] * 79, build_image_body(10_700_000)]
    yield case("An 8 MB photo among 2 MB ones", photos)
    yield case("20 MiB of text with an emoji", [build_body({"text": "🙂" + "a" * (limit - 500)})])
    yield case("781 KB of JSON as text", [build_body({"text": json.dumps([{"a": [1]}] * 55_000)})])
    yield case("20 MiB of state", [build_body(state_delta={"seen": "a" * (limit - 500)})])
    yield case("5,000 turns", [build_history_body(MAX_TURNS)])
    yield case("5,000 turns in 20 MiB", [build_history_body(MAX_TURNS, "a" * 4_150)])
    yield case("5,001 turns", [build_history_body(MAX_TURNS + 1)], too_large)
    yield case("10,000 parts", [build_body(*[{"text": "a"}] * (MAX_PARTS - 1))])
    yield case("10,001 parts", [build_body(*[{"text": "a"}] * MAX_PARTS)], too_large)
    body = build_body(state_delta={"seen": [[]] * (MAX_VALUES // 2 - 50)})
    yield case("500,000 JSON values", [body], "invalid_request")
    yield case("Nested 200 deep", [b"[" * 200 + b"]" * 200], "invalid_request")
    yield case("Nested 202 deep", [b"[" * 202 + b"]" * 202], "invalid_json")
    yield case("20 MiB of nesting", [b"[" * limit], too_large)
    yield case(
        "20 MiB of empty objects", [build_body(history=[{}] * (limit // 3 - 100))], too_large
    )

    body = build_image_body(FULL_TOKEN_LENGTH - 10_000, conversation="new")
    yield case("An 8 MiB conversation of one photo", [body], sends_next_turn=True)
    body = build_body(conversation=build_token_chain(1, 15_000)[0])
    yield case("An 8 MiB conversation of 30,000 short turns", [body])
    body = build_ag_ui_body((MAX_TURNS - 1) // 2)
    yield case("An 8 MiB AG-UI thread of 2,499 tokens", [body], path="/ag-ui")


async def check_limits(environment: Environment) -> None:
    """Run the selected cases, and print their tables."""
    table = Table(f"Limits: {CONCURRENCY} at once", "Outcomes", "Seconds", "Peak MB")
    for case in iter_cases():
        if table.is_row_selected(case.title):
            await check_case(table, case, Target(environment))
    await check_stalled_senders(environment)
    await check_stalled_readers(environment)


async def check_case(table: Table, case: LimitCase, target: Target) -> None:
    """Run `case` on a new server."""
    async with target.run_server():
        bodies = (
            [await build_next_turn(target, *case.bodies)] if case.sends_next_turn else case.bodies
        )
        start = time.perf_counter()
        tasks = [
            asyncio.create_task(post_body(target, body, case.path, is_chunked=case.is_chunked))
            for body in islice(cycle(bodies), CONCURRENCY)
        ]
        _, pending = await asyncio.wait(tasks, timeout=OBSERVATION_SECONDS)
        while pending and case.expected_outcome not in (t.result() for t in tasks if t.done()):
            _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        outcomes = Counter("cancelled" if task.cancel() else task.result() for task in tasks)
        seconds = time.perf_counter() - start
        assert await post_body(target, build_body()) == "ok"
        peak = target.get_peak_megabytes()
    summary = ", ".join(f"{count} `{name}`" for name, count in outcomes.most_common())
    table.print_row(case.title, summary, f"{seconds:.1f}", format_number(peak))
    assert outcomes.keys() - BUSY_OUTCOMES == {case.expected_outcome}
    assert peak < MAX_MEGABYTES


async def build_next_turn(target: Target, first_body: bytes) -> bytes:
    """Send `first_body`, and build the request that continues its conversation."""
    async with target.http.post("/", json=json.loads(first_body)) as response:
        token = (await response.json())["conversation"]
    assert len(token) > 0.95 * MAX_TOKEN_LENGTH, len(token)
    return build_body(conversation=token)


async def check_stalled_senders(environment: Environment) -> None:
    """Check that clients that stop mid-body block no small request, and time out."""
    table, title = Table("Limits: stalled senders", "Peak MB"), f"{CONCURRENCY} stop after 2 MiB"
    if not table.is_row_selected(title):
        return
    async with (target := Target(environment, AGENT_DEADLINE_SECONDS="5")).run_server():
        body = build_image_body(MAX_BODY_BYTES)
        stalled = asyncio.gather(
            *(post_body(target, body, stalls=True) for _ in range(CONCURRENCY))
        )
        await asyncio.sleep(1)
        assert await post_body(target, build_body()) == "ok"
        assert not stalled.done()
        assert set(await stalled) == {"deadline_exceeded"}
        assert await post_body(target, body) == "ok"
        table.print_row(title, format_number(target.get_peak_megabytes()))


async def check_stalled_readers(environment: Environment) -> None:
    """Check that clients that never read their response retain no memory after the deadline."""
    client_count, deadline_seconds = min(CONCURRENCY, 20), 10
    table = Table("Limits: stalled readers", "MB before", "Peak MB", "MB after the deadline")
    if not table.is_row_selected(title := f"{client_count} never read a 20 MB response"):
        return
    target = Target(
        environment,
        AGENT_DEADLINE_SECONDS=str(deadline_seconds),
        BENCH_VARIANT="file",
        BENCH_SIZE="15000000",  # This is 20 MB in base64.
        MALLOC_MMAP_THRESHOLD_="131072",  # Otherwise glibc retains freed memory.
    )
    async with target.run_server(), AsyncExitStack() as connections:
        assert await post_body(target, build_body()) == "ok"
        before = target.get_memory_megabytes()
        timer = asyncio.create_task(asyncio.sleep(deadline_seconds + SLOW_READER_SECONDS + 2))
        posts = (target.http.post("/", json=json.loads(build_body())) for _ in range(client_count))
        for response in await asyncio.gather(*map(connections.enter_async_context, posts)):
            assert response.ok
            assert int(response.headers["content-length"]) > 20_000_000
        await timer
        peak, after = target.get_peak_megabytes(), target.get_memory_megabytes()
        table.print_row(title, *map(format_number, (before, peak, after)))
        assert peak < MAX_MEGABYTES
        assert after - before < 50, "The server has retained the responses."
        assert await post_body(target, build_body()) == "ok"


async def post_body(
    target: Target, body: bytes, path: str = "/", *, is_chunked: bool = False, stalls: bool = False
) -> str:
    """Post `body`. Return "ok" for the model's answer, or else the error code."""

    async def iter_chunks() -> AsyncIterator[bytes]:
        for start in range(0, 2 * 2**20 if stalls else len(body), 2**16):
            yield body[start : start + 2**16]
        await asyncio.sleep(60 if stalls else 0)

    headers = {**JSON_HEADERS, **({} if is_chunked else {"content-length": str(len(body))})}
    async with target.http.post(path, data=iter_chunks(), headers=headers) as response:
        data = await response.read()
    if problem := re.search(rb'"code": ?"(\w+)"', data):  # In a body, or at the end of a stream.
        return problem[1].decode()
    assert response.ok, data[:500]
    assert f"photos and {WORKLOAD.marker}.".encode() in data, data[:500]
    return "ok"
