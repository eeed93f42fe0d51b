import gc
import os
import shutil
import socket
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import pytest
from google.adk.agents import LlmAgent
from google.adk.models import Gemini as StockGemini
from google.adk.models import LLMRegistry
from hypothesis import HealthCheck, settings

from adk_function import AgentFolder
from adk_function.patches.gemini.retries import HTTP_RETRIES
from adk_function.testing import function_client
from tests.adk_function.support import processes
from tests.adk_function.support.background import RefundApp
from tests.adk_function.support.gemini import FakeGeminiServer, respond_to_prompt
from tests.adk_function.support.processes import (
    CONVERSATION_KEYS_ENV,
    DEPLOYED_ENV,
    EXTERNAL_ENV_PATTERN,
    OFFLINE_ENV,
    build_model_env,
    create_project,
    start_function_server,
)
from tests.adk_function.support.pubsub import FakePubSubServer

AGENTS = Path(__file__).parent / "agents"
SUBPROCESS_FIXTURES = {"worker_directory", "s3", "postgres"}

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = (
    "True"  # Otherwise importing litellm downloads the map.
)
os.environ["NO_GCE_CHECK"] = "true"  # google-auth reads it once, on import.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Add the `subprocess` marker to tests that depend on one of `SUBPROCESS_FIXTURES`."""
    for item in items:
        if SUBPROCESS_FIXTURES.intersection(item.fixturenames):
            item.add_marker("subprocess")


def pytest_collection_finish():
    """Exclude the imported modules from garbage collections, which many tests trigger."""
    gc.freeze()


@pytest.fixture(scope="session")
def gemini_server():
    server = FakeGeminiServer()
    server.start()
    return server


@pytest.fixture(autouse=True)
def gemini(gemini_server, monkeypatch):
    """The fake Gemini server, reset for each test. Also blocks DNS lookups of other hosts."""
    for name in list(filter(EXTERNAL_ENV_PATTERN.match, os.environ)):
        monkeypatch.delenv(name)
    for name, value in {**OFFLINE_ENV, **build_model_env(gemini_server.url)}.items():
        monkeypatch.setenv(name, value)
    resolve = socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        assert host in {"127.0.0.1", "localhost"}, f"A test tried to reach {host}."
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    gemini_server.respond = respond_to_prompt
    gemini_server.bodies.clear()
    gemini_server.connections.clear()
    LLMRegistry.register(StockGemini)  # A test may have registered its own class.
    monkeypatch.setattr(HTTP_RETRIES, "initial_delay", 0.001)
    monkeypatch.setattr(HTTP_RETRIES, "jitter", 0.001)
    return gemini_server


@pytest.fixture
async def serve():
    """Serves an agent in-process, and returns a client."""
    async with AsyncExitStack() as stack:

        async def start_client(root=None, *, state=None, map_event=None, on_reply=None, **options):
            root = root or LlmAgent(name="root")
            agent_folder = AgentFolder(
                root, request_state=state, map_event=map_event, on_reply=on_reply
            )
            return await stack.enter_async_context(function_client(agent_folder, **options))

        yield start_client


@pytest.fixture(scope="session")
def worker_directory(tmp_path_factory):
    """A project whose agent is agents/worker.py."""
    project = create_project(tmp_path_factory.mktemp("worker"), (AGENTS / "worker.py").read_text())
    shutil.copy(AGENTS / "deadlines.py", project / "agent")
    return project


@pytest.fixture(scope="session")
def start_worker(worker_directory, gemini_server):
    """Starts the real server command on tests/adk_function/agents/worker.py."""
    return lambda **env: start_function_server(
        worker_directory, **{**build_model_env(gemini_server.url), **CONVERSATION_KEYS_ENV, **env}
    )


@pytest.fixture(scope="session")
def worker(start_worker):
    """A shared server with the environment of a deployed function."""
    with start_worker(**DEPLOYED_ENV) as server:
        yield server


@pytest.fixture(scope="session")
def replicas(worker, start_worker):
    """Two instances in the order A, B, A."""
    with start_worker(**DEPLOYED_ENV) as other:
        yield worker, other, worker


@pytest.fixture(scope="session")
def s3():
    with processes.start_s3_server("bucket") as variables:
        yield variables


@pytest.fixture(scope="session")
def http():
    with httpx.Client(timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def pubsub(gemini, monkeypatch):
    """A fake Pub/Sub server, selected by PUBSUB_EMULATOR_HOST."""
    with FakePubSubServer() as server:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", server.host)
        yield server


@pytest.fixture
def shop(serve, pubsub, tmp_path):
    return RefundApp(serve, tmp_path)


@pytest.fixture
def deliver(serve, tmp_path):
    """Posts an event, given as headers and a body, to a new instance with a store."""

    async def post_event(request, **options):
        client = await serve(idempotency_uri=tmp_path.as_uri(), **options)
        return await client.post("/events", headers=request[0], content=request[1])

    return post_event
