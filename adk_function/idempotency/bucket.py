"""Create-only objects in a bucket or a directory, which is all that idempotency needs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

lazy from obstore.exceptions import AlreadyExistsError
lazy from obstore.store import from_url

from adk_function.cancellation import STORE_TIMEOUT_SECONDS, enforce_io_timeout
from adk_function.errors import TRY_AGAIN, ProblemError, SetupError, build_missing_extra_error
from adk_function.exception_info import log_exception
from adk_function.settings import reject_local_store


class Bucket:
    """The object store at a URI. Each method raises `store_unavailable` after `timeout` seconds."""

    def __init__(self, uri: str, **client_options: Any) -> None:
        self.url, self.client_options = urlsplit(uri), client_options
        is_bucket = self.url.scheme in {"gs", "s3"} and self.url.netloc
        if self.url.scheme in {"file", "memory"}:
            reject_local_store("AGENT_IDEMPOTENCY_URI")
        if not (is_bucket or self.url.geturl().startswith("file:///")):
            raise SetupError(
                "AGENT_IDEMPOTENCY_URI must be gs://BUCKET, s3://BUCKET or file:///PATH."
            )
        if not find_spec("obstore"):
            raise build_missing_extra_error("idempotency", "obstore")

    @cached_property
    def client(self) -> Any:
        """obstore's client, which the first keyed request imports and creates."""
        retries = {"max_retries": 2, "retry_timeout": timedelta(seconds=STORE_TIMEOUT_SECONDS)}
        options: Any = {"mkdir": True} if self.url.scheme == "file" else {"retry_config": retries}
        return from_url(self.url.geturl(), **options, **self.client_options)

    async def create_object(self, path: str, data: bytes, timeout: float) -> bool:
        """Write an object unless it exists. Of concurrent writers, exactly one gets True."""
        async with translate_store_errors(timeout):
            try:
                await self.client.put_async(path, data, mode="create", use_multipart=False)
            except AlreadyExistsError:
                return False
        return True

    async def read_object(self, path: str, timeout: float) -> bytes:
        """Read the object at `path`."""
        async with translate_store_errors(timeout):
            return bytes(await (await self.client.get_async(path)).bytes_async())

    async def list_names(self, directory: str, timeout: float) -> list[str]:
        """List the names of the objects in `directory`."""
        async with translate_store_errors(timeout):
            entries = await self.client.list(directory).collect_async()
        return [entry["path"].rpartition("/")[2] for entry in entries]


@asynccontextmanager
async def translate_store_errors(timeout: float) -> AsyncIterator[None]:
    """Convert an exception or a timeout in the block to `store_unavailable`."""
    try:
        async with enforce_io_timeout(timeout):
            yield
    except Exception as error:
        log_exception(error)
        detail = f"The idempotency store failed or timed out. {TRY_AGAIN}"
        raise ProblemError("store_unavailable", detail, retry_after=5) from None
