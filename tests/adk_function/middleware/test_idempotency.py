import asyncio
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from google.adk.agents import LlmAgent
from obstore.store import LocalStore
from pydantic import BaseModel, Field

from adk_function import Delivery, SetupError, idempotency_key, safe_to_repeat
from adk_function.idempotency.bucket import Bucket
from tests.adk_function.agents import worker
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_tool_call,
    build_tool_prompt,
    respond_to_prompt,
)
from tests.adk_function.support.processes import SAMPLES, find_free_port, wait_until
from tests.adk_function.support.replies import (
    get_status_and_code,
    get_text_deltas,
    parse_sse_events,
)

REFUND = {"new_message": build_tool_prompt("refund")}


class State(BaseModel):
    a: int = 0
    b: int = 0
    token: str | None = Field(None, alias="temp:token")


@pytest.fixture
async def send_keyed(serve, tmp_path):
    """Sends keyed requests in-process. `refunds` holds the keys that the tool was given."""

    def refund() -> dict:
        send_request.refunds.append(idempotency_key("refund"))
        return {"refunded": len(send_request.refunds)}

    @safe_to_repeat
    def read_data() -> dict:
        send_request.reads.append(idempotency_key("read_data"))
        return {}

    async def send_request(body=REFUND, key="k"):
        return await client.post("/", json=body, headers={"idempotency-key": key})

    root = LlmAgent(name="root", tools=[refund, read_data])
    client = await serve(root, state=State, idempotency_uri=tmp_path.as_uri())
    send_request.refunds, send_request.reads = [], []
    return send_request


async def test_equivalent_request_is_replayed(send_keyed):
    first = await send_keyed({**REFUND, "state_delta": {"a": 1, "b": 2, "temp:token": "old"}})
    equivalent = {
        "stateDelta": {"temp:token": "new", "b": 2, "a": 1},
        "newMessage": {"parts": [{"text": build_tool_prompt("refund")}]},
        "history": [],
    }
    again, streamed = (
        await send_keyed(equivalent, '"k"'),
        await send_keyed({**equivalent, "streaming": True}),
    )
    assert first.json() == again.json() == parse_sse_events(streamed.text)[-1][1]
    assert get_text_deltas(streamed.text) == [first.json()["text"]]
    replayed = [r.headers.get("idempotent-replayed") for r in (first, again, streamed)]
    assert (replayed, len(send_keyed.refunds)) == ([None, "true", "true"], 1)


async def test_key_is_scoped_to_one_request_of_one_user(send_keyed):
    await send_keyed()
    earlier = [{"role": "user", "content": "a"}]
    for change in (
        {"state_delta": {"a": 1}},
        {"new_message": "b"},
        {"history": earlier},
        {"conversation": "new"},
    ):
        assert get_status_and_code(await send_keyed(REFUND | change)) == (
            422,
            "idempotency_key_reused",
        )
    await send_keyed({**REFUND, "user_id": "other"})
    await send_keyed(key="other")
    assert len(set(send_keyed.refunds)) == 3


