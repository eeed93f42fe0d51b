"""Reading a request's body, within its limits and within the instance's memory."""

import re

from starlette.requests import ClientDisconnect, Request

from adk_function.cancellation import build_disconnect_error
from adk_function.context import RequestContext
from adk_function.errors import ProblemError
from adk_function.models.json_parsing import MAX_VALUES, JsonSize

LOOKS_LIKE_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")


async def read_body(request: Request, context: RequestContext, hint: str) -> bytes:
    """Read the body, and wait for the memory to run it. `hint` is added to `request_too_large`."""
    try:
        async with context.cancel_scope.enforce_deadline():
            body = b"".join(await read_chunks(request, context, hint))
            size = JsonSize.measure(body)
            if size.values > MAX_VALUES and LOOKS_LIKE_JSON.match(body):
                raise ProblemError("request_too_large", f"Send at most {MAX_VALUES} JSON values.")
            await context.reservation.admit_request(size.estimated_bytes)
    except ClientDisconnect:
        raise build_disconnect_error() from None
    return body


async def read_chunks(request: Request, context: RequestContext, hint: str) -> list[bytes]:
    """Read up to the limit. Only the bytes that have arrived count against the instance."""
    limit = context.settings.max_body_bytes
    detail = f"Send a body of at most {limit} bytes. {hint}".strip()
    if int(request.headers.get("content-length", 0)) > limit:
        raise ProblemError("request_too_large", detail)
    chunks, length = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        if (length := length + len(chunk)) > limit:
            raise ProblemError("request_too_large", detail)
        context.reservation.reserve_waiting_bytes(length)
    return chunks
