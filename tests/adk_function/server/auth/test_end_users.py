"""What one end user cannot do to another, on every route."""

import json
from typing import Literal

import pytest
from google.adk import Agent, Context
from google.genai import types
from openapi_spec_validator import validate
from pydantic import BaseModel

from adk_function import Principal, SetupError
from adk_function.models.state import HASHES_KEY, hash_value
from tests.adk_function.support.gemini import ModelTurn, build_tool_call, build_tool_prompt
from tests.adk_function.support.pubsub import build_unwrapped_push, build_wrapped_push
from tests.adk_function.support.replies import get_status_and_code
from tests.adk_function.support.routes import (
    CONVERSATION_PATHS,
    FILE_PATHS,
    RUN_PATHS,
    Turn,
    build_a2a_body,
    find_last_token,
    post_turn,
)


class State(BaseModel):
    theme: Literal["light", "dark"] = "light"
    clearance: Literal["guest", "admin"] = "guest"
    risk_score: int = 0


def authenticate_request(request, claims):
    return Principal(claims["sub"], claims["state"])


class App:
    """An agent that records the user and the state of each run."""

    def __init__(self, serve, issuer):
        self.serve, self.issuer, self.runs = serve, issuer, []

    def record_run(self, callback_context):
        state = callback_context.state.to_dict()
        self.runs.append({"user_id": callback_context.user_id, **state})

    async def start_client(self, *tools, has_authentication=True, **options):
        root = Agent(name="root", tools=list(tools), before_agent_callback=self.record_run)
        options = {"state": State, "client_state_keys": ["theme"], **options}
        if not has_authentication:
            return await self.serve(None, root, **options)
        return await self.serve(authenticate_request, root, **self.issuer.settings, **options)

    def sign_in(self, user_id, **state):
        return self.issuer.create_headers(user_id, state=state)


@pytest.fixture
def app(serve_with_hook, issuer):
    return App(serve_with_hook, issuer)


def assess_risk(tool_context: Context) -> dict:
    tool_context.state.update({"risk_score": 7, "theme": "dark"})
    return {}


async def test_route_table_has_every_route_that_runs_the_agent(serve):
    routes = (await serve()).server.app.routes
    assert {route.path for route in routes if route.method == "POST"} == {*RUN_PATHS, "/events"}


@pytest.mark.parametrize("path", RUN_PATHS)
async def test_principal_replaces_the_user_id_and_wins_over_client_state(app, path):
    client, headers = await app.start_client(), app.sign_in("ann", theme="light", tenant="a")
    await post_turn(client, path, headers=headers, user_id="bob", state={"theme": "dark"})
    await post_turn(client, path, headers=app.sign_in("bob"), state={"theme": "dark"})
    assert [(run["user_id"], run["theme"], run.get("tenant")) for run in app.runs] == [
        ("ann", "light", "a"),
        ("bob", "dark", None),
    ]


@pytest.mark.parametrize("path", RUN_PATHS)
async def test_only_client_keys_can_be_set(app, path):
    client = await app.start_client()
    for state in ({"clearance": "admin"}, {"_principal_keys": []}, {"unknown": 1}):
        response = await post_turn(client, path, headers=app.sign_in("ann"), state=state)
        assert "invalid_request" in response.text
        assert "risk_score" not in response.text
    assert app.runs == []


@pytest.mark.parametrize("finish", ["STOP", "MAX_TOKENS"])
@pytest.mark.parametrize("path", RUN_PATHS)
async def test_only_client_keys_can_be_read(app, gemini, path, finish):
    gemini.enqueue_responses(build_tool_call("assess_risk"), ModelTurn(["Done."], finish))
    client = await app.start_client(assess_risk)
    text = (await post_turn(client, path, headers=app.sign_in("ann", clearance="admin"))).text
    assert '"dark"' in text
    assert [key for key in ("risk_score", "clearance", "_principal_keys") if key in text] == []


