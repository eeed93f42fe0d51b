"""Downloading the files of Slack messages, within the limits of one request."""

import os
from dataclasses import dataclass

import pybase64
from slack_sdk.web.async_client import AsyncWebClient

from adk_function.slack.api import API_ERRORS, JsonObject, log_api_error

FILE_ORIGIN = "https://files.slack.com"
MAX_FILE_COUNT = 10
MAX_TEXT_BYTES = 2**20
"""The limit on all text files together, which keeps them within the model's context window."""
MODEL_MIME_TYPES = {
    "application/pdf",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    *(f"image/{name}" for name in ("png", "jpeg", "webp", "heic", "heif")),
    *(f"audio/{name}" for name in ("aac", "flac", "mp3", "mp4", "mpeg", "ogg", "wav", "webm")),
    *(f"video/{name}" for name in ("mp4", "mpeg", "quicktime", "webm")),
}
"""The binary types that Gemini or ADK reads. One that Gemini rejects would fail every later run."""
TEXT_MIME_PREFIXES = ("text/", "application/json", "application/xml", "image/svg")


class UnreadableFileError(Exception):
    """A file cannot be given to the model. The message is the reason, for the user."""


@dataclass
class FileDownloader:
    """Downloads up to `MAX_FILE_COUNT` files, of at most `max_bytes` in total."""

    client: AsyncWebClient
    max_bytes: int
    file_count: int = 0
    byte_count: int = 0
    text_byte_count: int = 0

    async def download_file(self, file: JsonObject) -> JsonObject:
        """Return Slack's `file` object as an `inline_data` part. Raises `UnreadableFileError`."""
        if self.file_count == MAX_FILE_COUNT:
            raise UnreadableFileError(f"only {MAX_FILE_COUNT} files are read for one answer")
        try:
            if file.get("file_access") == "check_file_info":  # Slack Connect sends only the id.
                file = (await self.client.files_info(file=file["id"]))["file"]
            url = file.get("url_private_download") or file.get("url_private") or ""
            if not is_slack_file_url(url):
                raise UnreadableFileError("it is not stored in Slack")
            mime_type = file.get("mimetype") or ""
            if not (mime_type in MODEL_MIME_TYPES or is_text_type(mime_type)):
                raise UnreadableFileError("its type is not supported")
            self.check_size(file.get("size") or 0, mime_type)
            data = await self.fetch_content(url, mime_type)
        except API_ERRORS as error:
            cause = log_api_error("downloading a file", error)
            raise UnreadableFileError(f"the download failed with {cause}") from None
        self.file_count += 1
        self.byte_count += len(data)
        self.text_byte_count += len(data) if is_text_type(mime_type) else 0
        blob = {
            "mime_type": mime_type,
            "data": pybase64.b64encode_as_string(data),
            "display_name": get_filename(file),
        }
        return {"inline_data": blob}

    async def fetch_content(self, url: str, mime_type: str) -> bytearray:
        """Fetch `url` with the bot token. A redirect is not followed, as it may name any host."""
        assert self.client.session
        headers = {"Authorization": f"Bearer {self.client.token}"}
        async with self.client.session.get(url, headers=headers, allow_redirects=False) as response:
            is_login_page = response.content_type == "text/html" and mime_type != "text/html"
            if response.status in {302, 401, 403} or (response.ok and is_login_page):
                raise UnreadableFileError("Slack denied access, which needs the scope files:read")
            if response.status != 200:
                raise UnreadableFileError(f"the download failed with status {response.status}")
            data = bytearray()
            async for chunk in response.content.iter_any():
                data += chunk
                self.check_size(len(data), mime_type)
        if not data:
            raise UnreadableFileError("it is empty")
        return data

    def check_size(self, size: int, mime_type: str) -> None:
        """Raise `UnreadableFileError` if `size` more bytes of `mime_type` would exceed a limit."""
        if is_text_type(mime_type) and self.text_byte_count + size > MAX_TEXT_BYTES:
            limit = f"{MAX_TEXT_BYTES / 2**20:.3g} MiB"
            raise UnreadableFileError(f"the text files for one answer are limited to {limit}")
        if self.byte_count + size > self.max_bytes:
            limit = f"{self.max_bytes / 2**20:.3g} MiB"
            raise UnreadableFileError(f"the files for one answer are limited to {limit}")


def is_slack_file_url(url: str) -> bool:
    """Return whether `url` may receive the bot token. An external file can have any URL."""
    api_origin = "/".join(os.getenv("SLACK_API_URL", "").strip().split("/")[:3])
    is_default_api = api_origin in {"", "https://slack.com"}
    return url.startswith(f"{FILE_ORIGIN if is_default_api else api_origin}/")


def is_text_type(mime_type: str) -> bool:
    """Return whether ADK gives a file of `mime_type` to the model as text."""
    return mime_type.startswith(TEXT_MIME_PREFIXES)


def get_filename(file: JsonObject) -> str:
    """Return a name for Slack's `file` object. A deleted or hidden file has only an id."""
    return str(file.get("name") or file.get("id"))[:255]
