"""Start this function, send it workloads, and read its resource usage."""

import asyncio
import ctypes
import json
import re
import shutil
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import aiohttp
import psutil

from tests.adk_function.support.install import create_virtualenv
from tests.adk_function.support.processes import (
    CONVERSATION_KEYS_ENV,
    DEPLOYED_ENV,
    ROOT,
    ServerProcess,
    build_model_env,
    create_project,
    start_function_server,
)

from .workloads import Workload

BENCHMARKS = Path(__file__).parent
LIBC = ctypes.CDLL(None)
TOKEN_PATTERN = re.compile(rb"v1\.[\w-]+")
JSON_HEADERS = frozendict({"content-type": "application/json"})


class PreparedRequest(NamedTuple):
    """A serialized request, so that a measurement excludes its construction."""

    workload: Workload
    path: str
    body: bytes
    headers: Mapping[str, str] = frozendict()


class Environment(NamedTuple):
    """What all targets share: a project, a virtualenv with the deployed packages, and the model."""

    project_directory: Path
    bin_directory: Path
    model_env: dict[str, str]


@contextmanager
def create_environment() -> Iterator[Environment]:
    """Start the model, and install the project in a temporary directory."""
    command = [sys.executable, "-m", "benchmarks.model", "{port}"]
    with tempfile.TemporaryDirectory() as name, ServerProcess(command, ROOT, {}) as model:
        project = create_project(Path(name, "project"), (BENCHMARKS / "agent.py").read_text())
        shutil.copy(BENCHMARKS / "bare.py", project)
        (project / "services.py").unlink()  # ADK's server would import our package through it.
        bin_directory = create_virtualenv(Path(name, "venv"), "-r", ROOT / "requirements.txt", ROOT)
        yield Environment(project, bin_directory, build_model_env(model.url))


def create_http_session(base_url: str | None = None) -> aiohttp.ClientSession:
    """Create a client that closes idle connections before the server does, after two seconds."""
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=0.5)
    return aiohttp.ClientSession(base_url, connector=connector)


class Target:
    """This function, configured as deployed, and a client of its `POST /`.

    A `conversation` is the state that the client keeps between turns. Here it is the token.
    """

    process: ServerProcess
    http: aiohttp.ClientSession
    last_response: bytes
    path = "/"
    always_starts_conversation = False

    def __init__(self, environment: Environment, **env: str) -> None:
        self.environment = environment
        self.env = {**environment.model_env, **CONVERSATION_KEYS_ENV, "https_proxy": "", **env}
        self.conversations: dict[object, Any] = {}

    @classmethod
    def attach_to(cls, server: Target) -> Self:
        """Create a client of the running `server`."""
        client = cls(server.environment)
        client.process, client.http = server.process, server.http
        return client

    def start_process(self) -> ServerProcess:
        """Start the server."""
        project, bin_directory, _ = self.environment
        return start_function_server(project, bin_directory, **DEPLOYED_ENV | self.env)

    @asynccontextmanager
    async def run_server(self) -> AsyncIterator[None]:
        """Run the server during the block."""
        with self.start_process() as self.process:
            async with create_http_session(self.process.url) as self.http:
                yield

    async def prepare_request(self, workload: Workload) -> PreparedRequest:
        """Build the request for `workload`. Nothing that happens here is measured."""
        if workload.exchange_count:
            return self.build_request(workload, await self.get_conversation(workload))
        conversation = await self.start_conversation() if self.always_starts_conversation else None
        return self.build_request(workload, conversation)

    async def release_request(self, request: PreparedRequest) -> None:
        """Delete what `prepare_request` stored on the server."""

    def build_request(self, workload: Workload, conversation: Any) -> PreparedRequest:
        """Serialize `workload` as the next turn of `conversation`."""
        body = json.dumps(self.build_body(workload, conversation)).encode()
        return PreparedRequest(workload, self.path, body)

    def build_body(self, workload: Workload, conversation: Any) -> dict[str, Any]:
        """Build the JSON body of a request."""
        return {
            "new_message": workload.message if workload.images else workload.text,
            "history": workload.history,
            "conversation": conversation,
            "state_delta": {"marker": workload.marker},
            "streaming": workload.streaming,
            "user_id": workload.marker,
        }

    async def start_conversation(self) -> Any:
        """Return an empty conversation."""
        return "new"

    async def send_turn(self, workload: Workload, conversation: Any) -> Any:
        """Send `workload`, and return the conversation after it."""
        await self.send_request(self.build_request(workload, conversation))
        return TOKEN_PATTERN.findall(self.last_response)[-1].decode()

    async def get_conversation(self, workload: Workload) -> Any:
        """Return the conversation that `workload` continues, and create it on first use."""
        if workload.conversation_key not in self.conversations:
            conversation = await self.start_conversation()
            for earlier in workload.earlier_workloads:
                conversation = await self.send_turn(earlier, conversation)
            self.conversations[workload.conversation_key] = conversation
        return self.conversations[workload.conversation_key]

    async def send_request(self, request: PreparedRequest) -> float:
        """Send `request` and check its response. Return the seconds until the first text."""
        workload, path, body, headers = request
        start, first_text_seconds, data = time.perf_counter(), 0.0, bytearray()
        async with self.http.post(path, data=body, headers={**JSON_HEADERS, **headers}) as response:
            async for chunk in response.content.iter_any():
                data += chunk
                if not first_text_seconds and b"Saw " in data:
                    first_text_seconds = time.perf_counter() - start
        assert response.status == 200, data[:500]
        for text in (workload.answer, *workload.expected_texts):
            assert text.encode() in data, (text, data[:500])
        assert data.count(b" word") >= workload.chunk_count - 1
        assert b'"retryable"' not in data, data[-500:]  # A stream may fail after its text.
        self.last_response = bytes(data)
        return first_text_seconds

    async def send_requests(self, requests: list[PreparedRequest], concurrency: int) -> None:
        """Send all `requests`, at most `concurrency` at a time."""
        queue = iter(requests)

        async def drain_queue() -> None:
            for request in queue:
                await self.send_request(request)

        await asyncio.gather(*(drain_queue() for _ in range(concurrency)))

    async def fetch_summary_count(self) -> int:
        """Return the number of compaction summaries that the model has generated."""
        url = f"{self.environment.model_env['GOOGLE_GEMINI_BASE_URL']}/summary-count"
        async with aiohttp.request("GET", url) as response:
            return int(await response.json())

    def list_processes(self) -> list[psutil.Process]:
        """List the server's process and its descendants."""
        parent = psutil.Process(self.process.popen.pid)
        return [parent, *parent.children(recursive=True)]

    def get_cpu_seconds(self) -> float:
        """Return the server's CPU time, from the kernel's clocks, which are finer than psutil's."""
        seconds, clock = 0.0, ctypes.c_int()
        for process in self.list_processes():
            LIBC.clock_getcpuclockid(process.pid, ctypes.byref(clock))
            seconds += time.clock_gettime(clock.value)
        return seconds

    def get_memory_megabytes(self) -> float:
        """Return the server's proportional set size, in which shared pages count once."""
        return float(sum(each.memory_full_info().pss for each in self.list_processes()) / 2**20)

    def get_peak_megabytes(self) -> float:
        """Return the peak resident set size of the server's first process."""
        status = Path(f"/proc/{self.process.popen.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
