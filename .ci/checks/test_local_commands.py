"""`make run`, `make chat`, `make inspect` and `make eval`, in a copy of the template."""

import json
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.adk_function.support.gemini import ModelTurn, build_grounded_turn, build_tool_call
from tests.adk_function.support.install import build_make_command, run_command
from tests.adk_function.support.processes import (
    BIN,
    CONVERSATION_KEYS_ENV,
    ROOT,
    ServerProcess,
    build_environment,
    build_model_env,
    create_project,
    find_free_port,
    start_function_server,
    wait_until,
)

CLI = [BIN / "python", "-m", "adk_function"]
EVAL_COMMAND = [ROOT / ".venv-eval" / "bin" / "python", "-m", "adk_function", "eval"]
CUSTOMER = "Ann O'Neil $(x) & co"


@pytest.fixture
def project(tmp_path):
    for name in ("agent", "tests/agent"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns(".*"))
    for name in ("main.py", "Makefile", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def replace_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def run_chat(url, stdin, directory):
    command = [*CLI, "chat", url]
    return subprocess.check_output(
        command, input=stdin, text=True, cwd=directory, env=build_environment()
    )


def test_chat_starts_and_stops_the_function_if_it_is_not_running(project):
    url = f"http://127.0.0.1:{find_free_port()}"
    output = run_chat(url, "Where is order 1042?\n", project)
    assert ("is shipped" in output, " INFO " in output) == (True, False)
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)

    replace_text(project / "agent" / "shop.py", "ORDERS: dict", "a mistake\nORDERS: dict")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_chat(url, "Hello\n", project)
    assert "shop.py" in failure.value.output


def test_run_prints_its_url_reloads_and_keeps_a_conversation(project):
    with ServerProcess([*CLI, "run", "--port={port}"], project, {}) as server:

        def has_started(count):
            return server.stdout.count(f"Listening on {server.url}") == count

        wait_until(lambda: has_started(1))
        first = server.post("Where is order 1042?", conversation="new").json()
        assert "Model: demo" in server.stdout
        assert "WARNING" not in server.output

        replace_text(project / "agent" / "shop.py", "ORDERS: dict", "a mistake\nORDERS: dict")
        wait_until(lambda: "Save a fix" in server.stdout)
        replace_text(project / "agent" / "shop.py", "a mistake\n", "")
        replace_text(project / "agent" / "demo.py", "I refunded", "You got")
        wait_until(lambda: has_started(2))
        second = server.post("Refund $20.", conversation=first["conversation"]).json()
        assert "You got $20.00 on order 1042" in second["text"]

        server.popen.terminate()
        assert server.popen.wait(60) == 0


def test_a_second_signal_stops_a_server_whose_agent_never_returns(gemini, project):
    source = """
import time
from google.adk.agents import Agent

def hang(callback_context):
    print("Hanging", flush=True)
    time.sleep(600)

root_agent = Agent(name="a", before_agent_callback=hang)
"""
    (project / "agent" / "agent.py").write_text(source)
    command = [*CLI, "run", "--port={port}"]
    with (
        ThreadPoolExecutor() as caller,
        ServerProcess(command, project, build_model_env(gemini.url)) as server,
    ):
        caller.submit(server.post, "Hello.")
        wait_until(lambda: "Hanging" in server.stdout)
        server.send_signal(signal.SIGINT)
        server.send_signal(signal.SIGTERM)
        assert server.popen.wait(60) == 0
        with pytest.raises(httpx.ConnectError):
            httpx.get(f"{server.url}/health")


@pytest.mark.parametrize("show_steps", ["", "true"])
def test_chat_prints_each_intermediate_message_once(gemini, tmp_path, show_steps):
    source = """
from google.adk.agents import Agent, LoopAgent
root_agent = LoopAgent(name="l", max_iterations=1, sub_agents=[Agent(name="a"), Agent(name="b")])
"""
    gemini.enqueue_responses("The story.", "Fine.")
    env = {**build_model_env(gemini.url), **CONVERSATION_KEYS_ENV, "AGENT_SHOW_STEPS": show_steps}
    with start_function_server(create_project(tmp_path, source), **env) as server:
        output = run_chat(server.url, "Write.\n", tmp_path)
    assert (output.count("[a] The story.\n"), output.count("Fine.")) == (1, 1)


