import pytest
from google.adk import Agent
from google.adk.apps.app import App, EventsCompactionConfig
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.tools import VertexAiSearchTool, google_maps_grounding, google_search, url_context
from google.adk.tools.google_search_tool import GoogleSearchTool

from adk_function import AgentFolder
from adk_function.testing import ScriptedModel, function_client, tool_call


@pytest.mark.parametrize(
    "options",
    [
        {"tools": [google_search]},
        {"tools": [url_context]},
        {"tools": [google_maps_grounding]},
        {"tools": [VertexAiSearchTool(data_store_id="a")]},
        {"code_executor": BuiltInCodeExecutor()},
    ],
)
async def test_scripted_model_accepts_gemini_built_in_tools(serve, options):
    model = ScriptedModel("Found.")
    assert (await (await serve(Agent(name="a", **options), model=model)).say("hi"))[
        "text"
    ] == "Found."
    assert model.requests[0].config.tools


async def test_scripted_model_also_replaces_the_google_search_agent_model(serve, gemini):
    root = Agent(name="a", tools=[GoogleSearchTool(bypass_multi_tools_limit=True), url_context])
    model = ScriptedModel(tool_call("google_search_agent", request="go"), "Found.", "Here.")
    assert ((await (await serve(root, model=model)).say("hi"))["text"], gemini.bodies) == (
        "Here.",
        [],
    )


@pytest.mark.parametrize(
    ("steps", "expected_error"), [([], "more often"), (["a", "b"], "unused steps")]
)
async def test_script_must_be_consumed_exactly(steps, expected_error):
    with pytest.raises(AssertionError, match=expected_error):
        async with function_client(
            AgentFolder(Agent(name="a")), model=ScriptedModel(*steps)
        ) as client:
            await client.say("hi")


async def test_compaction_summary_consumes_a_script_step(gemini):
    config = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
    agent_folder = AgentFolder(
        App(name="a", root_agent=Agent(name="a"), events_compaction_config=config)
    )
    for summary in ("One.", "Two."):
        model = ScriptedModel("A long answer.", summary, "Another long answer.", "Both.")
        async with function_client(agent_folder, model=model) as client:
            for _ in range(2):
                await client.say("A long question.")
        assert model.requests[2].contents[0].parts[0].text == summary
    assert (config.summarizer, gemini.bodies) == (None, [])


async def test_client_applies_settings_env_but_reaches_no_service(tmp_path, monkeypatch):
    variables = {"AGENT_APPROVALS": "true", "AGENT_IDEMPOTENCY_URI": "gs://production"}
    (tmp_path / "settings.env").write_text("".join(f"{k}={v}\n" for k, v in variables.items()))
    monkeypatch.chdir(tmp_path)
    for name, value in (variables | {"AGENT_MAX_MODEL_CALLS": "1"}).items():
        monkeypatch.setenv(name, value)
    async with function_client(AgentFolder(Agent(name="a"))) as client:
        settings = client.server.settings
    assert (settings.approvals, settings.max_model_calls) == (True, None)
    assert settings.idempotency_uri.startswith("file://")
