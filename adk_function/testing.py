"""For your own tests: a scripted model, and a client that calls the function in-process."""

import asyncio
import copy
import json
import os
import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
from dotenv import dotenv_values
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.genai import types
from pydantic import Field

from adk_function.inspection.tree import list_nodes
from adk_function.models.principal import Principal
from adk_function.runtime.loader import AgentFolder
from adk_function.runtime.sessions import NullSessionService
from adk_function.server.app import Server
from adk_function.services.registry import open_services
from adk_function.settings import SETTINGS_FILE, Settings

Step = str | types.Part | list[types.Part] | LlmResponse | Exception
SERVICE_SETTING = re.compile(r"^auth_|_uri$|^queue_topic$|^conversation_keys$")
CONVERSATION_KEY = secrets.token_urlsafe(32)
"""Random for each process. All clients share it, so each accepts the others' tokens."""
ZERO_USAGE = types.GenerateContentResponseUsageMetadata(
    prompt_token_count=0, candidates_token_count=0
)


def tool_call(name: str, /, **args: Any) -> types.Part:
    """Build a step in which the model calls the tool `name` with `args`."""
    return types.Part.from_function_call(name=name, args=args)


class ScriptExhaustedError(AssertionError):
    """A `ScriptedModel` was called after its last step."""

    def __init__(self, call_number: int, request: LlmRequest) -> None:
        parts = [part for content in request.contents[-1:] for part in content.parts or ()]
        last_message = " ".join(part.model_dump_json(exclude_none=True) for part in parts)
        super().__init__(
            f"The model was called more often than its script allows. Add a step for call "
            f"{call_number}, whose last message is: {last_message[:1000]}"
        )


class ScriptedModel(BaseLlm):
    """Answers each call with its next step: text, parts, a whole response or an exception."""

    model: str = "gemini-scripted"
    """ADK gives built-in tools, such as `google_search`, only to a model with such a name."""
    steps: list[Any]
    requests: list[LlmRequest] = Field(default_factory=list)
    exhaustion_error: Any = None
    """The first `ScriptExhaustedError`. The server turns it into an error response."""

    def __init__(self, *steps: Step) -> None:
        super().__init__(**{"steps": list(steps)})  # type: ignore[arg-type]

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse]:
        """Yield the next step. With `stream`, first yield each word as a partial response."""
        self.requests.append(llm_request)
        if not self.steps:
            error = ScriptExhaustedError(len(self.requests), llm_request)
            self.exhaustion_error = self.exhaustion_error or error
            raise error
        step = self.steps.pop(0)
        if isinstance(step, Exception):
            raise step
        if not isinstance(step, LlmResponse):
            # Not a ModelContent, whose role ADK's summarizer could not set.
            content = types.Content(role="model", parts=types.ModelContent(step).parts)
            step = LlmResponse(
                content=content, usage_metadata=ZERO_USAGE, finish_reason=types.FinishReason.STOP
            )
        for part in (stream and step.content and step.content.parts) or ():
            for word in re.findall(r"\s*\S+\s*", part.text or ""):
                chunk = types.Part(text=word, thought=part.thought)
                yield LlmResponse(content=types.ModelContent(chunk), partial=True)
        yield step


