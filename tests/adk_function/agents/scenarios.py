"""Scenarios for each agent type and failure: an agent, model responses and the expected outcome."""

from dataclasses import dataclass, field
from typing import Any

from fastapi.openapi.models import OAuth2, OAuthFlowAuthorizationCode, OAuthFlows
from google.adk.agents import (
    BaseAgent,
    Context,
    LlmAgent,
    LoopAgent,
    ParallelAgent,
    SequentialAgent,
)
from google.adk.apps import App
from google.adk.auth import AuthConfig, AuthCredential, AuthCredentialTypes, OAuth2Auth
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.events import Event, RequestInput
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin, ReflectAndRetryModelPlugin
from google.adk.tools import (
    AgentTool,
    FunctionTool,
    LongRunningFunctionTool,
    exit_loop,
    get_user_choice,
)
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import RetryConfig, Workflow
from google.genai import types
from pydantic import BaseModel, Field

from adk_function import safe_to_repeat
from tests.adk_function.support.gemini import (
    Disconnect,
    HttpResponse,
    ModelTurn,
    build_error_response,
    build_tool_call,
)


@dataclass
class Scenario:
    root: Any
    script: dict
    expect: dict
    """The expected fields of the reply or the problem."""
    deltas: list | None = None
    """The expected text deltas. None means one delta with the complete text."""
    detail: str = ""
    settings: dict = field(default_factory=dict)
    stack_traces: tuple = (0, 1)
    """The allowed numbers of stack traces in the log. Each exception logs one."""


class Verdict(BaseModel):
    score: int


class Address(BaseModel):
    zip_code: str = Field(alias="zipCode")


class LlmAgentSubclass(LlmAgent):
    async def _run_async_impl(self, ctx):
        async for event in super()._run_async_impl(ctx):
            yield event


def build_llm_agent(name="a", **options):
    return LlmAgent(name=name, instruction=f"{name} is your name.", **options)


def build_sequential_agent(*agents):
    return SequentialAgent(name="steps", sub_agents=list(agents))


def build_parallel_agent(*agents, name="fan"):
    return ParallelAgent(name=name, sub_agents=list(agents))


def build_workflow(*nodes):
    return Workflow(name="flow", edges=[("START", *nodes)])


@safe_to_repeat
def read_data() -> dict:
    return {"seen": 1}


def send_payment() -> dict:
    return {"paid": True}


def raise_error() -> dict:
    raise RuntimeError("tool-secret")


def get_final_total(tool_context: Context) -> dict:
    tool_context.actions.skip_summarization = True
    return {"total": 3}


def ask_confirmation(tool_context: Context) -> dict:
    tool_context.request_confirmation(hint="Sure?")
    return {"status": "asked"}


OAUTH = AuthConfig(
    credential_key="shop",
    auth_scheme=OAuth2(
        flows=OAuthFlows(
            authorizationCode=OAuthFlowAuthorizationCode(
                authorizationUrl="http://127.0.0.1:9/a", tokenUrl="http://127.0.0.1:9/t"
            )
        )
    ),
    raw_auth_credential=AuthCredential(
        auth_type=AuthCredentialTypes.OAUTH2,
        oauth2=OAuth2Auth(client_id="id", client_secret="client-secret"),
    ),
)


def request_sign_in(tool_context: Context) -> dict:
    tool_context.request_credential(OAUTH)
    return {"status": "pending"}


class AuthRequiredToolset(BaseToolset):
    async def get_tools(self, readonly_context=None):
        return []

    def get_auth_config(self):
        return OAUTH


class UnavailableToolset(BaseToolset):
    async def get_tools(self, readonly_context=None):
        message = "toolset-secret"  # On its own line, since a stack trace quotes the next.
        raise ConnectionError(message)


def require_tools(callback_context, llm_request):
    if not llm_request.tools_dict:
        raise RuntimeError("The toolset is down.")


def count_letters(node_input: str):
    return {"letters": len(node_input)}


def return_none(node_input):
    return None


def emit_message(node_input):
    yield Event(message="Done.")


@safe_to_repeat
def list_two_items(node_input):
    return ["one", "two"]


def request_input(node_input):
    yield RequestInput(message="Which one?")


class CustomAgent(BaseAgent):
    async def _run_async_impl(self, ctx):
        for agent in self.sub_agents:
            async for event in agent.run_async(ctx):
                yield event
        yield Event(author=self.name, content=types.ModelContent("custom answer"))


