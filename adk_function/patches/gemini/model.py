"""Add retries, connection pooling and prebuilt request bodies to an agent's Gemini model."""

from collections.abc import Callable
from contextlib import aclosing
from functools import cache, partial
from typing import TYPE_CHECKING, Any, cast

from google.adk.models import FallbackModel
from google.adk.models.base_llm import BaseLlm
from google.adk.models.google_llm import Gemini
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import Client, types

from adk_function.context import get_current_context
from adk_function.models.llm_response import merge_chunk_metadata
from adk_function.models.messages import get_reasoning, get_text
from adk_function.models.stats import ModelCall
from adk_function.patches.gemini.active_call import ACTIVE_CALL, ActiveCall
from adk_function.patches.gemini.clients import get_pooled_client
from adk_function.patches.gemini.context_cache import CacheFallbackMixin, Responses
from adk_function.patches.gemini.interactions import create_interaction, mark_if_incomplete
from adk_function.patches.gemini.proxy import AttributeProxy
from adk_function.patches.gemini.request_body import can_prebuild_body, send_prebuilt_request
from adk_function.patches.gemini.retries import RetryHandler

DEFAULT_HTTP_OPTIONS = types.HttpOptions()
SINGLE_ATTEMPT = types.HttpRetryOptions(attempts=1)
"""Without retry options, genai retries a failed connection itself, after up to ten seconds."""


def patch_gemini_model(model: BaseLlm) -> bool:
    """Patch a Gemini model or a `FallbackModel` in place. Return whether `model` is Gemini."""
    if isinstance(model, Gemini):
        add_mixin(model, GeminiMixin)
    elif isinstance(model, FallbackModel):
        add_mixin(model, CacheFallbackMixin)
        for entry in model.models:
            if isinstance(entry, BaseLlm):
                patch_gemini_model(entry)
    return isinstance(model, Gemini)


def add_mixin(model: BaseLlm, mixin: type) -> None:
    """Add `mixin` to the class of `model`, unless it has it."""
    if not isinstance(model, mixin):
        object.__setattr__(model, "__class__", build_patched_class(type(model), mixin))


@cache
def build_patched_class(base: type, mixin: type) -> type:
    """Build a subclass of `base` that has the same name and includes `mixin`."""
    return type(base.__name__, (mixin, base), {"__module__": base.__module__})


def find_model_call(config: object) -> ModelCall | None:
    """Find the agent's model call that uses `config`. Calls by tools or compaction have none."""
    calls = context.stats.model_calls if config and (context := get_current_context()) else []
    return next((call for call in reversed(calls) if call.config is config), None)


class GeminiMixin(CacheFallbackMixin, Gemini if TYPE_CHECKING else object):  # type: ignore[misc]
    """A mixin for ADK's Gemini class and its subclasses."""

    __slots__ = ()

    @property
    def yields_genai_chunks(self) -> bool:
        """Whether the model yields genai's chunks unchanged, so that they can be read below ADK."""
        base: Any = type(self).__bases__[-1]
        is_overridden = base.generate_content_async is not Gemini.generate_content_async
        return not (is_overridden or self.use_interactions_api)

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> Responses:
        """Yield the model's responses. The final one carries the metadata of all chunks."""
        context, call = get_current_context(), find_model_call(llm_request.config)
        on_reasoning = call.on_reasoning if call and not self.yields_genai_chunks else None
        active = ActiveCall(call) if call else None
        chunks: list[LlmResponse] = []
        async with aclosing(super().generate_content_async(llm_request, stream)) as responses:
            while True:
                with ACTIVE_CALL.set(active):  # Never across a yield, which runs other code.
                    response = await anext(responses, None)
                if response is None:
                    return
                if not (active and response.partial):
                    merge_chunk_metadata(response, chunks)
                    if context:
                        mark_if_incomplete(context.stats, response)
                    yield response
                    continue
                chunks.append(response)
                if on_reasoning and (thoughts := get_reasoning(response.content)):
                    await on_reasoning(thoughts)
                if active.call.on_text:  # Bypass ADK, which costs as much as the parsing.
                    await active.send_text(get_text(response.content))
                else:
                    yield response

    @property
    def api_client(self) -> Client:
        """A proxy of the model's client that calls `send_request` and `create_interaction`.

        The client uses the shared connection pool unless the user configured it.
        """
        assigned_client: Client | None = vars(self).get("api_client")
        if not (context := get_current_context()):
            return assigned_client or super().api_client
        is_stock = type(self).__bases__[-1] is Gemini and not (self.client or self.client_kwargs)
        pooled = get_pooled_client(self) if is_stock and not assigned_client else None
        client = pooled.client if pooled else assigned_client or super().api_client
        can_splice = bool(pooled and pooled.file_splicer.is_verified)
        models, send = client.aio.models, partial(self.send_request, client, can_splice)
        overrides = {
            "models": AttributeProxy(
                models,
                generate_content=partial(
                    send, models.generate_content, RetryHandler.generate_response
                ),
                generate_content_stream=partial(
                    send, models.generate_content_stream, RetryHandler.stream_response
                ),
            )
        }
        if self.use_interactions_api:
            interactions = client.aio.interactions
            create = partial(create_interaction, context.stats, interactions)
            overrides["interactions"] = AttributeProxy(interactions, create=create)
        return cast(Client, AttributeProxy(client, aio=AttributeProxy(client.aio, **overrides)))

    @api_client.setter
    def api_client(self, client: Client) -> None:
        self.__dict__["api_client"] = client

    def send_request(
        self,
        client: Client,
        can_splice: bool,
        method: Callable[..., Any],
        retry: Callable[..., Any],
        **request: Any,
    ) -> Any:
        """Call the genai `method`. An agent's model call gets `retry` and a prebuilt body."""
        context, call = get_current_context(), find_model_call(config := request.get("config"))
        if not (context and call and config):
            return method(**request)
        raw_options = (self.client_kwargs or {}).get("http_options")
        client_options = (
            types.HttpOptions.model_validate(raw_options) if raw_options else DEFAULT_HTTP_OPTIONS
        )
        call_options = config.http_options or DEFAULT_HTTP_OPTIONS
        has_own_retries = self.client or any(
            source.retry_options for source in (call_options, client_options, self)
        )
        if not has_own_retries:
            options = call_options.model_copy(update={"retry_options": SINGLE_ATTEMPT})
            request["config"] = config.model_copy(update={"http_options": options})
        if not (self.client or client_options.extra_body) and can_prebuild_body(
            bool(client.vertexai)
        ):
            active = ACTIVE_CALL.get()
            files = active.files if active and can_splice else None
            method = partial(send_prebuilt_request, method, files)
        handler = RetryHandler(
            call,
            context.cancel_scope,
            retry_on_error=not has_own_retries,
            on_reasoning=call.on_reasoning if self.yields_genai_chunks else None,
        )
        return retry(handler, method, **request)
