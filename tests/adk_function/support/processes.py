"""Real servers on loopback: the function, ADK's own, and the stores."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import httpx

TESTS = Path(__file__).parents[1]
SAMPLES = TESTS / "samples"
ROOT = TESTS.parents[1]
BIN = Path(sys.executable).parent
EXTERNAL_ENV_PATTERN = re.compile(
    r"(?i)(AGENT|GOOGLE|GEMINI|OTEL|AWS|ADK|CLOUDSDK)_|K_SERVICE|.*_PROXY"
)
OFFLINE_ENV = {
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "https_proxy": "http://127.0.0.1:9",  # Our servers speak plain HTTP, and real services do not.
    "no_proxy": "127.0.0.1",
}
CONVERSATION_KEYS_ENV = {"AGENT_CONVERSATION_KEYS": "a secret that only these tests use"}
DEPLOYED_ENV = {"K_SERVICE": "orders", "LOG_EXECUTION_ID": "true", "GOOGLE_CLOUD_PROJECT": "shop"}


def build_environment(**variables: str) -> dict[str, str]:
    """Return this process's environment plus `variables`, without cloud or proxy settings."""
    inherited = {
        name: value for name, value in os.environ.items() if not EXTERNAL_ENV_PATTERN.match(name)
    }
    return {**inherited, **OFFLINE_ENV, "PYTHONUNBUFFERED": "1", **variables}


def build_model_env(url: str) -> dict[str, str]:
    """When a variable selects Vertex AI, genai still reads the Gemini API's base URL."""
    return {"GOOGLE_API_KEY": "test-key", "GOOGLE_GEMINI_BASE_URL": url}


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until[T](condition: Callable[[], T], timeout: float = 60, interval: float = 0.02) -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} s."
        time.sleep(interval)
    return result


def create_project(directory: Path, agent_source: str) -> Path:
    """Create a project with `agent_source`. It uses template/main.py, as users edit the root's."""
    (directory / "agent").mkdir(parents=True)
    (directory / "agent" / "__init__.py").touch()
    (directory / "agent" / "agent.py").write_text(agent_source)
    for name in ("main.py", "services.py"):
        shutil.copy(TESTS / "template" / name, directory)
    return directory


class ServerProcess:
    """A server, with `{port}` in its command. It is killed on exit, children included."""

    def __init__(
        self, command: Sequence[object], cwd: Path, env: Mapping[str, str], port: int = 0
    ) -> None:
        self.port = port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.temp_directory = Path(tempfile.mkdtemp())
        with (
            (self.temp_directory / "out").open("w") as out,
            (self.temp_directory / "err").open("w") as err,
        ):
            self.popen = subprocess.Popen(
                [str(argument).format(port=self.port) for argument in command],
                cwd=cwd,
                env=build_environment(
                    XDG_RUNTIME_DIR=str(self.temp_directory), PORT=str(self.port), **env
                ),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        try:
            wait_until(self.is_listening, 120, interval=0.002)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.temp_directory)

    def is_listening(self) -> bool:
        assert self.popen.poll() is None, self.output
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def send_signal(self, signal_number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal_number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.popen.wait()

    @property
    def stdout(self) -> str:
        return (self.temp_directory / "out").read_text()

    @property
    def output(self) -> str:
        return self.stdout + (self.temp_directory / "err").read_text()

    def get_logs(self, request_id: str) -> list[dict[str, Any]]:
        entries = [json.loads(line) for line in self.stdout.splitlines()]
        labels = "logging.googleapis.com/labels"
        return [entry for entry in entries if entry[labels].get("request_id") == request_id]

    def post(self, message: Any, key: str | None = None, **fields: Any) -> httpx.Response:
        headers = {"idempotency-key": key} if key else {}
        body = {"new_message": message, **fields}
        return httpx.post(self.url, json=body, headers=headers, timeout=60, verify=False)


def start_function_server(directory: Path, bin_directory: Path = BIN, **env: str) -> ServerProcess:
    """Run functions-framework in `directory`. As on Cloud Run, PORT selects the port."""
    command = [bin_directory / "functions-framework", "--target", "handle"]
    return ServerProcess(command, directory, {"HOST": "127.0.0.1", **env})


def start_adk_server(
    name: str, directory: Path, *options: str, bin_directory: Path = BIN, **env: str
) -> ServerProcess:
    return ServerProcess(
        [bin_directory / "adk", name, "--port", "{port}", *options], directory, env
    )


@contextmanager
def start_s3_server(bucket: str) -> Iterator[dict[str, str]]:
    """Run moto with `bucket`, and yield the environment variables that select it."""
    command = [BIN / "moto_server", "-H", "127.0.0.1", "-p", "{port}"]
    with (
        tempfile.TemporaryDirectory() as directory,
        ServerProcess(command, Path(directory), {}) as server,
    ):
        httpx.put(f"{server.url}/{bucket}", timeout=60).raise_for_status()
        yield {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
        }


def find_postgres_bin() -> Path | None:
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return Path(found[0]).resolve().parent if found[0] else None


@contextmanager
def start_postgres_server() -> Iterator[str]:
    """Run a temporary PostgreSQL server, and yield its URI without a database name."""
    bin_directory, port = find_postgres_bin(), find_free_port()
    assert bin_directory
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)

        def run_program(program: str, *arguments: str) -> None:
            command = [str(bin_directory / program), "-D", data, *arguments]
            subprocess.run(command, check=True, user=user, cwd="/", stdout=subprocess.DEVNULL)

        run_program("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run_program(
            "pg_ctl", "start", "-l", f"{data}/log", "-o", f"-h 127.0.0.1 -p {port} -k {data}"
        )
        try:
            yield f"sqlspec+postgresql://test:hunter2@127.0.0.1:{port}"
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")
