from contextlib import AsyncExitStack

import pytest
from google.adk import Agent

from adk_function import AgentFolder
from adk_function.testing import function_client
from tests.adk_function.support.issuer import FakeIssuer


@pytest.fixture
def issuer():
    with FakeIssuer("ES256") as server:
        yield server


@pytest.fixture
async def serve_with_hook():
    """Like `serve`, for an agent that defines `authenticate_request`."""
    async with AsyncExitStack() as stack:

        async def start_client(hook, root=None, *, state=None, **options):
            root = root or Agent(name="root")
            agent = AgentFolder(root, request_state=state, authenticate_request=hook)
            return await stack.enter_async_context(function_client(agent, **options))

        yield start_client
