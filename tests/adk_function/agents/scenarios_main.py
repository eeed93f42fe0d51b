"""A main.py that serves every scenario, chosen by a header, from one process."""

import functions_framework.aio
from google.adk.runners import Runner

from adk_function import AgentFolder, NullSessionService, Server, Settings, configure
from adk_function.patches.gemini.retries import HTTP_RETRIES
from tests.adk_function.agents.scenarios import SCENARIOS

configure(__file__)
HTTP_RETRIES.initial_delay = HTTP_RETRIES.jitter = 0.001


def build_server(scenario):
    agent = AgentFolder(scenario.root)
    runner = Runner(app=agent.app, session_service=NullSessionService())
    return Server(runner, agent, Settings(**scenario.settings))


servers = {name: build_server(scenario) for name, scenario in SCENARIOS.items()}


@functions_framework.aio.http
async def handle(request):
    return servers[request.headers["scenario"]]