def test_chat_carries_the_conversation_and_shows_tools_sources_and_files(worker, gemini, tmp_path):
    save_call = build_tool_call("save_file", name="../a.txt", text="hi")
    gemini.enqueue_responses(
        save_call,
        build_grounded_turn("Saved it.", "Saved", "atlas"),
        ModelTurn(finish="SAFETY"),
        "Bye\x1b.",
    )
    output = run_chat(worker.url, "Save.\n\nBad.\nThanks.\n", tmp_path)
    for line in (
        "[tool save_file]",
        "Saved it.",
        "[source] atlas https://atlas.example",
        "[content_blocked]",
        r"Bye\x1b.",
    ):
        assert line in output
    [file] = (tmp_path / "downloads").iterdir()
    assert (file.read_text(), f"[file] downloads/{file.name}" in output) == ("hi", True)
    assert "Saved it." in str(gemini.bodies[-1])


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("shop.py", '"standard": 50', '"standard": 500'),
        ("agent.py", "    before_model_callback=block_card_numbers,\n", ""),
        ("shop.py", '"arrives": "Thursday"', '"arrives": "next week"'),
    ],
)
def test_the_evaluation_fails_when_the_agent_is_broken(project, file, old, new):
    replace_text(project / "agent" / file, old, new)
    with pytest.raises(AssertionError, match=r"Failed: .*orders\.test\.json"):
        run_command(*EVAL_COMMAND, cwd=project)


def test_an_eval_set_may_have_a_byte_order_mark_be_empty_or_have_the_older_format(project):
    for file in (project / "tests" / "agent").glob("*.json"):
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    turn = {"query": "Hi", "reference": "Ask me about order 1042, or to refund $20 on it."}
    (project / "tests" / "older.test.json").write_text(json.dumps([turn]))
    (project / "agent" / "new.evalset.json").write_text('{"eval_set_id": "new", "eval_cases": []}')
    output = run_command(*EVAL_COMMAND, cwd=project).replace(f"{project}/", "")
    assert output.splitlines() == [
        "Passed: tests/agent/orders.test.json",
        "Passed: tests/older.test.json",
        "Empty: agent/new.evalset.json",
    ]


@pytest.mark.parametrize("name", ["orders.test.json", "test_config.json"])
def test_a_trailing_comma_is_reported_with_its_file_and_line(project, name):
    (project / "tests" / "agent" / name).write_text('{\n"a": 1,}')
    with pytest.raises(AssertionError, match=f"{name} cannot be read(?s:.*)line 2") as failure:
        run_command(*EVAL_COMMAND, cwd=project)
    assert "Traceback" not in str(failure.value)


def list_files(directory):
    return {file for file in directory.rglob("*") if file.is_file() and file.suffix != ".pyc"}


def test_a_reply_opens_in_adk_web_and_becomes_an_eval_that_passes_and_then_fails(project):
    fields = {"user_id": CUSTOMER, "state_delta": {"customer_tier": "gold"}}
    with start_function_server(project, **CONVERSATION_KEYS_ENV) as server:
        first = server.post("Where is order 1042?\x1bc", conversation="new", **fields).json()
        reply = server.post("Refund $70.", conversation=first["conversation"], user_id=CUSTOMER)
    (project / "reply.json").write_bytes(reply.content)
    before = list_files(project)

    command = build_make_command(
        "inspect", "FILE=reply.json", f"USER_ID={CUSTOMER}", "WEB=1", "PORT={port}"
    )
    with (
        ServerProcess(command, project, CONVERSATION_KEYS_ENV) as web,
        httpx.Client(base_url=web.url, timeout=60) as ui,
    ):
        assert 'call refund_order {"order_id": "1042", "amount": 70.0}' in web.stdout
        assert "runs the agent's real tools as this customer" in web.stdout
        link = httpx.URL(re.search(r"Open (\S+)", web.stdout)[1])
        assert ui.get(link).status_code == 200
        app, user, session = (link.params[name] for name in ("app", "userId", "session"))
        identifiers = {"app_name": app, "user_id": user, "session_id": session}

        # The session has the order and the gold tier, so only the order's total is exceeded.
        message = {"role": "user", "parts": [{"text": "Refund $90."}]}
        answer = ui.post("/run", json={**identifiers, "new_message": message}).json()[-1]
        assert "more than is left to refund" in answer["content"]["parts"][0]["text"]

        sets = f"/dev/apps/{app}/eval-sets"
        ui.post(sets, json={"eval_set": {"eval_set_id": "gold", "eval_cases": []}})
        case = {"eval_id": "refund", "session_id": session, "user_id": user}
        ui.post(f"/dev/apps/{app}/eval_sets/gold/add_session", json=case).raise_for_status()
        metrics = [{"metric_name": "tool_trajectory_avg_score", "threshold": 1}]
        ui.post(f"{sets}/gold/run", json={"eval_metrics": metrics}).raise_for_status()
        assert len(list_files(project) - before) == 2
        web.send_signal(signal.SIGINT)
        web.popen.wait(60)
        assert "Traceback" not in web.output
    assert list_files(project) - before == {project / "agent" / "gold.evalset.json"}

    assert re.search(
        r"Passed: .*gold\.evalset\.json", run_command(*build_make_command("eval"), cwd=project)
    )
    replace_text(project / "agent" / "shop.py", '"gold": 500', '"gold": 60')
    with pytest.raises(AssertionError, match=r"Failed: .*gold\.evalset\.json") as failure:
        run_command(*build_make_command("eval"), cwd=project)
    assert ("\x1b" in str(failure.value), r"\x1b" in str(failure.value)) == (False, True)