class FunctionClient(httpx.AsyncClient):
    """An HTTP client that also keeps a conversation token and the pending approvals."""

    conversation = "new"

    def __init__(self, server: Server) -> None:
        super().__init__(transport=httpx.ASGITransport(server), base_url="http://function")
        self.server = server
        self.pending_approvals: list[dict[str, Any]] = []

    async def wait_for_jobs(self) -> None:
        """Wait until the background jobs have run, with their `on_reply`."""
        await asyncio.gather(*self.server.queue.local_jobs)

    async def say(self, message: Any, **fields: Any) -> dict[str, Any]:
        """Send the conversation's next message, and return the reply or the problem."""
        return await self.send_turn(new_message=message, **fields)

    async def decide(
        self, approved: bool | Mapping[str, bool], *, payload: Any = None, **fields: Any
    ) -> dict[str, Any]:
        """Decide the pending approvals, and return the reply or the problem.

        `approved` is one decision for all of them, or a decision for each approval id. Each tool
        reads `payload` from its confirmation.
        """
        if isinstance(approved, bool):
            assert self.pending_approvals, "The last reply has no pending approvals."
            approved = {approval["id"]: approved for approval in self.pending_approvals}
        payload_field = {} if payload is None else {"payload": payload}
        decisions = [
            {"id": approval_id, "approved": is_approved, **payload_field}
            for approval_id, is_approved in approved.items()
        ]
        return await self.send_turn(approvals=decisions, **fields)

    async def send_turn(self, **fields: Any) -> dict[str, Any]:
        """Post `fields` with the conversation token, and keep the outcome's new token."""
        response = await self.post("/", json={"conversation": self.conversation, **fields})
        last_line = response.content.strip().splitlines()[-1]  # A stream ends with the outcome.
        outcome: dict[str, Any] = json.loads(last_line.removeprefix(b"data: "))
        if "conversation" in outcome:
            self.conversation = outcome["conversation"]
            self.pending_approvals = outcome.get("pending_approvals", [])
        return outcome


def read_committed_settings() -> dict[str, Any]:
    """Return the settings that `settings.env` names, without those that lead to a real service.

    The pytest plugin has loaded the file, and the `.env` files that override it, into `os.environ`.
    """
    variables = dotenv_values(SETTINGS_FILE, encoding="utf-8-sig")
    fields = {
        name.lower().removeprefix("agent_"): os.getenv(name, "").strip()
        for name in variables
        if name.upper().startswith("AGENT_")
    }
    return {
        name: value
        for name, value in fields.items()
        if value and name in Settings.model_fields and not SERVICE_SETTING.search(name)
    }


@asynccontextmanager
async def function_client(
    agent: AgentFolder,
    *,
    model: ScriptedModel | None = None,
    principal: Principal | None = None,
    **settings: Any,
) -> AsyncIterator[FunctionClient]:
    """Serve `agent` in-process with `settings` (fields of `Settings`), and yield a client for it.

    `settings` take precedence over the project's `settings.env`. With approvals, the idempotency
    store is a temporary directory by default.

    All agents use `model` during the block, which must consume exactly its steps. With `principal`,
    every request comes from that end user: no token is needed, and the agent's
    `authenticate_request` is not called.
    """
    settings = read_committed_settings() | settings
    if principal:
        agent = copy.copy(agent)
        agent.authenticate_request = lambda request, claims: principal
        settings |= dict.fromkeys(("auth_issuer", "auth_audience", "auth_jwks_url"))
    options = Settings(**{"conversation_keys": [CONVERSATION_KEY], **settings})
    store_directory = TemporaryDirectory()
    if options.approvals and "idempotency_uri" not in settings:
        uri = Path(store_directory.name).as_uri()
        options = options.model_copy(update={"idempotency_uri": uri})
    services = open_services(options)
    runner = Runner(
        app=agent.app,
        session_service=NullSessionService(),
        memory_service=services.memory,
        artifact_service=services.artifacts,
    )
    try:
        with override_models(agent.app, model) if model else nullcontext():
            async with FunctionClient(Server(runner, agent, options)) as client:
                yield client
                await client.wait_for_jobs()
    finally:
        store_directory.cleanup()
        if model and model.exhaustion_error:  # It also explains an assertion that failed after it.
            raise model.exhaustion_error
    if model:
        assert not model.steps, f"The model's script has unused steps: {model.steps}"


@contextmanager
def override_models(app: App, model: ScriptedModel) -> Iterator[None]:
    """Set `model` on every agent of `app` and on ADK's summarizer, and restore them on exit."""
    assert app.root_agent
    agents = (node for node in list_nodes(app.root_agent) if isinstance(node, LlmAgent))
    overrides: list[tuple[Any, str, Any]] = [(agent, "model", model) for agent in agents]
    config = app.events_compaction_config
    if config and isinstance(config.summarizer, LlmEventSummarizer | None):
        overrides.append((config, "summarizer", LlmEventSummarizer(llm=model)))
    with ExitStack() as stack:
        for target, name, value in overrides:
            stack.callback(setattr, target, name, getattr(target, name))
            setattr(target, name, value)
        yield
