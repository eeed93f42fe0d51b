"""The server runs in one process, keeps import-time threads and detects a blocked event loop."""

import json
import signal
import time

import httpx
import psutil
import pytest

from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.processes import (
    DEPLOYED_ENV,
    build_model_env,
    create_project,
    start_function_server,
)

pytestmark = pytest.mark.subprocess

AGENT = """
import functools, gc, re, time
from concurrent.futures import ThreadPoolExecutor
from google.adk import Agent
from adk_function.server import watchdog

watchdog.GRACE_SECONDS = 0
pool = ThreadPoolExecutor(1)
pool.submit(int).result()

def logged(tool):
    return functools.wraps(tool)(lambda *args, **kwargs: tool(*args, **kwargs))

def status() -> dict:
    return {"pool": pool.submit(int).result(10), "collecting": gc.isenabled()}

@logged
def fetch_slowly(seconds: float) -> dict:
    time.sleep(seconds)
    return {}

def search_for_ever() -> dict:
    return {"found": re.match("(a+)+$", "a" * 80 + "b")}  # It never lets another thread run.

root_agent = Agent(name="a", tools=[status, fetch_slowly, search_for_ever])
"""
HEALTHY = {"pool": 0, "collecting": True}


@pytest.fixture
def start_server(tmp_path, gemini):
    create_project(tmp_path, AGENT)
    return lambda **env: start_function_server(tmp_path, **build_model_env(gemini.url), **env)


def get_status(server):
    return json.loads(server.post(build_tool_prompt("status")).json()["text"])


@pytest.mark.parametrize("deleted", ["", "\nwarm_up()"])
def test_import_time_threads_work_and_garbage_collection_is_enabled(
    start_server, tmp_path, deleted
):
    (tmp_path / "main.py").write_text((tmp_path / "main.py").read_text().replace(deleted, ""))
    with start_server(WEB_CONCURRENCY="2") as server:
        assert (get_status(server), psutil.Process(server.popen.pid).children()) == (HEALTHY, [])


def test_tool_that_blocks_briefly_but_repeatedly_is_logged_once(start_server):
    with start_server() as server:
        for _ in range(8):
            assert server.post(build_tool_prompt("fetch_slowly", seconds=0.3)).is_success
        [line] = [line for line in server.stdout.splitlines() if "blocked" in line]
    assert all(word in line for word in ("fetch_slowly", "async", "AGENT_TOOL_THREADS"))


@pytest.mark.parametrize("workers", ["1", "2"])
def test_instance_survives_suspension_while_idle(start_server, workers):
    limits = {"CLOUD_RUN_TIMEOUT_SECONDS": "1", "AGENT_DEADLINE_SECONDS": "3"}
    with start_server(**DEPLOYED_ENV, **limits, WORKERS=workers) as server:
        httpx.get(f"{server.url}/health", timeout=60)
        server.send_signal(signal.SIGSTOP)
        time.sleep(3.5)
        server.send_signal(signal.SIGCONT)
        assert httpx.get(f"{server.url}/health", timeout=60).is_success
        assert "timeout" not in server.output.lower()


def test_deployed_instance_with_a_hung_loop_dumps_its_stack_and_exits(start_server):
    with start_server(**DEPLOYED_ENV, AGENT_DEADLINE_SECONDS="4") as server:
        with pytest.raises(httpx.TransportError):
            server.post(build_tool_prompt("search_for_ever"))
        assert (server.popen.wait(30), "in search_for_ever" in server.output) == (1, True)
