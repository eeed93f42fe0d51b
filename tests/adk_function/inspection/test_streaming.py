import pytest
from google.adk import Agent, Workflow
from google.adk.apps import App
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.planners import PlanReActPlanner
from google.adk.plugins import (
    BasePlugin,
    LoggingPlugin,
    ReflectAndRetryModelPlugin,
    ReflectAndRetryToolPlugin,
)
from google.adk.workflow import RetryConfig

from adk_function import observes_only
from tests.adk_function.support.replies import get_text_deltas

BODY = {"new_message": "hi", "streaming": True}


def ignore_callback(**_):
    return None


class UndecoratedPlugin(BasePlugin):
    async def after_model_callback(self, **_):
        return None


@observes_only
class DecoratedPlugin(UndecoratedPlugin):
    pass


class DecoratedMethodPlugin(BasePlugin):
    @observes_only
    async def on_event_callback(self, **_):
        return None


class DecoratedPluginSubclass(DecoratedPlugin):
    async def after_model_callback(self, **_):
        return None


class LoggingPluginSubclass(LoggingPlugin):
    async def on_event_callback(self, **_):
        return None


def build_app(*plugins):
    return App(name="app", root_agent=Agent(name="a"), plugins=list(plugins))


def build_two_output_workflow():
    def return_none(node_input):
        return None

    return Workflow(name="flow", edges=[("START", (Agent(name="a"), return_none))])


@pytest.mark.parametrize(
    "root",
    [
        build_app(LoggingPlugin(), ReflectAndRetryModelPlugin(), ReflectAndRetryToolPlugin()),
        build_app(
            DecoratedPlugin("a"), DecoratedMethodPlugin("b"), observes_only(UndecoratedPlugin("c"))
        ),
        Agent(
            name="a", after_agent_callback=ignore_callback, on_model_error_callback=ignore_callback
        ),
        Agent(name="a", after_model_callback=observes_only(lambda **_: None)),
    ],
)
async def test_streaming_is_enabled_when_nothing_can_modify_the_text(serve, caplog, root):
    assert get_text_deltas((await (await serve(root)).post("/", json=BODY)).text) == [
        "You ",
        "said: ",
        "hi",
    ]
    assert "observes_only" not in caplog.text


@pytest.mark.parametrize(
    ("root", "expected_name"),
    [
        (Agent(name="a", after_model_callback=ignore_callback), "ignore_callback"),
        (build_app(UndecoratedPlugin("a")), "UndecoratedPlugin"),
        (build_app(DecoratedPluginSubclass("a")), "DecoratedPluginSubclass"),
        (build_app(LoggingPluginSubclass()), "LoggingPluginSubclass"),
        (Agent(name="a", planner=PlanReActPlanner()), None),
        (Agent(name="a", code_executor=BuiltInCodeExecutor()), None),
        (
            Workflow(name="flow", edges=[("START", Agent(name="a", retry_config=RetryConfig()))]),
            None,
        ),
        (build_two_output_workflow(), None),
    ],
)
async def test_streaming_is_disabled_and_startup_names_the_undecorated_callback(
    serve, caplog, root, expected_name
):
    assert get_text_deltas((await (await serve(root)).post("/", json=BODY)).text) == [
        "You said: hi"
    ]
    lines = [line for line in caplog.messages if "observes_only" in line]
    assert [expected_name in line for line in lines] == [True] * bool(expected_name)


async def test_observes_only_callback_receives_every_chunk(serve):
    seen = []
    root = Agent(
        name="a", after_model_callback=observes_only(lambda _, reply: seen.append(reply.partial))
    )
    await (await serve(root)).post("/", json=BODY)
    assert seen == [True, True, True, False]
