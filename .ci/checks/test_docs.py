"""Checks the README and the docs, and runs their examples on the sample agent."""

import json
import re
import subprocess
from types import SimpleNamespace

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Route

from adk_function.errors import PROBLEMS
from adk_function.settings import Settings
from tests.adk_function.support.gemini import build_tool_call
from tests.adk_function.support.processes import (
    BIN,
    CONVERSATION_KEYS_ENV,
    DEPLOYED_ENV,
    ROOT,
    ServerProcess,
    build_environment,
    build_model_env,
    start_adk_server,
    start_function_server,
)
from tests.adk_function.support.stock import run_stock_turns

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def find_code_blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def run_example(page, index=0, **names):
    """Execute Python block `index` of `page` with the globals `names`, and return its globals."""
    exec(find_code_blocks(f"docs/{page}", "python")[index], names)
    return names


def run_client_example(page, index=0, **names):
    """Execute an example that uses the back-end guide's `get_identity_token`."""
    get_identity_token = run_example("backend.md")["get_identity_token"]
    return run_example(page, index, get_identity_token=get_identity_token, **names)


def start_local_run(directory):
    """Start the command behind `make run` in `directory`."""
    command = [BIN / "python", "-m", "adk_function", "run", "--port={port}"]
    return ServerProcess(command, directory, {})


@pytest.mark.subprocess
def test_readme_request_returns_the_documented_reply(sample_directory):
    [command] = (block for block in find_code_blocks("README.md", "sh") if "curl" in block)
    documented = json.loads(find_code_blocks("README.md", "json")[0])
    with start_function_server(sample_directory) as server:
        command = command.replace("localhost:8080", server.url)
        output = subprocess.check_output(["bash", "-c", command], env=build_environment())
    assert {**json.loads(output), "request_id": ""} == {**documented, "request_id": ""}


@pytest.mark.subprocess
def test_backend_guide_prints_the_documented_output(sample_directory, tmp_path):
    client_file = tmp_path / "client.py"
    client_file.write_text(find_code_blocks("docs/backend.md", "python")[0])
    _, *documented = find_code_blocks("docs/backend.md", "console")[0].splitlines()
    with start_local_run(sample_directory) as server:
        output = subprocess.check_output(
            [BIN / "python", client_file, server.url], text=True, env=build_environment()
        )
    assert output.splitlines() == documented


def test_backend_guide_uses_the_deployed_url_as_the_token_audience():
    names = run_example("backend.md")
    names["fetch_id_token"] = lambda request, audience: f"token for {audience}"
    assert names["get_identity_token"]("https://f.example") == "token for https://f.example"


async def test_testing_example_passes():
    await run_example("testing.md")["test_refund_starts_the_tool"]()


@pytest.mark.subprocess
def test_sample_uses_gemini_when_an_api_key_is_set(sample_directory, gemini):
    gemini.enqueue_responses(build_tool_call("look_up_order", order_id="1042"), "From Gemini.")
    with start_function_server(sample_directory, **build_model_env(gemini.url)) as server:
        assert server.post("Where is order 1042?").json()["text"] == "From Gemini."


@pytest.mark.subprocess
def test_deployed_sample_fails_to_start_without_credentials(sample_directory):
    with pytest.raises(AssertionError, match="there are no credentials"):
        start_function_server(sample_directory, **DEPLOYED_ENV).__enter__()


@pytest.mark.subprocess
def test_sample_runs_in_adk_run(sample_directory):
    user_input = "Refund $20 on order 1042\nexit\n"
    command = [BIN / "adk", "run", "agent"]
    output = subprocess.check_output(
        command, input=user_input, text=True, cwd=sample_directory, env=build_environment()
    )
    assert "I refunded $20.00" in output


@pytest.mark.subprocess
def test_sample_runs_in_adk_web(sample_directory, http):
    message = {"role": "user", "parts": [{"text": "Where is order 1042?"}]}
    body = {"appName": "agent", "userId": "u", "sessionId": "s", "newMessage": message}
    with start_adk_server("web", sample_directory) as server:
        http.post(f"{server.url}/apps/agent/users/u/sessions", json={"session_id": "s"})
        assert "arrives on Thursday" in http.post(f"{server.url}/run", json=body).text


def test_errors_page_lists_exactly_the_error_codes_and_statuses():
    rows = re.findall(r"(?m)^\| (\d+) \| `(\w+)` \|", (ROOT / "docs/errors.md").read_text())
    assert {code: int(status) for status, code in rows} == {
        code: problem.status for code, problem in PROBLEMS.items()
    }


def test_settings_page_lists_every_setting_and_no_page_names_another():
    fields = Settings.model_fields.keys() - {"root", "folder"}
    expected = {"AGENT_MODEL", *(f"AGENT_{name.upper()}" for name in fields)}
    names = {page.name: set(re.findall(r"\bAGENT_[A-Z_]+", page.read_text())) for page in PAGES}
    assert names["settings.md"] == set().union(*names.values()) == expected


@pytest.mark.subprocess
async def test_a2a_example_calls_the_sample(sample_directory):
    with start_function_server(sample_directory, **CONVERSATION_KEYS_ENV) as server:
        orders = run_client_example("a2a.md", URL=server.url)["orders"]
        answers = await run_stock_turns(orders, ["Where is order 1042?", "Refund $20."])
    assert "refunded $20.00 on order 1042" in answers[-1]


@pytest.mark.subprocess
async def test_ag_ui_backend_example_overrides_browser_state(sample_directory):
    async def get_user(request):
        return SimpleNamespace(id="ann", tier="standard")

    gold = {"customer_tier": "gold"}
    run = {
        "threadId": "t",
        "runId": "r",
        "messages": [{"id": "1", "role": "user", "content": "Refund $75 on order 1042."}],
        "state": gold,
        **{key: {"state_delta": gold} for key in ("forwardedProps", "forwarded_props")},
    }
    with start_function_server(sample_directory, **CONVERSATION_KEYS_ENV) as server:
        chat = run_client_example("ag-ui.md", URL=server.url, get_signed_in_user=get_user)["chat"]
        transport = httpx.ASGITransport(Starlette(routes=[Route("/", chat, methods=["POST"])]))
        async with httpx.AsyncClient(transport=transport) as browser:
            response = await browser.post("http://shop/", json=run)
    assert "Refunds above $50" in response.text


async def test_protocol_example_adds_a_route(serve, monkeypatch):
    adapter_class = run_example("design.md")["ADAPTER"]
    monkeypatch.setattr("adk_function.server.app.iter_adapter_classes", lambda: [adapter_class])
    client = await serve()
    assert (await client.post("/plain", content="hi")).text == "You said: hi"
    assert "/plain" in (await client.get("/openapi.json")).json()["paths"]


def list_anchors(file):
    """List the anchors that GitHub gives the headings of `file`, and the empty anchor."""
    text = re.sub(r"(?s)```.*?```", "", file.read_text(errors="replace"))
    titles = re.findall(r"(?m)^#+ (.*)", text.lower())
    return ["", *(re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert anchor in list_anchors(page.parent / (path or page.name)), path


def test_source_refers_only_to_existing_pages():
    source = "".join(file.read_text() for file in (ROOT / "adk_function").rglob("*.py"))
    references = re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", source)
    assert references
    for path, anchor in references:
        assert anchor in list_anchors(ROOT / path), path


def test_readme_links_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}
