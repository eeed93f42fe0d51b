"""Follows docs/web-chat.md, and drives the page in Chromium against two instances."""

import json
import re
import shutil
import threading
from contextlib import ExitStack

import pytest

from tests.adk_function.support.gemini import HttpResponse, ModelTurn, build_tool_call
from tests.adk_function.support.install import run_command
from tests.adk_function.support.processes import (
    CONVERSATION_KEYS_ENV,
    ROOT,
    TESTS,
    ServerProcess,
    build_model_env,
    find_free_port,
    start_function_server,
)
from tests.adk_function.support.replies import require_tool

EXAMPLE = ROOT / "examples" / "web-chat"
PROGRAMS = EXAMPLE / "node_modules" / ".bin"
DRIVER = TESTS / "protocols" / "use_chat_client"
GUIDE = (ROOT / "docs" / "web-chat.md").read_text()


def find_code_block(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", GUIDE)[1]


def create_guide_project(directory, issuer_url, page_url):
    """Copy the sample, and apply the guide's edit and settings with these two URLs."""
    shutil.copytree(ROOT / "agent", directory / "agent", ignore=shutil.ignore_patterns(".*"))
    shutil.copy(ROOT / "main.py", directory)
    agent_file = directory / "agent" / "agent.py"
    old_line, new_line = (line[1:] for line in find_code_block("diff").splitlines())
    source = agent_file.read_text().replace(old_line, new_line)
    agent_file.write_text(find_code_block("python") + source)
    settings = find_code_block("ini").replace("http://localhost:9000", issuer_url)
    (directory / ".env").write_text(settings.replace("http://localhost:5173", page_url))
    return directory


def start_page_server(output_directory, **env):
    """Build the page with the variables `env`, and serve it."""
    options = ["--outDir", output_directory]
    run_command(PROGRAMS / "vite", "build", *options, cwd=EXAMPLE, **env)
    command = [PROGRAMS / "vite", "preview", *options, "--host", "127.0.0.1", "--port", "{port}"]
    return ServerProcess(command, EXAMPLE, {})


@pytest.mark.subprocess
def test_page_signs_in_streams_approves_and_recovers(gemini, tmp_path):
    require_tool(chromium := shutil.which("chromium"), "chromium")
    require_tool(PROGRAMS.exists() and (DRIVER / "node_modules").exists(), "The page's packages")
    resume_event = threading.Event()
    gemini.enqueue_responses(
        build_tool_call("look_up_order", order_id="1042"),
        "Order 1042 has shipped and arrives on Thursday.",
        build_tool_call("refund_order", order_id="1042", amount=20),
        "I refunded $20.",
        build_tool_call("refund_order", order_id="1042", amount=5),
        "I did not refund it.",
        build_tool_call("refund_order", order_id="1042", amount=6),
        ModelTurn(["Once upon", " a time"], resume_event=resume_event),
        HttpResponse(400),
        "<b>Bold</b>",
    )
    with ExitStack() as stack:
        stack.callback(resume_event.set)
        command = [PROGRAMS / "oauth2-mock-server", "-a", "127.0.0.1", "-p", "{port}"]
        issuer = stack.enter_context(ServerProcess(command, tmp_path, {}))
        issuer_url, proxy_port = f"http://localhost:{issuer.port}", find_free_port()
        page_env = {
            "VITE_AUTH_ISSUER": issuer_url,
            "VITE_FUNCTION_URL": f"http://127.0.0.1:{proxy_port}",
        }
        page = stack.enter_context(start_page_server(tmp_path / "dist", **page_env))
        project = create_guide_project(tmp_path / "project", issuer_url, page.url)
        (store := tmp_path / "store").mkdir()
        env = build_model_env(gemini.url) | CONVERSATION_KEYS_ENV
        env["AGENT_IDEMPOTENCY_URI"] = store.as_uri()
        instances = [stack.enter_context(start_function_server(project, **env)) for _ in range(2)]
        options = {
            "chromium": chromium,
            "pageUrl": page.url,
            "proxyPort": proxy_port,
            "instanceUrls": [instance.url for instance in instances],
            "outputDirectory": str(tmp_path),
        }
        run_command("node", "web_chat.js", json.dumps(options), cwd=DRIVER)
        logs = [instance.output for instance in instances]
    assert all("POST /ai-sdk" in log for log in logs)
    assert len(re.findall(r"Refund \w+ issued", "".join(logs))) == 1
    last_request = str(gemini.bodies[-1]["contents"])
    assert ("'status': 'shipped'" in last_request, last_request.count("'refunded'")) == (True, 1)
