"""A fake Slack on loopback: the Web API, the file host, and builders of signed events."""

import hmac
import json
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler
from itertools import count
from urllib.parse import parse_qsl, urlsplit

import yaml

from tests.adk_function.support.loopback import LoopbackServer
from tests.adk_function.support.processes import ROOT

TOKEN, SIGNING_SECRET = "xoxb-test", "signing secret"
BOT = {"user": "UBOT", "bot_id": "B1", "bot_profile": {"name": "agent"}}
NAMES = {"U1": "Ann", "U2": "Bob", "UBOT": "agent"}
MANIFEST = yaml.safe_load((ROOT / "adk_function/slack/manifest.yaml").read_text())
HISTORY_SCOPES = {"C": "channels:history", "D": "im:history", "G": "groups:history"}
METHOD_SCOPES = {
    "chat.postMessage": "chat:write",
    "files.completeUploadExternal": "files:write",
    "files.getUploadURLExternal": "files:write",
    "files.info": "files:read",
    "reactions.add": "reactions:write",
    "reactions.remove": "reactions:write",
    "users.info": "users:read",
}
DISCONNECT = "disconnect"
"""A value for `errors`: perform the call, then disconnect without a response."""


class ApiError(Exception):
    pass


class FakeSlackServer(LoopbackServer):
    """Grants the scopes of the shipped manifest."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(Handler)
        self.env = {
            "SLACK_BOT_TOKEN": TOKEN,
            "SLACK_SIGNING_SECRET": SIGNING_SECRET,
            "SLACK_API_URL": f"{self.url}/api/",
        }
        self.scopes = set(MANIFEST["oauth_config"]["scopes"]["bot"])
        self.messages, self.posts, self.requests = [], [], []
        self.files, self.contents, self.redirects = {}, {}, {}
        self.reactions = set()
        self.errors = defaultdict(list)
        """The error codes of each method's next calls. None is a successful call."""
        self.retry_after, self.max_page_size = 60, 1000
        self.ids = count(1)

    @property
    def texts(self):
        return [post["text"] for post in self.posts]

    def add_message(self, text="", channel="C1", **fields):
        """Store a message, which is from U1 unless `fields` name another author."""
        author = {} if "bot_id" in fields else {"user": "U1"}
        message = {"type": "message", "channel": channel, "text": text, **author, **fields}
        message["ts"] = f"1700000000.{next(self.ids):06}"
        self.messages.append({name: v for name, v in message.items() if v is not None})
        return self.messages[-1]

    def add_file(self, name, content=b"%PDF", mimetype="application/pdf", **fields):
        file_id = f"F{next(self.ids)}"
        self.contents[file_id] = content
        url = f"{self.url}/files-pri/{file_id}"
        file = {"id": file_id, "name": name, "mimetype": mimetype, "size": len(content)}
        self.files[file_id] = file | {"url_private": url} | fields
        return self.files[file_id]

    def call_method(self, method, arguments):
        scope = METHOD_SCOPES.get(method) or HISTORY_SCOPES[arguments["channel"][0]]
        if scope not in self.scopes:
            raise ApiError("missing_scope")
        match method:
            case "chat.postMessage":
                return self.post_message(**arguments)
            case "conversations.history" | "conversations.replies":
                return self.list_messages(**arguments)
            case "reactions.add" | "reactions.remove":
                reaction, is_add = (arguments["timestamp"], arguments["name"]), "add" in method
                if (reaction in self.reactions) == is_add:
                    raise ApiError("already_reacted" if is_add else "no_reaction")
                self.reactions ^= {reaction}
                return {}
            case "users.info":
                if arguments["user"] not in NAMES:
                    raise ApiError("user_not_found")
                return {"user": {"profile": {"real_name": NAMES[arguments["user"]]}}}
            case "files.info":
                return {"file": self.files[arguments["file"]]}
            case "files.getUploadURLExternal":
                file_id = self.add_file(arguments["filename"], b"")["id"]
                return {"file_id": file_id, "upload_url": f"{self.url}/upload/v1/{file_id}"}
            case "files.completeUploadExternal":
                files = [self.files[file["id"]] for file in json.loads(arguments["files"])]
                blocks, thread_ts = json.loads(arguments["blocks"]), arguments.get("thread_ts")
                self.post_message(arguments["channel_id"], "", blocks, thread_ts, files=files)
                return {"files": files}

    def post_message(self, channel, text, blocks=(), thread_ts=None, **fields):
        if not all(0 < len(block["text"]["text"]) <= 3000 for block in blocks):
            raise ApiError("invalid_blocks")
        fields |= {"blocks": blocks, "thread_ts": thread_ts}
        self.posts.append(self.add_message(text[:40_000], channel, **BOT, **fields))
        return {"ts": self.posts[-1]["ts"]}

    def list_messages(self, channel, ts=None, oldest="0", latest="9", limit=100, cursor=0):
        """List a thread oldest first with its parent on each page, or a channel newest first."""
        in_channel = [message for message in self.messages if message["channel"] == channel]
        parent = [message for message in in_channel if message["ts"] == ts]
        if ts and not parent:
            raise ApiError("thread_not_found")
        matches = [m for m in in_channel if m.get("thread_ts") == ts and oldest < m["ts"] < latest]
        end = int(cursor) + min(int(limit), self.max_page_size)
        return {
            "messages": parent + (matches if ts else matches[::-1])[int(cursor) : end],
            "has_more": end < len(matches),
            "response_metadata": {"next_cursor": str(end) if end < len(matches) else ""},
        }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        slack, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        name = url.path.rpartition("/")[2]
        slack.requests.append(name)
        is_authorized = self.headers["authorization"] == f"Bearer {TOKEN}"
        if url.path.startswith("/upload/"):
            slack.contents[name] = body
            return self.send_body(f"OK - {len(body)}".encode(), "text/plain")
        if url.path.startswith("/files-pri/"):
            if name in slack.redirects:
                return self.send_body(b"", "text/html", 302, location=slack.redirects[name])
            if not (is_authorized and "files:read" in slack.scopes):
                return self.send_body(b"<!DOCTYPE html>Sign in", "text/html")
            return self.send_body(slack.contents[name], slack.files[name]["mimetype"])
        is_json = "json" in self.headers.get("content-type", "")
        arguments = json.loads(body) if is_json else dict(parse_qsl(body.decode()))
        error = slack.errors[name].pop(0) if slack.errors[name] else None
        try:
            if not is_authorized or error not in {None, DISCONNECT}:
                raise ApiError(error or "invalid_auth")
            result = {"ok": True} | slack.call_method(name, arguments | dict(parse_qsl(url.query)))
        except ApiError as api_error:
            result = {"ok": False, "error": str(api_error)}
        content = json.dumps(result).encode()
        if error == DISCONNECT:
            self.close_connection = True
        elif error == "ratelimited":
            self.send_body(content, "application/json", 429, **{"retry-after": slack.retry_after})
        else:
            self.send_body(content, "application/json")

    do_GET = do_POST

    def send_body(self, body, content_type, status=200, **headers):
        self.send_response(status)
        for name, value in {"content-type": content_type, **headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def build_event_payload(message, **fields):
    """Return the payload that Slack sends for `message`: a direct message, or else a mention."""
    kind = {"channel_type": "im"} if message["channel"][0] == "D" else {"type": "app_mention"}
    return {
        "type": "event_callback",
        "event": message | kind | fields,
        "authorizations": [{"user_id": "UBOT", "is_bot": True}],
    }


def sign_payload(payload, secret=SIGNING_SECRET, age_seconds=0):
    """Return the httpx arguments of the POST that Slack sends for `payload`."""
    body, timestamp = json.dumps(payload).encode(), str(int(time.time()) - age_seconds)
    signature = hmac.new(secret.encode(), f"v0:{timestamp}:".encode() + body, "sha256").hexdigest()
    headers = {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": f"v0={signature}"}
    return {"content": body, "headers": headers}