class ScoringAgent(BaseAgent):
    async def _run_async_impl(self, ctx):
        yield Event(author=self.name, content=types.ModelContent("scored"), output={"score": 4})


def mask_card_number(callback_context, llm_response):
    text = llm_response.content.parts[0].text
    return LlmResponse(content=types.ModelContent(text.replace("4111 1111", "****")))


class MaskingPlugin(BasePlugin):
    async def after_model_callback(self, *, callback_context, llm_response):
        return mask_card_number(callback_context, llm_response)


def append_footer(callback_context):
    return types.ModelContent("Not advice.")


def repair_response(callback_context, llm_response):
    if llm_response.finish_reason not in (None, "STOP") and not llm_response.partial:
        return LlmResponse(content=types.ModelContent("Repaired."))
    return None


class RepairingPlugin(BasePlugin):
    async def on_event_callback(self, *, invocation_context, event):
        if event.error_code:
            fields = {"error_code": None, "error_message": None, "finish_reason": None}
            return Event(content=types.ModelContent("Repaired."), **fields)
        return None


def route_draft(node_input: str):
    return Event(route="again" if "draft" in node_input else "done")


def build_revision_workflow():
    writer = build_llm_agent()
    return Workflow(
        name="flow", edges=[("START", writer, route_draft), (route_draft, {"again": writer})]
    )


def build_app(root, *plugins):
    return App(name="app", root_agent=root, plugins=list(plugins))


def return_fallback(callback_context, llm_request, error):
    return LlmResponse(content=types.ModelContent("Try later."))


def return_refusal(callback_context, **_):
    return LlmResponse(content=types.ModelContent("Try later."))


def raise_in_callback(callback_context):
    raise KeyError("callback-secret")


def build_expected_reply(value, **more):
    return {"text": value, "output": None, **more}


def build_expected_problem(status, code, **more):
    return {"status": status, "code": code, **more}


def build_expected_usage(number):
    usage = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
    usage |= {"cached_tokens": 0, "thinking_tokens": 0}
    return {"model_calls": number, **{name: tokens * number for name, tokens in usage.items()}}


def build_confirmation_tool():
    return FunctionTool(send_payment, require_confirmation=True)


IMMEDIATE_RETRY = RetryConfig(max_attempts=2, initial_delay=0, jitter=0)
BLOCKED = build_expected_problem(422, "content_blocked", retryable=False)
PAUSED = build_expected_problem(422, "agent_paused", retryable=False)
MODEL_FAILED = build_expected_problem(502, "model_failed")
SCORE = {"text": '{"score": 4}', "output": {"score": 4}}
TWO_CHUNKS = ["the ", "answer"]
TRUNCATED = {**MODEL_FAILED, "text": "the answer", "retryable": False}
MALFORMED = ModelTurn(finish="MALFORMED_FUNCTION_CALL")
RATE_LIMITED = HttpResponse(429, {"error": {"details": [{"retryDelay": "421.2s"}]}})
THOUGHT = {"text": "hmm", "thought": True}
FOOTER = "\n\nNot advice."
IMAGE = {"inlineData": {"mimeType": "image/png", "data": "-_8="}}

