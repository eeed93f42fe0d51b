"""Streams, cancellation, threads and signals in a real server process."""

import json
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import httpx
import pytest
from google.adk import Agent, Runner
from starlette.applications import Starlette
from starlette.routing import Mount

from adk_function import AgentFolder, NullSessionService, Server, Settings, SetupError
from tests.adk_function.support.gemini import ModelTurn, build_tool_call, build_tool_prompt
from tests.adk_function.support.processes import (
    ROOT,
    build_model_env,
    create_project,
    start_function_server,
    wait_until,
)
from tests.adk_function.support.replies import get_status_and_code


@pytest.fixture(scope="module")
def pool_worker(start_worker):
    """A server with local settings, a tool thread pool and frequent keep-alive comments."""
    with start_worker(AGENT_TOOL_THREADS="81", TEST_KEEP_ALIVE_SECONDS="0.1") as server:
        yield server


@pytest.fixture(scope="module")
def idle_worker(start_worker):
    """A server with local settings, in which only the cancellation test creates tasks and logs."""
    with start_worker() as server:
        yield server


def inspect_server(server):
    return json.loads(server.post(build_tool_prompt("inspect_process")).json()["text"])


def test_chunk_is_sent_before_the_model_sends_the_next(worker, gemini, http):
    resume_event = threading.Event()
    gemini.enqueue_responses(ModelTurn(["first", "second"], resume_event=resume_event))
    with http.stream("POST", worker.url, json={"new_message": "hi", "streaming": True}) as response:
        chunks = response.iter_text()
        assert next(chunks) == 'event: delta\ndata: {"text": "first"}\n\n'
        resume_event.set()
        assert '"text":"firstsecond"' in "".join(chunks)


def test_keep_alive_comments_are_sent_during_a_tool_call(pool_worker, http, tmp_path):
    gate = tmp_path / "gate"
    body = {
        "new_message": build_tool_prompt(
            "wait_for_file", path=str(tmp_path / "log"), gate=str(gate)
        )
    }
    with http.stream("POST", pool_worker.url, json={**body, "streaming": True}) as response:
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        gate.touch()
        assert "event: result" in list(lines)


