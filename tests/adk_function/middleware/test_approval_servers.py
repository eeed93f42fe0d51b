"""An approved tool runs at most once on real servers, under concurrency and after SIGKILL."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest

from tests.adk_function.support.gemini import build_tool_prompt


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def start_server(start_worker, store):
    return partial(start_worker, AGENT_APPROVALS="true", AGENT_IDEMPOTENCY_URI=store.as_uri())


@pytest.fixture(scope="module")
def server(start_server):
    with start_server() as process:
        yield process


@pytest.fixture
def payments(tmp_path):
    (path := tmp_path / "payments").touch()
    return path


@pytest.fixture
def paused(server, payments):
    return server.post(build_tool_prompt("pay", path=str(payments)), conversation="new").json()


def post_decision(http, server, paused, approved=True):
    approvals = [{"id": each["id"], "approved": approved} for each in paused["pending_approvals"]]
    body = {"conversation": paused["conversation"], "approvals": approvals}
    return http.post(server.url, json=body).json()


def expire_leases(store):
    for file in filter(lambda path: path.is_file(), store.rglob("*")):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"deadline": 0}))


def test_one_of_concurrent_decisions_takes_effect(http, server, start_server, payments):
    prompt = build_tool_prompt("pay", path=str(payments))
    with start_server() as other, ThreadPoolExecutor(8) as executor:
        for decisions in ([True] * 8, [True, True, False, False] * 2):
            payments.write_text("")
            paused = other.post(prompt, conversation="new").json()
            arguments = [http] * 8, [server, other] * 4, [paused] * 8, decisions
            outcomes = list(executor.map(post_decision, *arguments))
            [text] = {each["text"] for each in outcomes if "code" not in each}
            codes = {each.get("code") for each in outcomes}
            assert codes <= {None, "request_in_progress", "idempotency_key_reused"}
            assert payments.read_text() == ("paid\n" if "R42" in text else "")
            assert "R42" in text or False in decisions


@pytest.mark.parametrize(
    ("stage", "expected_code", "expected_payments"),
    [
        ("claimed", None, "paid\n"),
        ("recorded", "outcome_unknown", ""),
        ("running", "outcome_unknown", "paid\n"),
        ("finished", "outcome_unknown", "paid\n"),
    ],
)
def test_killed_process_never_repeats_the_tool(
    http,
    server,
    start_server,
    store,
    gemini,
    paused,
    payments,
    stage,
    expected_code,
    expected_payments,
):
    payments.with_suffix(f".{stage}").touch()
    with start_server() as killed, pytest.raises(httpx.TransportError):
        post_decision(http, killed, paused)
    assert post_decision(http, server, paused)["code"] == "request_in_progress"
    expire_leases(store)
    assert post_decision(http, server, paused).get("code") == expected_code
    reply = server.post("Well?", conversation=paused["conversation"]).json()
    assert (reply["text"], payments.read_text()) == ("You said: Well?", expected_payments)
    assert "may have taken effect" in str(gemini.bodies[-1])