async def test_key_is_scoped_to_one_function(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("adk_function.idempotency.bucket.reject_local_store", lambda name: None)
    for name in ("one", "two"):
        monkeypatch.setenv("K_SERVICE", name)
        client = await serve(idempotency_uri=tmp_path.as_uri())
        response = await client.post(
            "/", json={"new_message": name}, headers={"idempotency-key": "k"}
        )
        assert response.json()["text"] == f"You said: {name}"


async def test_failure_before_side_effect_releases_the_key(send_keyed, gemini):
    gemini.enqueue_responses(
        build_tool_call("read_data"),
        HttpResponse(400),
        build_tool_call("read_data"),
        build_tool_call("refund"),
        "done",
    )
    assert get_status_and_code(await send_keyed()) == (502, "model_failed")
    assert (await send_keyed()).json()["text"] == "done"
    assert send_keyed.reads[0] == send_keyed.reads[1] != send_keyed.refunds[0]


async def test_failure_after_side_effect_is_replayed(send_keyed, gemini):
    gemini.enqueue_responses(
        ModelTurn([build_tool_call("refund"), build_tool_call("refund")]), *[HttpResponse(429)] * 4
    )
    first, again = await send_keyed(), await send_keyed()
    assert (get_status_and_code(again), again.json()) == ((429, "model_rate_limited"), first.json())
    assert (again.json()["retryable"], len(send_keyed.refunds)) == (False, 2)


async def test_records_are_versioned_and_omit_prompt_token_and_key(send_keyed, gemini, tmp_path):
    gemini.enqueue_responses(build_tool_call("refund"), "done")
    await send_keyed(
        {"new_message": "hush", "state_delta": {"temp:token": "hush"}}, key="../../hush"
    )
    files = sorted(tmp_path.glob("*/*"))
    records = [json.loads(file.read_text()) for file in files]
    assert [(r["version"], r["stage"]) for r in records] == [
        (1, "claimed"),
        (1, "acting"),
        (1, "done"),
    ]
    assert "hush" not in f"{files}{records}"


async def test_record_from_a_newer_version_returns_outcome_unknown(send_keyed, tmp_path):
    await send_keyed()
    max(tmp_path.glob("*/*")).write_text('{"version": 2}')
    assert (get_status_and_code(await send_keyed()), len(send_keyed.refunds)) == (
        (500, "outcome_unknown"),
        1,
    )


@pytest.mark.parametrize(
    ("stage", "is_written", "statuses"),
    [
        ("acting", False, [503, 200]),
        ("acting", True, [503, 200]),
        ("done", False, [200, 409]),
        ("done", True, [200, 200]),
    ],
)
async def test_failed_store_write_neither_loses_the_outcome_nor_repeats_the_tool(
    send_keyed, monkeypatch, stage, is_written, statuses
):
    put, failures = LocalStore.put_async, [OSError()]

    async def put_with_failure(self, path, data, **options):
        fails = failures and json.loads(data)["stage"] == stage
        if is_written or not fails:
            await put(self, path, data, **options)
        if fails:
            raise failures.pop()

    monkeypatch.setattr(LocalStore, "put_async", put_with_failure)
    assert [(await send_keyed()).status_code for _ in range(2)] == statuses
    assert len(send_keyed.refunds) == 1


async def test_duplicated_store_write_is_not_a_conflict(send_keyed, monkeypatch):
    create = Bucket.create_object

    async def create_twice(*arguments):
        await create(*arguments)
        return await create(*arguments)

    monkeypatch.setattr(Bucket, "create_object", create_twice)
    assert [(await send_keyed()).status_code for _ in range(2)] == [200, 200]
    assert len(send_keyed.refunds) == 1


@pytest.mark.parametrize("key", ["", '""', "k" * 256])
async def test_malformed_key_is_rejected(send_keyed, key):
    assert get_status_and_code(await send_keyed(key=key)) == (422, "invalid_request")


async def test_key_is_rejected_without_a_store(serve, gemini):
    response = await (await serve()).post("/", json=REFUND, headers={"idempotency-key": "k"})
    assert (get_status_and_code(response), gemini.bodies) == (
        (422, "idempotency_not_configured"),
        [],
    )


@pytest.mark.parametrize("uri", ["redis://host", "gs://", "file://relative", "memory://", "bucket"])
async def test_invalid_store_uri_fails_startup(serve, uri):
    with pytest.raises(SetupError, match="AGENT_IDEMPOTENCY_URI"):
        await serve(idempotency_uri=uri)


def test_unreachable_store_fails_only_keyed_requests(start_worker, s3, gemini):
    down = {**s3, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{find_free_port()}"}
    with start_worker(AGENT_IDEMPOTENCY_URI="s3://bucket", **down) as server:
        response = server.post("hi", key="k")
        assert (get_status_and_code(response), response.json()["retryable"]) == (
            (503, "store_unavailable"),
            True,
        )
        assert not gemini.bodies
        assert server.post("hi").status_code == 200


@pytest.fixture(params=["file", "s3"])
def store_env(request, tmp_path):
    """The environment variables that select an empty idempotency store."""
    if request.param == "file":
        return {"AGENT_IDEMPOTENCY_URI": (tmp_path / "store").as_uri()}
    return {
        "AGENT_IDEMPOTENCY_URI": f"s3://bucket/{tmp_path.name}",
        **request.getfixturevalue("s3"),
    }


@pytest.fixture
async def retry_in_process(serve, store_env, monkeypatch):
    """Sends a message with the key "k" to an in-process instance that shares the store."""
    for name, value in store_env.items():
        monkeypatch.setenv(name, value)
    client = await serve(
        LlmAgent(name="worker", tools=[worker.refund]),
        state=worker.RequestState,
        idempotency_uri=store_env["AGENT_IDEMPOTENCY_URI"],
    )
    client.headers["idempotency-key"] = "k"
    return lambda message: client.post("/", json={"new_message": message})


def test_fifty_duplicates_on_two_instances_run_the_tool_once(start_worker, store_env, tmp_path):
    refunds = tmp_path / "refunds"
    message = build_tool_prompt("refund", path=str(refunds))
    with (
        start_worker(**store_env) as one,
        start_worker(**store_env) as other,
        ThreadPoolExecutor(50) as pool,
    ):
        responses = list(pool.map(lambda server: server.post(message, key="k"), [one, other] * 25))
    assert len(refunds.read_text().split()) == 1
    assert len({r.text for r in responses if r.status_code == 200}) == 1
    for waiting in (r for r in responses if r.status_code != 200):
        assert get_status_and_code(waiting) == (409, "request_in_progress")
        assert waiting.headers["retry-after"] == "2"


@pytest.mark.parametrize(
    ("model_calls", "gate", "status"),
    [(1, "", 200), (1, "never", 500), (2, "", 500)],
    ids=["after the lease is acquired", "inside the tool", "before the outcome is saved"],
)
async def test_killed_instance_never_causes_a_second_refund(
    start_worker,
    store_env,
    retry_in_process,
    gemini,
    tmp_path,
    monkeypatch,
    model_calls,
    gate,
    status,
):
    refunds = tmp_path / "refunds"
    message = build_tool_prompt("refund", path=str(refunds), gate=gate)
    refunds.touch()
    if not gate:
        stalled = ModelTurn(["late"], delay=30)
        gemini.respond = lambda body: (
            stalled if len(gemini.bodies) == model_calls else respond_to_prompt(body)
        )
    with ThreadPoolExecutor() as pool, start_worker(**store_env) as server:
        pool.submit(server.post, message, key="k")
        wait_until(lambda: refunds.read_text() if gate else len(gemini.bodies) == model_calls)
        server.kill()
    assert get_status_and_code(await retry_in_process(message)) == (409, "request_in_progress")
    after_lease_expiry = time.time() + 1000
    monkeypatch.setattr(time, "time", lambda: after_lease_expiry)
    response = await retry_in_process(message)
    assert response.status_code == status
    assert response.json().get("code", "outcome_unknown") == "outcome_unknown"
    assert len(refunds.read_text().split()) == 1


async def test_paused_instance_starts_no_tool_after_losing_its_lease(
    start_worker, store_env, retry_in_process, gemini, tmp_path
):
    """The deadline is real here, because it must pass while the process cannot run."""
    refunds = tmp_path / "refunds"
    message = build_tool_prompt("refund", path=str(refunds))

    def pause_on_first_request(body):
        if len(gemini.bodies) == 1:
            paused.send_signal(signal.SIGSTOP)
        return respond_to_prompt(body)

    gemini.respond = pause_on_first_request
    with (
        ThreadPoolExecutor() as pool,
        start_worker(**store_env, AGENT_DEADLINE_SECONDS="3") as paused,
    ):
        first = pool.submit(paused.post, message, key="k")
        wait_until(lambda: gemini.bodies)
        async with asyncio.timeout(60):
            while (second := await retry_in_process(message)).status_code == 409:
                await asyncio.sleep(0.2)
        paused.send_signal(signal.SIGCONT)
        assert (first.result().status_code, second.status_code) == (504, 200)
        assert paused.post(message, key="k").json() == second.json()
    assert len(refunds.read_text().split()) == 1


async def test_store_fences_a_run_whose_lease_was_taken_by_a_skewed_clock(
    serve, tmp_path, monkeypatch
):
    stalled, resume, refunds = asyncio.Event(), asyncio.Event(), []

    def refund() -> dict:
        refunds.append(1)
        return {}

    async def stall_once(**_):
        if not stalled.is_set():
            stalled.set()
            await resume.wait()

    root = LlmAgent(name="root", tools=[refund], before_tool_callback=stall_once)
    client = await serve(root, idempotency_uri=tmp_path.as_uri())
    client.headers["idempotency-key"] = "k"
    first = asyncio.create_task(client.post("/", json=REFUND))
    await stalled.wait()
    later = time.time() + 1000
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await client.post("/", json=REFUND)).status_code == 200
    resume.set()
    assert (get_status_and_code(await first), refunds) == ((409, "request_in_progress"), [1])


async def test_conversation_token_is_replayed_and_fingerprinted(send_keyed):
    one, other = [
        (await send_keyed({"new_message": "hi", "conversation": "new"}, k)).json()["conversation"]
        for k in "ab"
    ]
    first, again = [await send_keyed({**REFUND, "conversation": one}) for _ in range(2)]
    assert (first.json(), len(send_keyed.refunds)) == (again.json(), 1)
    assert get_status_and_code(await send_keyed({**REFUND, "conversation": other})) == (
        422,
        "idempotency_key_reused",
    )


async def test_event_and_request_keys_do_not_collide(serve, tmp_path):
    client = await serve(
        map_event=lambda *_: Delivery(message="event", key="k"), idempotency_uri=tmp_path.as_uri()
    )
    await client.post("/events")
    response = await client.post("/", json={"new_message": "hi"}, headers={"idempotency-key": "k"})
    assert response.json()["text"] == "You said: hi"


async def test_hung_store_times_out_at_the_deadline(serve, tmp_path, monkeypatch):
    waited = []

    async def put_slowly(*_, **__):
        await asyncio.sleep(3)
        waited.append("past the deadline")

    monkeypatch.setattr(LocalStore, "put_async", put_slowly)
    client = await serve(idempotency_uri=tmp_path.as_uri(), deadline_seconds=0.2)
    response = await client.post("/", json=REFUND, headers={"idempotency-key": "k"})
    assert (get_status_and_code(response), waited) == ((503, "store_unavailable"), [])


RELEASED = json.loads((SAMPLES / "idempotency-1.json").read_text())
"""Requests and the records that release 0.1.0 wrote for them, by idempotency key."""


@pytest.mark.parametrize(
    ("name", "status", "expected_text"),
    [
        ("answered", 200, "Done é."),
        ("chat", 200, "Done."),
        ("event", 200, "Done."),
        ("failed after a refund", 502, "model_failed"),
        ("rate limited after a refund", 429, "model_rate_limited"),
        ("died during a refund", 500, "outcome_unknown"),
        ("failed before a refund", 200, "You said: Refund"),
    ],
)
async def test_version_1_records_are_replayed(serve, gemini, tmp_path, name, status, expected_text):
    class Released(BaseModel):
        tier: str = "standard"
        coupon: str | None = "WELCOME"
        note: str | None = None
        token: str | None = Field(None, alias="temp:token")

    sample = RELEASED[name]
    for path, text in sample["records"].items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    client = await serve(state=Released, idempotency_uri=tmp_path.as_uri())
    response = await client.post(
        sample["path"], json=sample["body"], headers={"idempotency-key": name}
    )
    assert (response.status_code, expected_text in response.text) == (status, True)
    assert len(gemini.bodies) == (name == "failed before a refund")
    assert "retry-after" not in response.headers
    if name in {"answered", "event", "failed after a refund"}:
        stored = json.loads(text)["outcome"]
        stored.get("usage", {}).update(cached_tokens=0, thinking_tokens=0)
        assert response.json() == stored


def build_mounted_client(client, path):
    """Return a client that calls the server of `client` as if it were mounted at `path`."""
    transport = httpx.ASGITransport(client.server, root_path=path)
    return httpx.AsyncClient(transport=transport, base_url=f"http://function{path}")


@pytest.mark.parametrize("paths", [["/a", "/b", ""], ["", "/a", "/b"]])
async def test_mounted_servers_have_separate_keys(serve, gemini, tmp_path, paths):
    def refund() -> dict:
        return {"key": idempotency_key("refund")}

    server = await serve(
        LlmAgent(name="root", tools=[refund]),
        map_event=lambda *_: Delivery(message=build_tool_prompt("refund"), key="k"),
        idempotency_uri=tmp_path.as_uri(),
    )
    texts = [
        (await build_mounted_client(server, path).post("/events")).json()["text"]
        for path in paths * 2
    ]
    assert (len(set(texts)), texts[:3], len(gemini.bodies)) == (3, texts[3:], 6)


async def test_mounted_server_replays_a_record_without_a_mount_path(serve, gemini, tmp_path):
    sample = RELEASED["event"]
    for path, text in sample["records"].items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    client = build_mounted_client(await serve(idempotency_uri=tmp_path.as_uri()), "/a")
    response = await client.post("/events", json=sample["body"])
    assert (response.json()["text"], gemini.bodies) == ("Done.", [])