async def test_pages_describe_only_client_keys(app):
    client, headers = await app.start_client(), app.sign_in("ann")
    assert (await client.get("/", headers=headers)).json()["state_keys"] == ["theme"]
    document = (await client.get("/openapi.json", headers=headers)).json()
    validate(document)
    assert list(document["components"]["schemas"]["State"]["properties"]) == ["theme"]
    assert document["paths"]["/"]["post"]["security"] == [{"endUser": []}]
    assert "security" not in document["paths"]["/health"]["get"]


async def test_undeclared_client_key_stops_start_up(app):
    with pytest.raises(SetupError, match="does not declare colour"):
        await app.start_client(client_state_keys="colour")


async def test_forged_echo_cannot_supply_a_required_key(app):
    class RequiredState(State):
        tenant: str

    client = await app.start_client(state=RequiredState)
    state = {"tenant": "b", HASHES_KEY: {"tenant": hash_value("b")}}
    response = await post_turn(client, "/ag-ui", headers=app.sign_in("ann"), state=state)
    assert (get_status_and_code(response), app.runs) == ((500, "agent_failed"), [])
    await post_turn(client, "/ag-ui", headers=app.sign_in("ann", tenant="a"), state=state)
    assert app.runs[0]["tenant"] == "a"


async def test_invalid_state_is_attributed_to_its_source(app, caplog):
    client = await app.start_client()
    response = await post_turn(client, "/", headers=app.sign_in("ann", clearance="root"))
    assert get_status_and_code(response) == (500, "agent_failed")
    assert ("clearance" in response.text, "clearance" in caplog.text) == (False, True)
    response = await post_turn(client, "/", headers=app.sign_in("ann"), state={"theme": "red"})
    assert get_status_and_code(response) == (422, "invalid_request")


@pytest.mark.parametrize("path", CONVERSATION_PATHS)
async def test_conversation_token_opens_only_for_its_user(app, path):
    client = await app.start_client()
    token = find_last_token(await post_turn(client, path, headers=app.sign_in("ann")))
    response = await post_turn(client, path, headers=app.sign_in("bob"), token=token, user_id="ann")
    assert ("invalid_conversation" in response.text, len(app.runs)) == (True, 1)


@pytest.mark.parametrize("path", CONVERSATION_PATHS)
async def test_state_that_the_principal_no_longer_sets_is_removed(app, path):
    client, headers = (
        await app.start_client(assess_risk),
        app.sign_in("ann", clearance="admin", group="staff"),
    )
    token = find_last_token(
        await post_turn(client, path, build_tool_prompt("assess_risk"), headers)
    )
    await post_turn(client, path, headers=app.sign_in("ann"), token=token)
    assert [(run["clearance"], run.get("group"), run["risk_score"]) for run in app.runs] == [
        ("admin", "staff", 0),
        ("guest", None, 7),
    ]


@pytest.mark.parametrize("path", CONVERSATION_PATHS)
async def test_trusted_callers_token_keeps_its_history_but_not_its_privileges(app, gemini, path):
    back_end = await app.start_client(has_authentication=False)
    state = {"clearance": "admin", "theme": "dark"}
    token = find_last_token(await post_turn(back_end, path, "first", user_id="ann", state=state))
    await post_turn(await app.start_client(), path, headers=app.sign_in("ann"), token=token)
    assert (app.runs[1]["clearance"], app.runs[1]["theme"]) == ("guest", "dark")
    assert gemini.bodies[1]["contents"][0]["parts"] == [{"text": "first"}]


@pytest.mark.parametrize("path", RUN_PATHS)
async def test_stored_reply_is_replayed_only_to_its_end_user(app, tmp_path, path):
    key, store = {"idempotency-key": "k"}, {"idempotency_uri": tmp_path.as_uri()}
    back_end = await app.start_client(has_authentication=False, **store)
    await post_turn(back_end, path, headers=key, user_id="ann")
    client = await app.start_client(**store)
    responses = [
        await post_turn(client, path, headers=headers | key, user_id="ann")
        for headers in (app.sign_in("ann"), app.sign_in("bob"), app.sign_in("ann", refreshed=True))
    ]
    assert ["idempotent-replayed" in each.headers for each in responses] == [False, False, True]
    assert [run["user_id"] for run in app.runs] == ["ann", "ann", "bob"]


