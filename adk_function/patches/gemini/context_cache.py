"""Retry a model call without its context cache if that no longer exists.

ADK deletes a cache when it creates the next one, but an older conversation token still refers to
it.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import errors

CACHE_MISSING_ERROR = re.compile(
    r"(?i)cached?.?content.*(not found|expired)|not found.*cached.?content"
)

type Responses = AsyncGenerator[LlmResponse]


class CacheFallbackMixin(BaseLlm if TYPE_CHECKING else object):  # type: ignore[misc]
    """A mixin for Gemini, and for a `FallbackModel`, which may call Gemini."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle as the unpatched class.
        return object.__new__, (type(self).__bases__[-1],), self.__getstate__()

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> Responses:
        """Yield the model's responses. If the cache is missing, call the model again without it."""
        request = llm_request
        contents, config = list(request.contents), dict(vars(request.config))
        while True:
            try:
                async with aclosing(super().generate_content_async(request, stream)) as responses:
                    async for response in responses:
                        yield response
                return
            except errors.ClientError as error:
                if not (request.cache_metadata and CACHE_MISSING_ERROR.search(str(error))):
                    raise
            request.contents, request.cache_metadata = contents, None  # Undo ADK's edits.
            vars(request.config).update(config)
