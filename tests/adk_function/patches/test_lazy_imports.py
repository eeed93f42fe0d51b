"""Rarely used libraries stay unloaded in a function, and nothing changes for other programs."""

import json
import sys

import pytest

from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.install import run_command
from tests.adk_function.support.processes import (
    DEPLOYED_ENV,
    ROOT,
    build_model_env,
    create_project,
    start_function_server,
)

pytestmark = pytest.mark.subprocess

AGENT_SOURCE = """
import sys
from fastapi.openapi.models import OAuth2
from google.adk import Agent, Context
from google.adk.auth import AuthConfig, AuthCredential
import colorsys
lazy import wave

def list_loaded(names: list[str]) -> dict:
    return {"loaded": [name for name in names if name in sys.modules]}

def use_libraries(tool_context: Context) -> dict:
    from fastapi import FastAPI
    from google.cloud import logging as cloud_logging
    app = FastAPI()
    app.get("/a")(list_loaded)
    assert list(app.openapi()["paths"]) == ["/a"]
    entry = cloud_logging.TextEntry(payload="a").to_api_repr()
    flow = {"authorizationUrl": "https://a.example/a", "tokenUrl": "https://a.example/t"}
    credential = AuthCredential(auth_type="oauth2", oauth2={"client_id": "i", "client_secret": "s"})
    scheme = OAuth2(flows={"authorizationCode": flow})
    tool_context.request_credential(AuthConfig(auth_scheme=scheme, raw_auth_credential=credential))
    config = tool_context.actions.requested_auth_configs.pop(tool_context.function_call_id)
    uri = config.exchanged_auth_credential.oauth2.auth_uri
    return {"entry": entry, "uri": uri.partition("?")[0], "client": cloud_logging.Client.__name__}

root_agent = Agent(name="root", tools=[list_loaded, use_libraries])
"""
DEFERRED_MODULES = ["authlib", "fastapi.routing", "grpc", "google.cloud.logging_v2.client"]


def test_deferred_libraries_load_on_first_use(tmp_path, gemini):
    def call_tool(name, **arguments):
        return json.loads(server.post(build_tool_prompt(name, **arguments)).json()["text"])

    env = {**build_model_env(gemini.url), **DEPLOYED_ENV, "PYTHONPATH": str(ROOT)}
    with start_function_server(create_project(tmp_path, AGENT_SOURCE), **env) as server:
        call_tool("list_loaded", names=[])
        loaded = call_tool("list_loaded", names=[*DEFERRED_MODULES, "colorsys", "wave"])
        assert loaded == {"loaded": ["colorsys"]}
        assert call_tool("use_libraries") == {
            "entry": {"resource": {"type": "global", "labels": {}}, "textPayload": "a"},
            "uri": "https://a.example/a",
            "client": "Client",
        }


def test_importing_the_library_leaves_the_import_system_unchanged():
    source = """
import sys, adk_function
print(sys.get_lazy_imports(), sys.get_lazy_imports_filter())
print([finder for finder in sys.meta_path if "adk_function" in type(finder).__module__])
"""
    assert run_command(sys.executable, "-c", source).split() == ["normal", "None", "[]"]