@pytest.mark.parametrize("path", FILE_PATHS)
async def test_file_uri_must_be_under_the_users_own_prefix(app, path):
    client = await app.start_client(file_uri_prefixes=["gs://b/shared", "gs://b/users/{user_id}"])
    cases = {
        ("ann", "users/ann/a.png"): True,
        ("auth0|1", "users/auth0=7C1/a.png"): True,
        ("ann", "shared/a.png"): False,
        ("ann", "users/anna/a.png"): False,
        ("ann", "users/{user_id}/a.png"): False,
        ("ann", "users/ann/%2e%2e/bob/a.png"): False,
        ("bob", "users/ann/a.png"): False,
        ("ann/private", "users/ann/private/a.png"): False,
        ("/", "users/ann/a.png"): False,
        (".", "users/./ann/a.png"): False,
    }
    results = {}
    for user_id, name in cases:
        headers, file_uri = app.sign_in(user_id), f"gs://b/{name}"
        response = await post_turn(client, path, headers=headers, file_uri=file_uri, user_id="ann")
        results[user_id, name] = "invalid_request" not in response.text
    assert (results, len(app.runs)) == (cases, 2)


@pytest.mark.parametrize("path", RUN_PATHS)
async def test_memory_and_artifacts_belong_to_the_principal(app, path):
    found = []

    async def save_note(secret: str, tool_context: Context) -> dict:
        await tool_context.save_artifact("user:note", types.Part(text=secret))
        await tool_context.add_session_to_memory()
        return {}

    async def find_note(tool_context: Context) -> dict:
        memories = (await tool_context.search_memory("swordfish")).memories
        found.append((await tool_context.list_artifacts(), bool(memories)))
        return {}

    client = await app.start_client(
        save_note, find_note, memory_uri="memory://", artifact_uri="memory://"
    )
    await post_turn(
        client, path, build_tool_prompt("save_note", secret="swordfish"), app.sign_in("ann")
    )
    for user_id in ("bob", "bob/../ann", "ann"):
        await post_turn(
            client, path, build_tool_prompt("find_note"), app.sign_in(user_id), user_id="ann"
        )
    assert found == [([], False), ([], False), (["user:note"], True)]


@pytest.mark.parametrize(
    ("principal", "expected"), [(None, {"a2a_metadata": {"role": "admin"}}), (Principal("a"), None)]
)
async def test_a2a_metadata_reaches_the_agent_only_from_a_trusted_caller(
    serve, principal, expected
):
    seen = []

    def record_metadata(callback_context):
        seen.append(callback_context.run_config.custom_metadata)

    body = build_a2a_body(Turn())
    body["params"]["metadata"] = {"role": "admin"}
    root = Agent(name="root", before_agent_callback=record_metadata)
    await (await serve(root, principal=principal)).post("/a2a", json=body)
    assert seen == [expected]


@pytest.mark.parametrize("build_push", [build_wrapped_push, build_unwrapped_push])
async def test_events_route_accepts_only_encrypted_jobs(shop, issuer, pubsub, build_push):
    client = await shop.start_instance(**issuer.settings)
    event = json.dumps({"state": {"count": 1}})
    for headers in ({}, issuer.create_headers("ann")):
        response = await client.post("/events", content=event, headers=headers)
        assert (get_status_and_code(response), shop.mapped) == ((403, "forbidden"), [])

    webhook = await shop.start_instance(**issuer.settings, routes="/,Events/")
    assert (await webhook.post("/events", content=event)).status_code == 202
    (job,) = pubsub.messages
    response = await client.post("/events", **build_push(job | {"data": "e30="}))
    assert (response.status_code, len(shop.mapped), shop.refunds) == (422, 1, [])
    assert (await client.post("/events", **build_push(job))).status_code == 204
    assert len(shop.refunds) == 1
