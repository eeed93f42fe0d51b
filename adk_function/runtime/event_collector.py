"""Reading ADK's events into the answer, the intermediate messages and the text stream."""

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.events import Event
from google.genai import types

from adk_function.handler import Emit
from adk_function.inspection.tree import is_custom_agent, is_task
from adk_function.models.events import ReasoningDelta
from adk_function.models.llm_response import NO_CONTENT, is_empty_response
from adk_function.models.messages import Part, Turn, get_text
from adk_function.runtime.answer import Answer, AnswerCollector, Author
from adk_function.runtime.model_tracker import ModelCallTracker
from adk_function.runtime.profile import AgentProfile
from adk_function.runtime.sources import SourceCollector
from adk_function.runtime.steps import AgentStep
from adk_function.runtime.text_stream import TextEmitter
from adk_function.runtime.tool_tracker import ToolCallTracker
from adk_function.runtime.transcript import Transcript, classify_message


class EventCollector:
    """Collects everything that the reply needs from the events of one invocation."""

    def __init__(
        self,
        profile: AgentProfile,
        models: ModelCallTracker,
        tools: ToolCallTracker,
        emit: Emit,
        *,
        is_streaming: bool,
    ) -> None:
        self.profile, self.model_tracker, self.tool_tracker = profile, models, tools
        self.is_streaming = is_streaming and bool(profile.policy.streaming_agents)
        self.answers = AnswerCollector(profile.policy.root)
        self.transcript = Transcript(profile.policy)
        self.sources = SourceCollector()
        self.text = TextEmitter(emit, self.transcript)
        self.emit = emit
        self.direct_reasoning_authors: set[str] = set()
        """The agents whose reasoning arrives through `ModelCall.on_reasoning`, not in events."""
        self.open_tasks: set[str] = set()
        """The names of the `mode="task"` agents that have started and not finished."""
        self.partial_events: dict[Author, list[Event]] = {}
        """The partial events of nodes and custom agents that no complete message has followed."""

    def start_step(self, agent: BaseAgent, session_id: str) -> None:
        """Record that `agent` starts in the session `session_id`."""
        is_nested = session_id != self.tool_tracker.session_id
        step = AgentStep(agent, Author.from_agent(agent), is_nested)
        self.model_tracker.steps[session_id, agent.name] = step
        if (isinstance(agent, LlmAgent) or is_custom_agent(agent)) and not is_nested:
            self.transcript.enter_author(step.author)
        if is_task(agent) and not is_nested:
            self.open_tasks.add(agent.name)

    def get_answer_before_pause(self) -> Answer:
        """Return the last text of an agent that gives the final response, which may be none."""
        final_agents = self.profile.policy.final_agents
        texts = [e.text for e in self.transcript.entries if e.author.name in final_agents]
        return Answer(Turn(role="model", parts=[Part(text=text) for text in texts[-1:]]))

    def can_stream(self, author: str) -> bool:
        """Whether the text of `author` goes to the caller as it is generated."""
        return self.is_streaming and author in self.profile.policy.streaming_agents

    async def add_event(self, event: Event, session_id: str) -> None:
        """Add an event of the session `session_id`. Raises the `ProblemError` that it reports."""
        step = self.model_tracker.steps.get((session_id, event.author))
        author = step.author if step else Author(event.node_info.name or event.author)
        if self.partial_events and session_id == self.tool_tracker.session_id:
            await self.resolve_partial_events(event, author)
        if not event.partial:
            return await self.add_complete_event(event, author, step, session_id)
        text = get_text(event.content)
        if text and not (step and isinstance(step.agent, LlmAgent)):
            self.transcript.enter_author(author)
            self.partial_events.setdefault(author, []).append(event)
        if not self.can_stream(author.name):
            return
        if self.profile.shows_reasoning and author.name not in self.direct_reasoning_authors:
            parts = (event.content and event.content.parts) or ()
            await self.emit_reasoning("".join(part.text or "" for part in parts if part.thought))
        await self.text.emit_text(author.name, text)

    async def emit_reasoning(self, text: str) -> None:
        """Emit the next text of the model's reasoning."""
        if text:
            await self.emit(ReasoningDelta(text))

    async def resolve_partial_events(self, event: Event, author: Author) -> None:
        """Drop the partial text that `event` replaces, and complete that which it follows."""
        for other in list(self.partial_events):
            if other != author:
                if other.name not in self.profile.parallel_nodes:
                    await self.complete_partial_message(other)
            elif not event.partial and (event.content or event.error_code):
                del self.partial_events[author]
            elif event.output is not None:
                await self.complete_partial_message(author)

    async def complete_partial_message(self, author: Author) -> None:
        """Join the partial events of `author`, which gave no aggregate, into one message."""
        events, session_id = self.partial_events.pop(author), self.tool_tracker.session_id
        content = types.ModelContent("".join(get_text(event.content) for event in events))
        event = events[-1].model_copy(update={"partial": False, "content": content})
        step = self.model_tracker.steps.get((session_id, event.author))
        await self.add_complete_event(event, author, step, session_id)

    async def complete_partial_messages(self) -> None:
        """Complete every message that is still partial. Call this when the Runner has finished."""
        for author in list(self.partial_events):
            await self.complete_partial_message(author)

    async def add_complete_event(
        self, event: Event, author: Author, step: AgentStep | None, session_id: str
    ) -> None:
        """Add an event that is not partial."""
        responses = event.get_function_responses()
        is_unedited = get_text(event.content) in self.model_tracker.response_texts
        self.sources.add_event(event, is_unedited=is_unedited)
        is_from_callback = bool(step and step.is_finishing and not responses)
        is_from_model = self.model_tracker.is_from_model(event)
        output = None
        if not is_from_callback:
            output = self.model_tracker.validate_response(event, step, is_from_model=is_from_model)
        if step and (event.content or is_from_model):
            step.pending_response, step.is_finishing = None, False
            step.has_used_tool |= bool(responses)
        if session_id != self.tool_tracker.session_id:
            return await self.tool_tracker.finish_calls(event, is_nested=True)
        kind = classify_message(
            event, from_agent=step is not None, is_callback_message=is_from_callback
        )
        text = self.transcript.add_event(event, author, kind)
        if event.content:
            await self.text.end_message(author.name, text)
        if event.actions.skip_summarization and any(r.name == "finish_task" for r in responses):
            self.open_tasks.discard(event.author)
        if event.error_code == NO_CONTENT or (is_from_model and is_empty_response(event)):
            self.answers.record_empty_response(author)
        elif event.error_code or event.error_message:
            self.answers.has_failed = True
        elif is_from_callback:
            self.answers.add_callback_message(event, author)
        else:
            self.answers.add_event(
                event, author, output, self.tool_tracker.list_final_results(event)
            )
        await self.tool_tracker.finish_calls(event, is_nested=False)