@pytest.mark.parametrize("cause", ["deadline", "disconnect"])
@pytest.mark.parametrize("streaming", [False, True])
def test_cancelled_run_starts_no_tool_and_leaks_no_task(
    idle_worker, gemini, tmp_path, cause, streaming
):
    log, gate, refunds = (tmp_path / name for name in ("log", "gate", "refunds"))
    idle_task_count, default_responder = inspect_server(idle_worker)["tasks"], gemini.respond
    gemini.enqueue_responses(
        build_tool_call(
            "wait_for_file", path=str(log), gate=str(gate), expire_deadline=cause == "deadline"
        ),
        build_tool_call("refund", path=str(refunds)),
    )
    if cause == "deadline":
        assert "deadline_exceeded" in idle_worker.post("hi", streaming=streaming).text
    else:
        body = json.dumps({"new_message": "hi", "streaming": streaming})
        head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        with socket.create_connection(("127.0.0.1", idle_worker.port)) as caller:
            caller.sendall(f"POST / HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
            wait_until(log.exists)
    wait_until(lambda: "cancelled" in log.read_text())
    gate.touch()
    gemini.respond = default_responder
    wait_until(lambda: inspect_server(idle_worker)["tasks"] == idle_task_count, 10)
    assert not refunds.exists()
    lines = [line for line in idle_worker.output.splitlines() if "AGENT_APPROVALS" not in line]
    assert all(" INFO " in line for line in lines), idle_worker.output


def test_blocking_tools_in_the_thread_pool_do_not_block_other_requests(pool_worker, tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    log.touch()
    with ThreadPoolExecutor(80) as pool:
        blocked = pool.map(
            pool_worker.post, [build_tool_prompt("refund", path=str(log), gate=str(gate))] * 80
        )
        try:
            wait_until(lambda: len(log.read_text().split()) == 80)
            assert pool_worker.post(build_tool_prompt("write_log", text="hi")).status_code == 200
        finally:
            gate.touch()
        assert {response.status_code for response in blocked} == {200}


def test_deadline_expires_during_a_tool_in_the_thread_pool(pool_worker, tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    response = pool_worker.post(
        build_tool_prompt("refund", path=str(log), gate=str(gate), expire_deadline=True)
    )
    gate.touch()
    assert get_status_and_code(response) == (504, "deadline_exceeded")
    assert (response.json()["tools_started"], response.json()["retryable"]) == (["refund"], False)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_lets_requests_finish(start_worker, tmp_path, workers):
    log, gate = tmp_path / "log", tmp_path / "gate"
    log.touch()
    message = build_tool_prompt("wait_for_file", path=str(log), gate=str(gate))
    with start_worker(WORKERS=workers) as server, ThreadPoolExecutor() as pool:
        replies = [pool.submit(server.post, message, streaming=flag) for flag in (False, True)]
        wait_until(lambda: log.read_text().count("started") == 2)
        server.popen.send_signal(signal.SIGTERM)
        wait_until(lambda: not server.is_listening())
        gate.touch()
        assert all("waited" in reply.result().text for reply in replies)
        assert server.popen.wait(30) == 0


def test_optional_modules_are_not_imported_until_used(start_worker, tmp_path):
    with start_worker(AGENT_IDEMPOTENCY_URI=tmp_path.as_uri()) as server:
        loaded = set(inspect_server(server)["modules"])
    others = ["server.openapi", "telemetry.export", "services.config_files"]
    unused = {"obstore", "sqlspec", "s3fs", "openai", *(f"adk_function.{n}" for n in others)}
    assert all(map(find_spec, unused))
    assert not loaded & unused


PROTOCOLS = {
    "chat": "/v1/models",
    "responses": "/v1/responses",
    "events.py": "/events",
    "a2a": "/a2a",
    "ag_ui": "/ag-ui",
    "ai_sdk": "/ai-sdk",
    "mcp": "/mcp",
}


@pytest.mark.parametrize(("module", "path"), PROTOCOLS.items())
@pytest.mark.subprocess
def test_each_protocol_can_be_deleted_independently(tmp_path, gemini, http, module, path):
    create_project(tmp_path, "from google.adk import Agent\nroot_agent = Agent(name='a')")
    shutil.copytree(ROOT / "adk_function", tmp_path / "adk_function")
    (tmp_path / "adk_function" / "protocols" / module).rename(tmp_path / "deleted")
    with start_function_server(
        tmp_path, **build_model_env(gemini.url), PYTHONPATH=str(tmp_path)
    ) as server:
        paths = http.get(f"{server.url}/openapi.json").json()["paths"]
        assert {*PROTOCOLS.values()} - paths.keys() == {path}
        assert get_status_and_code(http.post(server.url + path)) == (404, "not_found")
        assert server.post("hi").status_code == 200


async def test_server_can_be_mounted():
    agent = AgentFolder(Agent(name="a"))
    server = Server(Runner(app=agent.app, session_service=NullSessionService()), agent, Settings())
    transport = httpx.ASGITransport(Starlette(routes=[Mount("/agent", server)]))
    async with httpx.AsyncClient(transport=transport, base_url="http://host/agent") as client:
        assert (await client.post("/", json={"new_message": "hi"})).json()["text"] == "You said: hi"
        assert (await client.get("/v1/models/")).status_code == 200
        assert (await client.get("/.well-known/agent-card.json")).json()[
            "url"
        ] == "http://host/agent/a2a"
        assert get_status_and_code(await client.get("/nowhere")) == (404, "not_found")


async def test_only_configured_routes_are_served(serve):
    client = await serve(routes="/events/", map_event=lambda *_: None)
    assert (await client.post("/events")).status_code == 204
    assert (await client.get("/health")).status_code == 200
    for path in ("/", "/v1/chat/completions", "/a2a", "/ag-ui", "/openapi.json"):
        response = await client.post(path, json={"new_message": "hi"})
        assert (get_status_and_code(response), response.json()["detail"]) == (
            (404, "not_found"),
            "The routes are: /health, /events.",
        )
    with pytest.raises(SetupError, match="AGENT_ROUTES: there is no route /event"):
        await serve(routes="/event")
