"""`adk-function chat`: a terminal client, which is also an example of a calling back end."""

import argparse
import base64
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from adk_function.cli.gcloud import run_gcloud
from adk_function.cli.run import HOST, is_listening, serve_in_background
from adk_function.cli.terminal import escape_line, escape_text

DOWNLOAD_DIRECTORY = Path("downloads")
ANSWERS = {"y": True, "yes": True, "n": False, "no": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("url", nargs="?", default="http://127.0.0.1:8080")
    parser.add_argument(
        "--fields",
        type=parse_json_object,
        default={},
        help='a JSON object to add to every request, such as {"user_id": "ann"}',
    )


def parse_json_object(text: str) -> dict[str, Any]:
    """Parse the value of `--fields`."""
    with suppress(ValueError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    raise argparse.ArgumentTypeError(f"{text!r} is not a JSON object.")


def run_command(arguments: argparse.Namespace) -> None:
    """Hold one conversation, until the end of input or Ctrl-C.

    If the URL is local and nothing listens on it, serve the project for that long.
    """
    url = urlsplit(arguments.url)
    with suppress(EOFError, KeyboardInterrupt), ExitStack() as stack:
        if url.hostname == HOST and url.port and not is_listening(url.port):
            stack.enter_context(serve_in_background(url.port))
        chat = Chat(arguments.url, arguments.fields)
        while True:
            if message := input("> ").strip():
                pending_approvals = chat.send_turn({"new_message": message})
                while pending_approvals:
                    decisions = [prompt_for_decision(call) for call in pending_approvals]
                    pending_approvals = chat.send_turn({"approvals": decisions})
    print()


class Chat:
    """One conversation with the function at `url`. `fields` is added to every request."""

    def __init__(self, url: str, fields: dict[str, Any]) -> None:
        self.url = url
        self.fields = fields
        self.conversation = "new"
        self.are_steps_streamed = False

    def send_turn(self, turn: dict[str, Any]) -> list[dict[str, Any]]:
        """Send a message or approval decisions, print the reply, and return its pending calls."""
        body = {"conversation": self.conversation, "streaming": True} | self.fields | turn
        pending_approvals = []
        try:
            for name, data in stream_events(self.url, body):
                # A failure may have a conversation token too, which records what the tools did.
                self.conversation = data.get("conversation", self.conversation)
                self.are_steps_streamed |= "continues" in data
                pending_approvals = data.get("pending_approvals", [])
                text = "".join(format_event(name, data, self.are_steps_streamed))
                print(escape_text(text.replace("\r", "")), end="", flush=True)
        except httpx.TransportError as error:
            print(f"No answer from {self.url} ({error}). Is `make run` running?")
        return pending_approvals


def prompt_for_decision(call: dict[str, Any]) -> dict[str, Any]:
    """Show a pending tool call, and ask until the user answers yes or no."""
    call_arguments = json.dumps(call["arguments"], ensure_ascii=False)
    print(escape_line(f"[approval] {call['tool']} {call_arguments} {call.get('hint') or ''}"))
    while (answer := input("Approve? (yes/no) ").strip().lower()) not in ANSWERS:
        pass
    return {"id": call["id"], "approved": ANSWERS[answer]}


def stream_events(url: str, body: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Post `body`, and yield the name and data of each server-sent event."""
    headers = build_authorization_headers(url)
    with httpx.stream("POST", url, json=body, headers=headers, timeout=3600) as response:
        if response.is_error:  # A failure before the first event has its own HTTP status.
            response.read()
            is_problem = response.headers.get("content-type") == "application/problem+json"
            http_error = {"code": response.status_code, "detail": response.reason_phrase}
            yield "error", response.json() if is_problem else http_error
            return
        # `iter_lines` would also split at Unicode line separators, which JSON strings may contain.
        buffer = b""
        for chunk in response.iter_bytes():
            buffer += chunk
            if b"\n" not in chunk:
                continue
            *lines, buffer = buffer.split(b"\n")
            for line in lines:
                if line.startswith(b"event: "):
                    name = line.removeprefix(b"event: ").decode()
                elif line.startswith(b"data: "):
                    yield name, json.loads(line.removeprefix(b"data: "))


def build_authorization_headers(url: str) -> dict[str, str]:
    """Return the headers for `USER_TOKEN`, and for your identity token if `url` is deployed.

    A service would get its identity token from `google.oauth2.id_token.fetch_id_token`.
    """
    headers = {}
    if user_token := os.getenv("USER_TOKEN"):
        headers["Authorization"] = f"Bearer {user_token.strip()}"
    if url.startswith("https://"):
        name = "X-Serverless-Authorization" if user_token else "Authorization"
        headers[name] = f"Bearer {run_gcloud('auth', 'print-identity-token').strip()}"
    return headers


def format_event(name: str, data: Any, are_steps_streamed: bool) -> Iterator[str]:
    """Yield the text to print for one event."""
    match name:
        case "tool":
            yield f"[tool {data['name']}]\n"
        case "delta":  # With AGENT_SHOW_STEPS=true, `continues` is false where a message begins.
            yield "" if data.get("continues", True) else f"\n[{data['author'] or 'output'}] "
            yield data["text"]
        case "result" | "error":
            yield "\n" if name == "result" else f"\n[{data['code']}] {data['detail']}\n"
            yield from format_outcome(data, are_steps_streamed)


def format_outcome(outcome: Any, are_steps_streamed: bool) -> Iterator[str]:
    """Yield an outcome's intermediate messages, evictions, sources and files, saving the files."""
    for message in () if are_steps_streamed else outcome.get("messages", ()):
        if message["text"] != outcome.get("text"):
            yield f"[{message['author']}] {message['text']}\n"
    for item in outcome.get("conversation_dropped", ()):
        yield f"[evicted from the conversation] {item['kind']}: {item['name']}\n"
    for chunk in outcome.get("grounding_metadata", {}).get("grounding_chunks", ()):
        for source in chunk.values():
            yield f"[source] {source.get('title', '')} {source.get('uri', '')}\n"
    parts = outcome.get("content", {}).get("parts", ())
    inline_files = [part["inline_data"] for part in parts if "inline_data" in part]
    for index, file in enumerate([*outcome.get("artifacts", ()), *inline_files]):
        location = file.get("uri") or save_file(file, f"{outcome['request_id'][:8]}-{index}")
        yield f"[file] {location}\n"


def save_file(file: dict[str, str], prefix: str) -> Path:
    """Write `file` to `downloads/`. The agent chose its name, so only the base name is used."""
    name = file.get("name") or file.get("display_name") or file["mime_type"].replace("/", ".")
    path = DOWNLOAD_DIRECTORY / f"{prefix}-{Path(name).name}"
    DOWNLOAD_DIRECTORY.mkdir(exist_ok=True)
    path.write_bytes(base64.b64decode(file["data"]))
    return path
