"""`make chat` and `make inspect` with pending approvals, against a real server."""

import base64
import shutil
import subprocess

import pytest

from tests.adk_function.support.gemini import ModelTurn, build_tool_call
from tests.adk_function.support.install import build_make_command, run_command
from tests.adk_function.support.processes import CONVERSATION_KEYS_ENV, ROOT, build_environment
from tests.adk_function.support.routes import find_last_token


@pytest.fixture(scope="module")
def server(start_worker, tmp_path_factory):
    store_uri = tmp_path_factory.mktemp("store").as_uri()
    with start_worker(AGENT_APPROVALS="true", AGENT_IDEMPOTENCY_URI=store_uri) as process:
        yield process


@pytest.fixture
def project(worker_directory, tmp_path):
    directory = shutil.copytree(worker_directory, tmp_path / "project")
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, directory)
    return directory


def test_chat_asks_until_each_call_is_decided(server, gemini, project, tmp_path):
    calls = [build_tool_call("pay", path=str(tmp_path / name)) for name in "abc"]
    gemini.enqueue_responses(ModelTurn(calls[:2]), calls[2], "Paid.", "Bye.")
    output = subprocess.check_output(
        build_make_command("chat", f"URL={server.url}"),
        input="Pay.\nmaybe\nYes\nn\ny\nThanks.\n",
        text=True,
        cwd=project,
        env=build_environment(),
    )
    assert (output.count("[approval] pay {"), output.count("Approve? (yes/no)")) == (3, 4)
    assert [(tmp_path / name).exists() for name in "abc"] == [True, False, True]
    assert ("Paid.\n> Bye." in output, "R42" in str(gemini.bodies[-1])) == (True, True)


def test_inspect_lists_pending_calls_of_a_token_without_the_users_file(
    server, http, gemini, project
):
    gemini.enqueue_responses(build_tool_call("pay", path="a\x1b"))
    data = base64.b64encode(bytes(100_000)).decode()
    image = {"type": "image", "source": {"type": "data", "value": data, "mimeType": "image/png"}}
    message = {"id": "1", "role": "user", "content": [image, {"type": "text", "text": "Pay."}]}
    body = {"threadId": "t", "runId": "r", "messages": [message]}
    token = find_last_token(http.post(f"{server.url}/ag-ui", json=body))
    (project / "token.txt").write_text(token)
    command = build_make_command("inspect", "FILE=token.txt")
    turns, pending = run_command(*command, cwd=project, **CONVERSATION_KEYS_ENV).split(
        "--- Pending approvals\n"
    )
    assert (len(token) < 20_000, "left out" in turns, "| Pay." in turns) == (True, True, True)
    assert pending.splitlines()[0].endswith(r' pay {"path": "a\u001b"}')
