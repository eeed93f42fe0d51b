"""Artifacts without an artifact store. See services/test_registry.py for stored artifacts."""

import asyncio
import base64
import gc
import json

import pytest
from google.adk import Agent, Context
from google.adk.apps import App
from google.adk.artifacts import InMemoryArtifactService
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.plugins.save_files_as_artifacts_plugin import SaveFilesAsArtifactsPlugin
from google.adk.tools import AgentTool

from tests.adk_function.agents.conversations import CHART
from tests.adk_function.agents.worker import load_file, save_file
from tests.adk_function.support.gemini import (
    HttpResponse,
    ModelTurn,
    build_tool_call,
    build_tool_prompt,
)
from tests.adk_function.support.replies import get_outcome
from tests.adk_function.support.threads import AgUiThread, NativeThread

SAVED = {"name": "a b.txt", "version": 0, "mime_type": "text/plain", "data": "aGk="}
SAVE, LOAD = (
    build_tool_prompt("save_file", name="a b.txt", text="hi"),
    build_tool_prompt("load_file", name="a b.txt"),
)


def build_upload_app():
    return App(name="app", root_agent=Agent(name="a"), plugins=[SaveFilesAsArtifactsPlugin()])


@pytest.mark.parametrize("streaming", [False, True])
async def test_generated_chart_is_returned_and_replayed(serve, gemini, tmp_path, streaming):
    gemini.enqueue_responses(ModelTurn([CHART, "Here."]))
    client = await serve(
        Agent(name="a", code_executor=BuiltInCodeExecutor()), idempotency_uri=tmp_path.as_uri()
    )
    for _ in range(2):
        response = await client.post(
            "/",
            json={"new_message": "hi", "streaming": streaming},
            headers={"idempotency-key": "k"},
        )
        assert get_outcome(response)["artifacts"] == [
            {"name": "chart.png", "version": 0, "mime_type": "image/png", "data": "+/8="}
        ]


async def test_artifact_is_scoped_to_its_conversation(serve):
    client = await serve(Agent(name="a", tools=[save_file, load_file]))
    assert (await client.say(SAVE, user_id="../ann"))["artifacts"] == [SAVED]
    assert (await client.say(SAVE, user_id="../ann"))["artifacts"] == [{**SAVED, "version": 1}]
    loaded = await client.say(LOAD, user_id="../ann")
    assert (json.loads(loaded["text"]), "artifacts" in loaded) == (
        {"text": "hi", "names": ["a b.txt"]},
        False,
    )
    elsewhere = await client.say(LOAD, user_id="../ann", conversation="new")
    assert json.loads(elsewhere["text"]) == {"text": None, "names": []}


async def test_artifact_is_not_retained_after_its_request(serve):
    client = await serve(Agent(name="a", tools=[save_file]))
    await client.post(
        "/", json={"new_message": build_tool_prompt("save_file", name="short-lived", text="hi")}
    )
    await asyncio.sleep(0.05)  # The loop drops its cancelled timers.
    gc.collect()
    services = [found for found in gc.get_objects() if type(found) is InMemoryArtifactService]
    assert "short-lived" not in str([service.artifacts.keys() for service in services])


async def test_nested_agent_artifact_is_returned_with_a_failure(serve, gemini):
    gemini.enqueue_responses(
        build_tool_call("b", request="go"),
        build_tool_call("save_file", name="a b.txt", text="hi"),
        HttpResponse(400),
    )
    client = await serve(Agent(name="a", tools=[AgentTool(Agent(name="b", tools=[save_file]))]))
    assert (await client.post("/", json={"new_message": "hi"})).json()["artifacts"] == [SAVED]


async def test_uploads_keep_their_file_names(serve):
    client = await serve(build_upload_app())
    blob = {"mime_type": "application/pdf", "data": "AAAA", "displayName": "Q1 é.pdf"}
    file = {
        "type": "file",
        "file": {"file_data": "data:application/pdf;base64,AAAA", "filename": "Q1 é.pdf"},
    }
    for path, body in (
        ("/", {"new_message": {"parts": [{"inlineData": blob}]}}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": [file]}]}),
    ):
        assert (await client.post(path, json=body)).json()["artifacts"][0]["name"] == "Q1 é.pdf"


async def test_large_upload_is_not_echoed_into_a_stream(serve):
    blob = {"mime_type": "image/png", "data": base64.b64encode(bytes(8_000_000)).decode()}
    body = {"new_message": {"parts": [{"inline_data": blob}]}, "streaming": True}
    reply = get_outcome(await (await serve(build_upload_app())).post("/", json=body))
    assert ("Uploaded Artifact" in reply["text"], "artifacts" in reply) == (True, False)


@pytest.mark.parametrize("thread_class", [NativeThread, AgUiThread])
async def test_deleted_artifact_is_absent_from_later_turns(serve, thread_class):
    async def delete_file(name: str, tool_context: Context) -> dict:
        context = tool_context.get_invocation_context()
        await context.artifact_service.delete_artifact(
            app_name=context.app_name,
            user_id=context.user_id,
            session_id=context.session.id,
            filename=name,
        )
        return {}

    thread = thread_class(await serve(Agent(name="a", tools=[save_file, load_file, delete_file])))
    await thread.say(SAVE)
    await thread.say(build_tool_prompt("save_file", name="kept.txt", text="hi"))
    await thread.say(build_tool_prompt("delete_file", name="a b.txt"))
    assert json.loads((await thread.say(LOAD))["text"]) == {"text": None, "names": ["kept.txt"]}
