import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import pytest

from adk_function.postgres import memory_service, session_service
from tests.adk_function.support import processes
from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.processes import build_model_env, find_free_port, start_adk_server
from tests.adk_function.support.replies import get_status_and_code, require_tool


@pytest.fixture(scope="module")
def postgres():
    require_tool(processes.find_postgres_bin(), "PostgreSQL")
    with processes.start_postgres_server() as uri:
        yield uri


@pytest.fixture
async def database(postgres):
    name = f"db{uuid.uuid4().hex}"
    admin = await asyncpg.connect(f"{postgres.removeprefix('sqlspec+')}/postgres")
    await admin.execute(f"CREATE DATABASE {name}")
    await admin.close()
    return f"{postgres}/{name}"


def test_memory_saved_by_one_instance_reaches_another(start_worker, database, gemini):
    with (
        start_worker(AGENT_MEMORY_URI=database) as one,
        start_worker(AGENT_MEMORY_URI=database) as other,
        ThreadPoolExecutor() as pool,
    ):
        futures = [
            pool.submit(one.post, "My dog is called Biscuit.", user_id="ann"),
            pool.submit(other.post, "My dog is called Pepper.", user_id="bob"),
        ]
        assert [future.result().json()["memory_saved"] for future in futures] == [True, True]
        for user, recalled in [("ann", ["Biscuit"]), ("bob", ["Pepper"]), (None, [])]:
            other.post("What's the name of my dog's vet & | ! (\\", user_id=user)
            prompt = str(gemini.bodies[-1])
            assert [name for name in ("Biscuit", "Pepper") if name in prompt] == recalled
        assert "ERROR" not in one.output + other.output


async def test_concurrent_instances_create_the_schema_without_conflict(database):
    services = [memory_service(database) for _ in range(8)]
    searches = (s.search_memory(app_name="a", user_id="u", query="dog") for s in services)
    assert [found.memories for found in await asyncio.gather(*searches)] == [[]] * 8


def test_unreachable_database_leaks_no_password(start_worker):
    uri = f"sqlspec+postgresql://test:hunter2@127.0.0.1:{find_free_port()}/db"
    with start_worker(AGENT_MEMORY_URI=uri) as server:
        assert get_status_and_code(server.post("hi", user_id="ann")) == (500, "agent_failed")
        assert "Traceback" in server.output
        assert "hunter2" not in server.output


async def test_approval_completes_in_adk_api_server_across_a_restart(
    worker, worker_directory, database, gemini, http, tmp_path
):
    wired = tmp_path / "wired"
    message = build_tool_prompt("wire_funds", path=str(wired))
    rejected = worker.post(message)
    assert get_status_and_code(rejected) == (422, "agent_paused")
    assert "docs/approvals.md" in rejected.json()["detail"]

    def start_server():
        options = ["--session_service_uri", database]
        return start_adk_server(
            "api_server", worker_directory, *options, **build_model_env(gemini.url)
        )

    def run_turn(part):
        body = {"appName": "agent", "userId": "ann", "sessionId": "s1"}
        response = http.post(f"{server.url}/run", json={**body, "newMessage": {"parts": [part]}})
        return response.raise_for_status().json()

    sessions = "/apps/agent/users/ann/sessions"
    with start_server() as server:
        http.post(server.url + sessions, json={"session_id": "s1"}).raise_for_status()
        [pending_ids] = [
            e["longRunningToolIds"]
            for e in run_turn({"text": message})
            if e.get("longRunningToolIds")
        ]
    assert not wired.exists()
    with start_server() as server:
        approval = {
            "id": pending_ids[0],
            "name": "adk_request_confirmation",
            "response": {"confirmed": True},
        }
        assert (
            "wired" in run_turn({"functionResponse": approval})[-1]["content"]["parts"][0]["text"]
        )
        for name in ("s2", "s3"):
            http.post(server.url + sessions, json={"session_id": name}).raise_for_status()
        for name in ("s1", "s3"):
            state = http.get(f"{server.url}{sessions}/{name}").json()["state"]
            assert state == {"user:wired": 1, "app:wired": 2}
        assert [s["id"] for s in http.get(server.url + sessions).json()] == ["s3", "s2", "s1"]
    assert wired.read_text() == "wired\n"

    service = session_service(database)
    for offset, expected in [(0, ["s3", "s2"]), (2, ["s1"])]:
        page = await service.list_sessions(app_name="agent", user_id="ann", limit=2, offset=offset)
        assert [session.id for session in page.sessions] == expected