ANSWERS = {
    "llm": Scenario(
        build_llm_agent(),
        {"a": ["the answer"]},
        build_expected_reply("the answer", usage=build_expected_usage(1)),
        TWO_CHUNKS,
    ),
    "thoughts": Scenario(
        build_llm_agent(),
        {"a": [ModelTurn([{"text": "hmm", "thought": True}, *TWO_CHUNKS])]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "image": Scenario(
        build_llm_agent(),
        {"a": [IMAGE]},
        {
            "content": {
                "role": "model",
                "parts": [{"inline_data": {"mime_type": "image/png", "data": "+/8="}}],
            }
        },
        [],
    ),
    "tool": Scenario(
        build_llm_agent(tools=[read_data]),
        {"a": [build_tool_call("read_data"), "the answer"]},
        build_expected_reply(
            "the answer", tools_started=["read_data"], usage=build_expected_usage(2)
        ),
        TWO_CHUNKS,
    ),
    "unavailable toolset": Scenario(
        build_llm_agent(tools=[UnavailableToolset(), read_data]),
        {"a": [build_tool_call("read_data"), "the answer"]},
        build_expected_reply("the answer", tools_started=["read_data"]),
        TWO_CHUNKS,
        stack_traces=(2,),
    ),
    "text before a tool": Scenario(
        build_llm_agent(tools=[read_data]),
        {"a": [ModelTurn(["Wait.", build_tool_call("read_data")]), "the answer"]},
        build_expected_reply("the answer"),
        ["Wait.", *TWO_CHUNKS],
    ),
    "unknown tool": Scenario(
        build_llm_agent(tools=[read_data]),
        {"a": [build_tool_call("nope"), "sorry"]},
        build_expected_reply("sorry", tools_started=[]),
    ),
    "tool result": Scenario(
        build_llm_agent(tools=[get_final_total]),
        {"a": [build_tool_call("get_final_total")]},
        {"text": '{"total": 3}', "output": {"total": 3}},
    ),
    "tool result beside another": Scenario(
        build_llm_agent(tools=[read_data, get_final_total]),
        {"a": [ModelTurn([build_tool_call("read_data"), build_tool_call("get_final_total")])]},
        {"output": {"total": 3}},
    ),
    "workflow message": Scenario(
        build_workflow(build_llm_agent(), emit_message),
        {"a": ["a draft"]},
        build_expected_reply("Done."),
    ),
    "workflow without output": Scenario(
        build_workflow(build_llm_agent(), return_none),
        {"a": ["a story"]},
        build_expected_reply("a story"),
    ),
    "workflow without messages": Scenario(
        build_workflow(return_none), {}, build_expected_reply(""), []
    ),
    "workflow schema with aliases": Scenario(
        build_workflow(build_llm_agent(output_schema=Address)),
        {"a": ['{"zipCode":"1"}']},
        {"output": {"zipCode": "1"}},
    ),
    "fallback after a broken stream": Scenario(
        build_llm_agent(on_model_error_callback=return_fallback),
        {"a": [ModelTurn(TWO_CHUNKS, drop_after=1)] * 4},
        build_expected_reply("Try later."),
        ["the ", "Try later."],
    ),
    "transfer": Scenario(
        build_llm_agent(sub_agents=[build_llm_agent("b")]),
        {"a": [build_tool_call("transfer_to_agent", agent_name="b")], "b": ["the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "agent tool": Scenario(
        build_llm_agent(tools=[AgentTool(build_llm_agent("b", tools=[read_data]))]),
        {
            "a": [build_tool_call("b", request="go"), "the answer"],
            "b": [build_tool_call("read_data"), "a draft"],
        },
        build_expected_reply(
            "the answer", tools_started=["b", "read_data"], usage=build_expected_usage(4)
        ),
        TWO_CHUNKS,
    ),
    "single-turn sub-agent": Scenario(
        build_llm_agent(sub_agents=[build_llm_agent("b", mode="single_turn")]),
        {"a": [build_tool_call("b", request="go"), "the answer"], "b": ["a draft"]},
        build_expected_reply("the answer", usage=build_expected_usage(3)),
        TWO_CHUNKS,
    ),
    "sequential": Scenario(
        build_sequential_agent(build_llm_agent(), build_llm_agent("b")),
        {"a": ["a draft"], "b": ["the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "parallel": Scenario(
        build_parallel_agent(
            build_llm_agent(), build_sequential_agent(build_llm_agent("b"), build_llm_agent("c"))
        ),
        {"a": [ModelTurn(["slow one"], delay=0.1)], "b": ["a draft"], "c": ["quick one"]},
        build_expected_reply("slow one\n\nquick one"),
    ),
    "parallel, then a summary": Scenario(
        build_sequential_agent(
            build_parallel_agent(build_llm_agent(), build_llm_agent("b")), build_llm_agent("c")
        ),
        {"a": ["one"], "b": ["two"], "c": ["the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "parallel twice": Scenario(
        build_sequential_agent(
            build_parallel_agent(build_llm_agent(), build_llm_agent("b")),
            build_parallel_agent(
                build_llm_agent("c"), build_llm_agent("d", output_schema=Verdict), name="again"
            ),
        ),
        {"a": ["one"], "b": ["two"], "c": ["three"], "d": [SCORE["text"]]},
        {"text": 'three\n\n{"score": 4}', "output": {"d": {"score": 4}}},
    ),
    "loop": Scenario(
        LoopAgent(
            name="loop", sub_agents=[build_llm_agent(), build_llm_agent("b", tools=[exit_loop])]
        ),
        {
            "a": ["a draft", "the answer"],
            "b": ["again", ModelTurn(["Good.", build_tool_call("exit_loop")])],
        },
        build_expected_reply("the answer"),
    ),
    "workflow": Scenario(
        build_workflow(build_llm_agent(), build_llm_agent("b")),
        {"a": ["a draft"], "b": ["the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "workflow output": Scenario(
        build_workflow(build_llm_agent(), count_letters),
        {"a": ["four"]},
        {"text": '{"letters": 4}', "output": {"letters": 4}},
    ),
    "workflow schema": Scenario(
        build_workflow(build_llm_agent(output_schema=Verdict)),
        {"a": [ModelTurn([SCORE["text"]])]},
        SCORE,
    ),
    "workflow retry": Scenario(
        build_workflow(build_llm_agent(output_schema=Verdict, retry_config=IMMEDIATE_RETRY)),
        {"a": ["no", SCORE["text"]]},
        SCORE,
    ),
    "custom": Scenario(
        CustomAgent(name="custom", sub_agents=[build_llm_agent()]),
        {"a": ["a draft"]},
        build_expected_reply("custom answer"),
    ),
    "custom step with an output": Scenario(
        build_sequential_agent(build_llm_agent(), ScoringAgent(name="scoring")),
        {"a": ["a draft"]},
        build_expected_reply("scored"),
    ),
    "schema": Scenario(
        build_llm_agent(output_schema=Verdict), {"a": [ModelTurn([SCORE["text"]])]}, SCORE
    ),
    "schema with tools": Scenario(
        build_llm_agent(output_schema=Verdict, tools=[read_data]),
        {"a": [build_tool_call("read_data"), build_tool_call("set_model_response", score=4)]},
        {"output": {"score": 4}},
    ),
    "app with a masking plugin": Scenario(
        App(name="app", root_agent=build_llm_agent(), plugins=[MaskingPlugin("masking")]),
        {"a": ["card 4111 1111"]},
        build_expected_reply("card ****", usage=build_expected_usage(1)),
    ),
    "masking callback": Scenario(
        build_llm_agent(after_model_callback=mask_card_number),
        {"a": ["card 4111 1111"]},
        build_expected_reply("card ****"),
    ),
    "model error callback": Scenario(
        build_llm_agent(on_model_error_callback=return_fallback),
        {"a": [HttpResponse(400)]},
        build_expected_reply("Try later."),
    ),
    "retried model call": Scenario(
        build_llm_agent(model="gemini-3.5-flash", tools=[send_payment]),
        {"a": [build_tool_call("send_payment"), HttpResponse(429), Disconnect(), "the answer"]},
        build_expected_reply("the answer", tools_started=["send_payment"]),
        TWO_CHUNKS,
    ),
    "dropped after the headers": Scenario(
        build_llm_agent(),
        {"a": [ModelTurn(TWO_CHUNKS, drop_after=0), HttpResponse(503), "the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "dropped after a thought": Scenario(
        build_llm_agent(),
        {"a": [ModelTurn([THOUGHT, "a"], drop_after=1, usage={}), "the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "dropped in a draft": Scenario(
        build_sequential_agent(build_llm_agent(), build_llm_agent("b")),
        {"a": [ModelTurn(TWO_CHUNKS, drop_after=1, usage={}), "a draft"], "b": ["the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "cancelled by the provider": Scenario(
        build_llm_agent(),
        {"a": [HttpResponse(499), "the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "invalid responses after a tool": Scenario(
        build_llm_agent(tools=[send_payment]),
        {
            "a": [
                build_tool_call("send_payment"),
                MALFORMED,
                ModelTurn(finish="UNEXPECTED_TOOL_CALL"),
                ModelTurn([" "]),
                "the answer",
            ]
        },
        build_expected_reply(
            "the answer",
            tools_started=["send_payment"],
            usage={**build_expected_usage(5), "model_calls": 2},
        ),
        TWO_CHUNKS,
    ),
    "thinking tokens": Scenario(
        build_llm_agent(),
        {
            "a": [
                ModelTurn(
                    ["a"],
                    usage={
                        "promptTokenCount": 1,
                        "candidatesTokenCount": 2,
                        "thoughtsTokenCount": 4,
                    },
                )
            ]
        },
        {
            "usage": build_expected_usage(1)
            | {"input_tokens": 1, "output_tokens": 6, "total_tokens": 7, "thinking_tokens": 4}
        },
    ),
    "repaired by a callback": Scenario(
        build_llm_agent(after_model_callback=repair_response),
        {"a": [MALFORMED] * 4},
        build_expected_reply("Repaired."),
    ),
    "block repaired by a callback": Scenario(
        build_llm_agent(after_model_callback=repair_response),
        {"a": [ModelTurn(TWO_CHUNKS, "SAFETY")]},
        build_expected_reply("Repaired."),
    ),
    "block repaired by a plugin": Scenario(
        build_app(build_llm_agent(), RepairingPlugin("repairing")),
        {"a": [ModelTurn(finish="SAFETY")]},
        build_expected_reply("Repaired."),
    ),
    "repaired by reflection": Scenario(
        build_app(build_llm_agent(), ReflectAndRetryModelPlugin()),
        {"a": [*[MALFORMED] * 4, "the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "text with a tool call, then an empty response": Scenario(
        build_llm_agent(tools=[send_payment]),
        {"a": [ModelTurn(["Saved it", build_tool_call("send_payment")]), ModelTurn()]},
        build_expected_reply("Saved it"),
    ),
    "empty response after a tool": Scenario(
        build_llm_agent(tools=[send_payment]),
        {"a": [build_tool_call("send_payment"), *[ModelTurn()] * 4]},
        build_expected_reply("", tools_started=["send_payment"]),
        [],
    ),
    "empty first step": Scenario(
        build_sequential_agent(build_llm_agent(tools=[send_payment]), build_llm_agent("b")),
        {"a": [build_tool_call("send_payment"), ModelTurn()], "b": ["the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "empty first node": Scenario(
        build_workflow(build_llm_agent(tools=[send_payment]), build_llm_agent("b")),
        {"a": [build_tool_call("send_payment"), ModelTurn()], "b": ["the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "empty last node": Scenario(
        build_workflow(build_llm_agent(), build_llm_agent("b", tools=[send_payment])),
        {"a": ["the answer"], "b": [build_tool_call("send_payment"), *[ModelTurn()] * 4]},
        build_expected_reply("the answer"),
    ),
    "empty agent tool response": Scenario(
        build_llm_agent(tools=[AgentTool(build_llm_agent("b", tools=[send_payment]))]),
        {
            "a": [build_tool_call("b", request="go"), "the answer"],
            "b": [build_tool_call("send_payment"), ModelTurn()],
        },
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "empty critic response": Scenario(
        LoopAgent(
            name="loop",
            max_iterations=2,
            sub_agents=[build_llm_agent(), build_llm_agent("b", tools=[read_data])],
        ),
        {"a": ["a draft", "the answer"], "b": [build_tool_call("read_data"), ModelTurn()] * 2},
        build_expected_reply("the answer"),
    ),
    "footer": Scenario(
        build_llm_agent(after_agent_callback=append_footer),
        {"a": ["the answer"]},
        build_expected_reply("the answer" + FOOTER),
        [*TWO_CHUNKS, FOOTER],
    ),
    "footer of a draft": Scenario(
        build_sequential_agent(
            build_llm_agent(after_agent_callback=append_footer), build_llm_agent("b")
        ),
        {"a": ["a draft"], "b": ["the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "footer of branches": Scenario(
        ParallelAgent(
            name="fan",
            sub_agents=[build_llm_agent(), build_llm_agent("b")],
            after_agent_callback=append_footer,
        ),
        {"a": ["one"], "b": ["two"]},
        build_expected_reply("one\n\ntwo" + FOOTER),
    ),
    "footer after a schema": Scenario(
        build_llm_agent(output_schema=Verdict, after_agent_callback=append_footer),
        {"a": [ModelTurn([SCORE["text"]])]},
        {**SCORE, "text": SCORE["text"] + FOOTER},
        [SCORE["text"], FOOTER],
    ),
    "prose beside a final tool": Scenario(
        build_llm_agent(tools=[get_final_total]),
        {"a": [ModelTurn(["Here.", build_tool_call("get_final_total")])]},
        {"text": "Here.", "output": {"total": 3}},
    ),
    "workflow that ends on a router": Scenario(
        build_revision_workflow(),
        {"a": ["a draft", "the answer"]},
        build_expected_reply("the answer"),
    ),
    "shared name": Scenario(
        build_sequential_agent(
            build_llm_agent(tools=[AgentTool(build_llm_agent("b", output_schema=Verdict))]),
            build_llm_agent("b"),
        ),
        {"a": [build_tool_call("b", request="go"), "a draft"], "b": [SCORE["text"], "the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "prose from a callback, with a schema": Scenario(
        build_llm_agent(output_schema=Verdict, before_model_callback=return_refusal),
        {},
        build_expected_reply("Try later."),
    ),
    "prose from a callback, then a step": Scenario(
        build_sequential_agent(
            build_llm_agent(output_schema=Verdict, after_model_callback=return_refusal),
            build_llm_agent("b"),
        ),
        {"a": [ModelTurn([SCORE["text"]])], "b": ["the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "thirty-one model calls": Scenario(
        build_llm_agent(tools=[read_data]),
        {"a": [*[build_tool_call("read_data")] * 30, "Done."]},
        build_expected_reply("Done.", usage=build_expected_usage(31)),
    ),
    "error inside a stream": Scenario(
        build_llm_agent(),
        {"a": [HttpResponse(200, {"error": {"code": 503}}), "the answer"]},
        build_expected_reply("the answer"),
        TWO_CHUNKS,
    ),
    "task finished in one turn": Scenario(
        build_llm_agent(mode="task", output_schema=Verdict),
        {"a": [build_tool_call("finish_task", score=4)]},
        SCORE,
    ),
}

FAILURES = {
    "blocked prompt": Scenario(
        build_llm_agent(),
        {"a": [HttpResponse(200, {"promptFeedback": {"blockReason": "OTHER"}})]},
        BLOCKED,
    ),
    "blocked answer": Scenario(build_llm_agent(), {"a": [ModelTurn(finish="SAFETY")]}, BLOCKED),
    "blocked midway": Scenario(
        build_llm_agent(), {"a": [ModelTurn(TWO_CHUNKS, "RECITATION")]}, BLOCKED, TWO_CHUNKS
    ),
    "blocked step": Scenario(
        build_sequential_agent(build_llm_agent(), build_llm_agent("b")),
        {"a": [ModelTurn(finish="SAFETY")]},
        BLOCKED,
    ),
    "blocked node": Scenario(
        build_workflow(build_llm_agent(), build_llm_agent("b")),
        {"a": [ModelTurn(finish="SAFETY")]},
        BLOCKED,
    ),
    "blocked branch": Scenario(
        build_parallel_agent(build_llm_agent(), build_llm_agent("b")),
        {"a": [ModelTurn(["late"], delay=30)], "b": [ModelTurn(finish="SPII")]},
        BLOCKED,
    ),
    "blocked agent tool": Scenario(
        build_llm_agent(tools=[AgentTool(build_llm_agent("b"))]),
        {"a": [build_tool_call("b", request="go")], "b": [ModelTurn(finish="SAFETY")]},
        BLOCKED,
    ),
    "truncated": Scenario(
        build_llm_agent(), {"a": [ModelTurn(TWO_CHUNKS, "MAX_TOKENS")]}, TRUNCATED, TWO_CHUNKS
    ),
    "truncated, with a schema": Scenario(
        build_llm_agent(output_schema=Verdict, output_key="v"),
        {"a": [ModelTurn(TWO_CHUNKS, "MAX_TOKENS")]},
        TRUNCATED,
        TWO_CHUNKS,
    ),
    "truncated in a draft": Scenario(
        build_sequential_agent(build_llm_agent(), build_llm_agent("b")),
        {"a": [ModelTurn(TWO_CHUNKS, "MAX_TOKENS")]},
        {**TRUNCATED, "text": None},
    ),
    "blocked, with a schema": Scenario(
        build_workflow(build_llm_agent(output_schema=Verdict)),
        {"a": [ModelTurn(TWO_CHUNKS, "SAFETY")]},
        {**BLOCKED, "text": None},
        TWO_CHUNKS,
    ),
    "wrong language": Scenario(
        build_llm_agent(),
        {"a": [ModelTurn(finish="LANGUAGE")]},
        {**MODEL_FAILED, "retryable": False},
    ),
    "malformed call": Scenario(
        build_llm_agent(), {"a": [MALFORMED] * 4}, {**MODEL_FAILED, "retryable": True}
    ),
    "empty": Scenario(
        build_llm_agent(), {"a": [ModelTurn()] * 4}, {**MODEL_FAILED, "retryable": True}
    ),
    "only thoughts": Scenario(build_llm_agent(), {"a": [THOUGHT] * 4}, MODEL_FAILED),
    "empty last step": Scenario(
        build_sequential_agent(build_llm_agent(), build_llm_agent("b")),
        {"a": ["a draft"], "b": [ModelTurn()] * 4},
        MODEL_FAILED,
    ),
    "empty after a transfer": Scenario(
        build_llm_agent(sub_agents=[build_llm_agent("b")]),
        {"a": [build_tool_call("transfer_to_agent", agent_name="b")], "b": [ModelTurn()] * 4},
        MODEL_FAILED,
    ),
    "context overflow": Scenario(
        build_llm_agent(),
        {
            "a": [
                build_error_response(
                    "The input token count (9) exceeds the maximum number of tokens allowed."
                )
            ]
        },
        build_expected_problem(413, "request_too_large", retryable=False),
        detail="Send less",
    ),
    "unsupported file": Scenario(
        build_llm_agent(),
        {"a": [build_error_response("Unsupported MIME type: image/provider-secret")]},
        build_expected_problem(422, "invalid_request"),
        detail="mime_type",
    ),
    "unfinished task": Scenario(
        build_workflow(build_llm_agent(mode="task"), build_llm_agent("b")),
        {"a": ["Which day?"]},
        PAUSED,
        detail="a has mode='task'",
    ),
    "two terminal nodes": Scenario(
        safe_to_repeat(Workflow(name="flow", edges=[("START", (count_letters, list_two_items))])),
        {},
        build_expected_problem(500, "agent_failed", retryable=False),
        detail="JoinNode",
    ),
    "failure after a code executor": Scenario(
        build_llm_agent(code_executor=UnsafeLocalCodeExecutor()),
        {"a": [HttpResponse(503)] * 4},
        {**MODEL_FAILED, "retryable": False},
    ),
    "schema violation": Scenario(
        build_llm_agent(output_schema=Verdict), {"a": ["no"]}, MODEL_FAILED, ["no"]
    ),
    "schema violation with output_key": Scenario(
        build_llm_agent(output_schema=Verdict, output_key="v"), {"a": ["no"]}, MODEL_FAILED, ["no"]
    ),
    "schema violation in a step": Scenario(
        build_sequential_agent(build_llm_agent(output_schema=Verdict), build_llm_agent("b")),
        {"a": ["no"]},
        MODEL_FAILED,
    ),
    "schema violation in a node": Scenario(
        build_workflow(build_llm_agent(output_schema=Verdict), build_llm_agent("b")),
        {"a": ["no"]},
        MODEL_FAILED,
    ),
    "rejected by the provider": Scenario(
        build_llm_agent(), {"a": [HttpResponse(400)]}, {**MODEL_FAILED, "retryable": False}
    ),
    "rate limited": Scenario(
        build_llm_agent(tools=[read_data]),
        {"a": [build_tool_call("read_data"), *[RATE_LIMITED] * 4]},
        build_expected_problem(429, "model_rate_limited", retryable=True, retry_after=422),
    ),
    "rate limited after a side effect": Scenario(
        build_llm_agent(tools=[send_payment]),
        {"a": [build_tool_call("send_payment"), *[RATE_LIMITED] * 4]},
        build_expected_problem(
            429,
            "model_rate_limited",
            retryable=False,
            retry_after=None,
            tools_started=["send_payment"],
        ),
    ),
    "failure after a function node": Scenario(
        build_workflow(count_letters, build_llm_agent()),
        {"a": [HttpResponse(503)] * 4},
        {**MODEL_FAILED, "retryable": False},
    ),
    "failure in a safe workflow": Scenario(
        safe_to_repeat(build_workflow(count_letters, build_llm_agent())),
        {"a": [HttpResponse(503)] * 4},
        {**MODEL_FAILED, "retryable": True},
    ),
    "failure after a tool node": Scenario(
        build_workflow(build_llm_agent("b"), FunctionTool(send_payment), build_llm_agent()),
        {"b": ["{}"], "a": [HttpResponse(503)] * 4},
        {**MODEL_FAILED, "retryable": False, "tools_started": ["send_payment"]},
    ),
    "failure after a safe function node": Scenario(
        build_workflow(list_two_items, build_llm_agent()),
        {"a": [ModelTurn()] * 4},
        {**MODEL_FAILED, "retryable": True},
    ),
    "failure in a subclass": Scenario(
        LlmAgentSubclass(name="a"), {"a": [ModelTurn()] * 4}, {**MODEL_FAILED, "retryable": False}
    ),
    "empty branch": Scenario(
        build_parallel_agent(build_llm_agent(), build_llm_agent("b")),
        {"a": [ModelTurn()] * 4, "b": ["two"]},
        MODEL_FAILED,
    ),
    "dropped midway": Scenario(
        build_llm_agent(),
        {"a": [ModelTurn(TWO_CHUNKS, drop_after=1)] * 4},
        {**MODEL_FAILED, "retryable": True},
        TWO_CHUNKS[:1],
    ),
    "hung model": Scenario(
        build_llm_agent(),
        {"a": [ModelTurn(TWO_CHUNKS, delay=30)]},
        build_expected_problem(504, "deadline_exceeded", retryable=True),
        settings={"deadline_seconds": 0.5},
    ),
    "tool raises": Scenario(
        build_llm_agent(tools=[raise_error]),
        {"a": [build_tool_call("raise_error")]},
        build_expected_problem(500, "agent_failed", tools_started=["raise_error"], retryable=False),
    ),
    "callback raises": Scenario(
        build_llm_agent(before_agent_callback=raise_in_callback),
        {},
        build_expected_problem(500, "agent_failed"),
    ),
    "required toolset unavailable": Scenario(
        build_llm_agent(tools=[UnavailableToolset()], before_model_callback=require_tools),
        {},
        build_expected_problem(500, "agent_failed", retryable=True),
        stack_traces=(2,),
    ),
    "missing key": Scenario(
        LlmAgent(name="a", instruction="Greet {user:name}."),
        {},
        build_expected_problem(422, "invalid_request"),
        detail="user:name",
    ),
    "model call limit": Scenario(
        build_llm_agent(tools=[AgentTool(build_llm_agent("b", tools=[read_data]))]),
        {"a": [build_tool_call("b", request="go")], "b": [build_tool_call("read_data")] * 2},
        build_expected_problem(
            500, "model_call_limit", tools_started=["b", "read_data", "read_data"], retryable=False
        ),
        settings={"max_model_calls": 3},
    ),
    "confirmation": Scenario(
        build_llm_agent(tools=[read_data, build_confirmation_tool()]),
        {"a": [ModelTurn([build_tool_call("read_data"), build_tool_call("send_payment")])]},
        {**PAUSED, "tools_started": []},
        detail="send_payment",
    ),
    "confirmation from inside": Scenario(
        build_sequential_agent(build_llm_agent(tools=[ask_confirmation]), build_llm_agent("b")),
        {"a": [build_tool_call("ask_confirmation")]},
        PAUSED,
        detail="ask_confirmation",
    ),
    "confirmation in an agent tool": Scenario(
        build_llm_agent(
            tools=[
                AgentTool(
                    build_llm_agent(
                        "b",
                        tools=[AgentTool(build_llm_agent("c", tools=[build_confirmation_tool()]))],
                    )
                )
            ]
        ),
        {
            "a": [build_tool_call("b", request="go")],
            "b": [build_tool_call("c", request="go")],
            "c": [build_tool_call("send_payment")],
        },
        {**PAUSED, "tools_started": ["b", "c"]},
        detail="send_payment",
    ),
    "confirmation in a retried node": Scenario(
        build_workflow(
            build_llm_agent(tools=[build_confirmation_tool()], retry_config=IMMEDIATE_RETRY)
        ),
        {"a": [build_tool_call("send_payment")]},
        PAUSED,
        detail="send_payment",
    ),
    "credentials": Scenario(
        build_llm_agent(tools=[request_sign_in]),
        {"a": [build_tool_call("request_sign_in")]},
        PAUSED,
        detail="request_sign_in",
    ),
    "toolset credentials": Scenario(
        build_llm_agent(tools=[AuthRequiredToolset()]), {}, PAUSED, detail="credential"
    ),
    "long-running tool": Scenario(
        build_llm_agent(tools=[read_data, LongRunningFunctionTool(send_payment)]),
        {"a": [ModelTurn([build_tool_call("read_data"), build_tool_call("send_payment")])]},
        {**PAUSED, "tools_started": []},
        detail="send_payment",
    ),
    "user choice": Scenario(
        build_llm_agent(tools=[get_user_choice]),
        {"a": [build_tool_call("get_user_choice", options=["x"])]},
        PAUSED,
        detail="get_user_choice",
    ),
    "requested input": Scenario(
        build_workflow(request_input, build_llm_agent()), {}, PAUSED, detail="request_input"
    ),
}

SCENARIOS = ANSWERS | FAILURES
