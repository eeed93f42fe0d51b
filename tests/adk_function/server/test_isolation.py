"""An error in one request does not affect other requests in the real server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.adk import Agent

from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.processes import wait_until


@pytest.mark.parametrize(
    ("tool", "how", "expected"),
    [
        ("trigger_error", "exit", "agent_failed"),
        ("trigger_error", "stop", "agent_failed"),
        ("trigger_error", "cancel", "agent_failed"),
        ("trigger_error", "log", None),
        ("trigger_error", "thread", None),
        ("spawn_failing_task", "raise", None),
        ("spawn_failing_task", "exit", None),
    ],
)
def test_tool_error_neither_affects_other_requests_nor_leaks_content(
    worker, tmp_path, tool, how, expected
):
    log, gate = tmp_path / "log", tmp_path / "gate"
    with ThreadPoolExecutor() as pool:
        concurrent_request = pool.submit(
            worker.post, build_tool_prompt("wait_for_file", path=str(log), gate=str(gate))
        )
        wait_until(log.exists)
        before = len(worker.stdout)
        response = worker.post(build_tool_prompt(tool, how=how, text="hush"))
        gate.touch()
        assert (response.json().get("code"), concurrent_request.result().status_code) == (
            expected,
            200,
        )
    assert ("do not fit" if how == "log" else "Traceback") in worker.stdout[before:]
    assert "hush" not in worker.output


async def test_hundreds_of_threads_in_one_tool_do_not_block_other_runs(serve):
    async def start_threads() -> dict:
        return {"done": len(await asyncio.gather(*(asyncio.to_thread(int) for _ in range(600))))}

    client = await serve(Agent(name="a", tools=[start_threads]))
    replies = await asyncio.gather(
        *(client.say(build_tool_prompt("start_threads")) for _ in range(2))
    )
    assert [reply["text"] for reply in replies] == ['{"done": 600}'] * 2
