"""Artifact services that keep an agent's files in a store, or in memory for one request."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import quote, unquote

from google.adk.artifacts import BaseArtifactService, InMemoryArtifactService
from google.genai import types

from adk_function.context import get_current_context
from adk_function.models.messages import normalize_mime_type
from adk_function.models.reply import Artifact
from adk_function.models.session import SessionFile

USER_SCOPE_PREFIX = "user:"
TOMBSTONE = types.Part.from_bytes(data=b"", mime_type="application/octet-stream")
"""ADK loads this as a missing artifact. It keeps the version number of an evicted one."""


def escape_segment(name: str) -> str:
    """Encode `name` as one path segment that is safe in stores, URLs and globs.

    This is percent-encoding with `=` in place of `%`.
    """
    return re.sub(r"^\.", "%2E", quote(name, safe="@")).replace("%", "=")


def unescape_segment(segment: str) -> str:
    """Decode a `segment` that `escape_segment` encoded."""
    return unquote(segment.replace("=", "%"))


def convert_filename(convert: Callable[[str], str], filename: str) -> str:
    """Apply `convert` to `filename`, preserving its `user:` prefix."""
    scope = USER_SCOPE_PREFIX if filename.startswith(USER_SCOPE_PREFIX) else ""
    return scope + convert(filename.removeprefix(scope))


def build_delegate(method: str) -> Any:
    """Build a method that delegates to `method`, with the user id and filename escaped."""

    async def call_service(self: UserScopedArtifacts, *, user_id: str, **arguments: Any) -> Any:
        if "filename" in arguments:
            arguments["filename"] = convert_filename(escape_segment, arguments["filename"])
        return await getattr(self.get_service(), method)(
            user_id=escape_segment(user_id), **arguments
        )

    return call_service


class UserScopedArtifacts(BaseArtifactService):
    """Isolates each user's artifacts, and records those that a run saves for the reply.

    ADK's services join user ids and filenames into paths unescaped, so this class escapes them.
    """

    def __init__(self, open_service: Callable[[], BaseArtifactService]) -> None:
        self.get_service = cache(open_service)

    @classmethod
    def wrap_service(cls, service: BaseArtifactService) -> UserScopedArtifacts:
        """Wrap a service that is already open."""
        return service if isinstance(service, cls) else cls(lambda: service)

    load_artifact = build_delegate("load_artifact")
    list_versions = build_delegate("list_versions")
    list_artifact_versions = build_delegate("list_artifact_versions")
    get_artifact_version = build_delegate("get_artifact_version")

    async def list_artifact_keys(self, **location: Any) -> list[str]:
        """List the original, unescaped filenames."""
        names = await build_delegate("list_artifact_keys")(self, **location)
        return [convert_filename(unescape_segment, name) for name in names]

    async def save_artifact(
        self, *, artifact: Any, custom_metadata: Any = None, **location: Any
    ) -> int:
        """Save an artifact and add it to the reply's `artifacts`."""
        save = build_delegate("save_artifact")
        version: int = await save(
            self, artifact=artifact, custom_metadata=custom_metadata, **location
        )
        if context := get_current_context():
            fields = await self.get_reply_fields(version=version, **location)
            context.stats.artifacts.append(
                Artifact(name=location["filename"], version=version, **fields)
            )
        return version

    async def delete_artifact(self, **location: Any) -> None:
        """Delete an artifact and remove it from the reply's `artifacts`."""
        await build_delegate("delete_artifact")(self, **location)
        if context := get_current_context():
            context.stats.artifacts = [
                artifact
                for artifact in context.stats.artifacts
                if artifact.name != location["filename"]
            ]

    async def get_reply_fields(self, **location: Any) -> dict[str, Any]:
        """Return the `Artifact` fields that let the caller retrieve a saved artifact."""
        return {"uri": (await self.get_artifact_version(**location)).canonical_uri}


class RequestArtifacts(UserScopedArtifacts):
    """In-memory artifacts for one request, used when no store is set.

    The reply contains their data.
    """

    def __init__(self, app_name: str, user_id: str, session_id: str) -> None:
        super().__init__(InMemoryArtifactService)
        self.location = {"app_name": app_name, "user_id": user_id, "session_id": session_id}
        self.saved_files: list[SessionFile] = []
        self.deleted_names: list[str] = []
        self.evicted_names: set[str] = set()

    async def save_artifact(
        self, *, artifact: Any, custom_metadata: Any = None, **location: Any
    ) -> int:
        """Save an artifact and record it for the conversation token."""
        version = await super().save_artifact(
            artifact=artifact, custom_metadata=custom_metadata, **location
        )
        # ADK loads an empty file as None.
        part = await self.load_artifact(version=version, **location) or types.Part(text="")
        self.saved_files.append(
            SessionFile(name=location["filename"], part=part, metadata=custom_metadata or {})
        )
        return version

    async def delete_artifact(self, **location: Any) -> None:
        """Delete an artifact and record the deletion for the conversation token."""
        await super().delete_artifact(**location)
        self.saved_files = [file for file in self.saved_files if file.name != location["filename"]]
        self.deleted_names.append(location["filename"])

    async def list_artifact_keys(self, **location: Any) -> list[str]:
        """List the artifacts, without those whose latest version was evicted."""
        evicted_names = self.evicted_names - {file.name for file in self.saved_files}
        return [n for n in await super().list_artifact_keys(**location) if n not in evicted_names]

    async def get_reply_fields(self, **location: Any) -> dict[str, Any]:
        """Return the `Artifact` fields that hold the artifact's MIME type and its data or URI."""
        part: types.Part = await self.load_artifact(**location) or types.Part(text="")
        if blob := part.inline_data:
            return {"mime_type": normalize_mime_type(blob.mime_type), "data": blob.data or b""}
        if file_data := part.file_data:
            return {
                "mime_type": normalize_mime_type(file_data.mime_type),
                "uri": file_data.file_uri,
            }
        return {"mime_type": "text/plain", "data": (part.text or "").encode(errors="replace")}

    async def restore_files(self, files: list[SessionFile]) -> None:
        """Load the `files` of a conversation without adding them to the reply's `artifacts`."""
        latest_parts = {file.name: file.part for file in files}
        self.evicted_names = {name for name, part in latest_parts.items() if part == types.Part()}
        for file in files:
            await build_delegate("save_artifact")(
                self,
                filename=file.name,
                artifact=TOMBSTONE if file.part == types.Part() else file.part,
                custom_metadata=file.metadata,
                **self.location,
            )

    def release_files(self) -> None:
        """Free the artifacts.

        A connection that a tool opened may keep this request's context alive.
        """
        self.get_service.cache_clear()
        self.saved_files = []