@pytest.fixture
def run_inspect(project):
    """Return a function that runs `make inspect` on a file that contains `text`."""

    def run_inspect(text, *arguments, **env):
        (project / "saved text").write_text(text, "utf-8-sig")
        return run_command(
            *build_make_command("inspect", "FILE=saved text", *arguments), cwd=project, **env
        )

    return run_inspect


def test_a_transcript_has_calls_results_and_files_and_escapes_control_characters(
    worker, gemini, run_inspect, project
):
    gemini.enqueue_responses(build_tool_call("save_file", name="a\x9b.txt", text="hi"), "Saved.")
    message = "Hi \x1b]0;title\x07\u202e\r\ncall refund {}\rcafé"
    token = worker.post(message, conversation="new").json()["conversation"]
    (project / ".conversation-key").write_text(
        CONVERSATION_KEYS_ENV["AGENT_CONVERSATION_KEYS"]
    )  # As `make run` does.
    lines = run_inspect(f"{token}\r\n").split("\n")
    for line in (
        r"  | Hi \x1b]0;title\x07\u202e",
        r"  | call refund {}\rcafé",
        r'  call save_file {"name": "a\x9b.txt", "text": "hi"}',
        r"  saved a\x9b.txt, version 0",
        "  | Saved.",
        r"a\x9b.txt, version 0",
    ):
        assert line in lines
    assert any(line.startswith("  result save_file ") for line in lines)
    assert all(line.isprintable() for line in lines)


def test_undecryptable_token_names_the_user_id_and_the_key(worker, run_inspect):
    reply = worker.post("hi", conversation="new", user_id="ann").text
    for env in ({}, CONVERSATION_KEYS_ENV):
        with pytest.raises(AssertionError, match=r"(?s)USER_ID=.*gcloud secrets versions access"):
            run_inspect(reply, **env)
    with pytest.raises(AssertionError, match="saved text has no conversation"):
        run_inspect('{"conversation": "new"}', **CONVERSATION_KEYS_ENV)


def test_adk_web_has_the_conversations_files(worker, gemini, project):
    gemini.enqueue_responses(
        *(build_tool_call("save_file", name=name, text="hi") for name in ("a.txt", "../b")),
        "Saved.",
    )
    (project / "reply.json").write_bytes(worker.post("Save.", conversation="new").content)
    with ServerProcess(
        build_make_command("inspect", "FILE=reply.json", "WEB=1", "PORT={port}"),
        project,
        CONVERSATION_KEYS_ENV,
    ) as web:
        link = httpx.URL(re.search(r"Open (\S+)", web.stdout)[1])
        files = "/apps/{app}/users/{userId}/sessions/{session}/artifacts".format(**link.params)
        assert "a.txt" in httpx.get(web.url + files, timeout=60).json()
        saved = httpx.get(f"{web.url}{files}/a.txt", timeout=60).json()
        assert saved == {"inlineData": {"data": "aGk=", "mimeType": "text/plain"}}
