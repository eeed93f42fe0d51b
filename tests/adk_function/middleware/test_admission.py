import asyncio

import pytest
from google.adk import Agent

from adk_function import admission
from adk_function.admission import MEBIBYTE, MemoryGate
from adk_function.errors import ProblemError
from tests.adk_function.support.gemini import build_tool_prompt


@pytest.fixture
def memory(monkeypatch):
    """The resident size of a process with a 2 GiB limit, in MiB, as the list's only item."""
    resident = [200]
    monkeypatch.setattr(admission, "read_resident_bytes", lambda: resident[0] * MEBIBYTE)
    monkeypatch.setattr(admission, "CGROUP_LIMIT_FILES", ())
    monkeypatch.setattr(admission, "POLL_SECONDS", 0.001)
    return resident


async def test_new_run_waits_while_a_started_run_fills_memory(serve, gemini, memory, monkeypatch):
    has_started, is_waiting, may_return = asyncio.Event(), asyncio.Event(), asyncio.Event()
    wait_for_memory = MemoryGate.wait_for_memory

    async def fetch() -> dict:
        memory[0] = 1500
        has_started.set()
        await may_return.wait()
        return {}

    def report_waiting(*arguments):
        is_waiting.set()
        return wait_for_memory(*arguments)

    monkeypatch.setattr(MemoryGate, "wait_for_memory", report_waiting)
    client = await serve(Agent(name="root", tools=[fetch]))
    first = asyncio.create_task(client.post("/", json={"new_message": build_tool_prompt("fetch")}))
    await has_started.wait()
    second = asyncio.create_task(client.post("/", json={"new_message": "hi"}))
    await asyncio.wait_for(is_waiting.wait(), 10)
    assert (await client.get("/health")).status_code == 200
    may_return.set()
    assert [response.status_code for response in await asyncio.gather(first, second)] == [200, 200]
    assert ["fetch" in str(body["contents"]) for body in gemini.bodies] == [True, True, False]


async def test_run_that_waits_too_long_is_overloaded(memory):
    gate = MemoryGate()
    with gate.count_run():
        memory[0] = 1500
        with pytest.raises(ProblemError, match="overloaded"):
            await gate.wait_for_memory(0)


@pytest.mark.parametrize("idle_mebibytes", [1500, 5000])
async def test_memory_of_the_idle_process_does_not_serialize_runs(memory, idle_mebibytes):
    gate, memory[0] = MemoryGate(), idle_mebibytes
    with gate.count_run():
        memory[0] += 100
        assert not gate.should_wait()


@pytest.mark.parametrize(
    ("text", "expected"), [("1024\n", 1024), ("max\n", 2**31), ("9223372036854771712\n", 2**31)]
)
def test_limit_is_read_from_the_cgroup(tmp_path, monkeypatch, text, expected):
    (tmp_path / "limit").write_text(text)
    monkeypatch.setattr(admission, "CGROUP_LIMIT_FILES", (tmp_path / "none", tmp_path / "limit"))
    assert admission.read_memory_limit() == expected
