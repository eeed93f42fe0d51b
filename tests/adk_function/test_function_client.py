"""`function_client` as an end user, and its report of an exhausted script."""

import pytest
from google.adk import Agent

from adk_function import AgentFolder, Principal
from adk_function.testing import ScriptedModel, function_client


async def test_principal_replaces_the_issuer_and_the_hook():
    root, model = Agent(name="a", instruction="Role: {role}"), ScriptedModel("Hello.")
    agent = AgentFolder(root, authenticate_request=lambda request, claims: None)
    settings = {"auth_issuer": "http://127.0.0.1:9", "auth_audience": "a"}
    principal = Principal("ann", {"role": "admin"})
    async with function_client(agent, model=model, principal=principal, **settings) as client:
        assert (await client.say("hi"))["text"] == "Hello."
    assert "Role: admin" in model.requests[0].config.system_instruction
    async with function_client(agent) as client:
        assert (await client.say("hi"))["code"] == "agent_failed"


async def test_exhausted_script_names_the_call_even_if_the_test_fails_first():
    async def run_test():
        model = ScriptedModel("Hello.")
        async with function_client(AgentFolder(Agent(name="a")), model=model) as client:
            await client.say("hi")
            assert (await client.say("Where is order 7?"))["text"]

    with pytest.raises(AssertionError, match=r"call 2, .*Where is order 7\?"):
        await run_test()
