"""Sending a delivery through the queue, and recognising it when it is pushed back.

A job is a Pub/Sub message with the attribute `adk-function-job`, whose value is the path that must
receive it. Its data is the encrypted JSON of `job_format`.
"""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context
from typing import Any
from urllib.parse import quote

import httpx
from starlette.types import ASGIApp

from adk_function.background.job_format import decode_job, encode_job
from adk_function.background.pubsub import MAX_REQUEST_BYTES, Topic
from adk_function.background.push import ATTEMPT_HEADER, PARSE_ERRORS, read_envelope
from adk_function.context import RequestContext
from adk_function.encryption import TokenCipher, get_payload_capacity
from adk_function.errors import ProblemError, build_field_error, build_invalid_request_error
from adk_function.models.delivery import Delivery
from adk_function.models.json_parsing import JsonSize
from adk_function.models.messages import decode_base64
from adk_function.models.run import RunRequest
from adk_function.settings import Settings, is_deployed

JOB_ATTRIBUTE = "adk-function-job"
ENVELOPE_BYTES = 2_000
"""The allowance for the fields that Pub/Sub adds around a message's data."""


class JobQueue:
    """One server's background jobs. With no topic, they are pushed to `app` in this process.

    `validate_request` raises the `ProblemError` with which a job would be rejected when it runs.
    """

    def __init__(
        self,
        settings: Settings,
        agent_name: str,
        validate_request: Callable[[RunRequest], None],
        app: ASGIApp,
    ) -> None:
        self.agent_name, self.validate_request, self.app = agent_name, validate_request, app
        self.topic = Topic(settings.queue_topic) if settings.queue_topic else None
        self.keys = settings.conversation_keys or ([] if self.topic else [secrets.token_hex()])
        self.local_jobs: set[asyncio.Task[None]] = set()
        # The encrypted job is base64-encoded again, both when published and when pushed.
        body_bytes = min(MAX_REQUEST_BYTES, settings.max_body_bytes) - ENVELOPE_BYTES
        self.max_job_bytes = max(get_payload_capacity(body_bytes * 3 // 4), 0)

    async def enqueue_job(self, request: RunRequest, context: RequestContext) -> None:
        """Queue the request's delivery. Raises `ProblemError` if it cannot be queued or run."""
        if not self.topic and is_deployed():
            detail = "A background job needs a topic. Set AGENT_QUEUE_TOPIC: see docs/events.md."
            raise ProblemError("queue_not_configured", detail)
        assert request.delivery
        payload = encode_job(request.delivery)
        if len(payload) > self.max_job_bytes:
            raise ProblemError(
                "request_too_large",
                f"The job has {len(payload)} bytes as JSON, and the queue takes "
                f"{self.max_job_bytes}. Give the Delivery less history or context, or name its "
                "files in file_data.",
            )
        self.validate_request(request)
        mount_path = context.mount_path
        data = self.create_cipher(mount_path).encrypt_payload(payload).encode()
        path = quote(f"{mount_path}/events")
        if self.topic:
            timeout = context.cancel_scope.get_store_timeout()
            return await self.topic.publish_message(data, {JOB_ATTRIBUTE: path}, timeout)
        push = self.push_locally(data, mount_path, path, request.delivery.max_attempts)
        task = asyncio.create_task(push, context=Context())
        self.local_jobs.add(task)
        task.add_done_callback(self.local_jobs.discard)

    async def push_locally(self, data: bytes, mount_path: str, path: str, attempt: int) -> None:
        """Send a job to this server once, as the unwrapped push of the delivery `attempt`."""
        app: Any = self.app
        transport = httpx.ASGITransport(app, root_path=mount_path)
        async with httpx.AsyncClient(transport=transport) as client:
            headers = {JOB_ATTRIBUTE: path, ATTEMPT_HEADER: str(attempt)}
            await client.post(f"http://localhost{path}", content=data, headers=headers)

    async def receive_job(
        self, headers: Mapping[str, str], body: bytes, context: RequestContext
    ) -> Delivery | None:
        """Return the delivery in a pushed job, or None for another event. Raises `ProblemError`."""
        if (data := extract_job_data(headers, body)) is None:
            return None
        if decrypted := self.create_cipher(context.mount_path).decrypt_token(
            data.decode("latin-1")
        ):
            async with context.cancel_scope.enforce_deadline():
                memory = JsonSize.measure(decrypted.payload).estimated_bytes
                await context.reservation.grow_reservation(memory, waiting_bytes=2 * len(body))
            if delivery := decode_job(decrypted.payload):
                return delivery
        detail = (
            "This job is damaged, belongs to another agent or path, was encrypted with a key that "
            "is not in AGENT_CONVERSATION_KEYS, or is from a newer version."
        )
        raise build_invalid_request_error(build_field_error([], detail))

    def create_cipher(self, mount_path: str) -> TokenCipher:
        """Create the cipher for the jobs of the server at `mount_path`."""
        if not self.keys:
            detail = "Set AGENT_CONVERSATION_KEYS to a secret. It also encrypts background jobs."
            raise ProblemError("conversation_not_configured", detail)
        return TokenCipher(self.keys, "job", (self.agent_name, mount_path))


def extract_job_data(headers: Mapping[str, str], body: bytes) -> bytes | None:
    """Return the data of a wrapped or unwrapped push that has the job attribute."""
    if JOB_ATTRIBUTE in headers:
        return body
    if JOB_ATTRIBUTE.encode() not in body:  # So that other events are parsed only once.
        return None
    data = None
    with suppress(*PARSE_ERRORS):
        message = read_envelope(body)["message"]
        if JOB_ATTRIBUTE in message["attributes"]:
            data = b""  # It is a job, even if its data is damaged.
            data = decode_base64(message["data"])
    return data
