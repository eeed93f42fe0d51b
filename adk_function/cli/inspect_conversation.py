"""`adk-function inspect`: print the conversation in a token, and open it in `adk web`."""

import argparse
import re
from pathlib import Path

from adk_function.cli.errors import CommandError
from adk_function.cli.project import Project
from adk_function.cli.transcript import format_transcript
from adk_function.conversation.codec import ConversationCodec
from adk_function.errors import ProblemError
from adk_function.runtime.loader import load_agent
from adk_function.settings import Settings
lazy from adk_function.cli.session_in_web import serve_session

TOKEN_PATTERN = re.compile(rb"v1\.[\w-]{43,}")
"""A conversation token. Its salt and authentication tag alone take 43 characters."""
KEY_HINT = """Pass the user_id of its requests, if they had one, as USER_ID=.
The key that encrypted it is needed too. For a deployed function's key:

  AGENT_CONVERSATION_KEYS=$(gcloud secrets versions access latest \\
    --secret=adk-agent-conversation-keys) make inspect FILE=..."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("file", type=Path, help="a file that contains the conversation tokens")
    parser.add_argument("--user-id", help="the user_id of the conversation's requests")
    parser.add_argument("--web-port", type=int, help="also serve it in ADK's web UI on this port")


def run_command(arguments: argparse.Namespace) -> None:
    """Print the conversation. With `--web-port`, then serve it until Ctrl-C."""
    project, file = Project.from_working_directory(), arguments.file
    if not file.is_file():
        raise CommandError("Name a file that holds the conversation: make inspect FILE=reply.json")
    if not (tokens := find_tokens(file)):
        raise CommandError(f"{file} has no conversation. Save the whole `v1.` token, as UTF-8.")
    settings = load_inspection_settings(project)
    agent = load_agent(project.agent_directory.name)
    codec = ConversationCodec(settings, agent.name, agent.app.name)
    try:
        session = codec.load_session(tokens, arguments.user_id or None)
    except ProblemError as error:
        message = f"The conversation in {file} cannot be decrypted. {error.detail}\n\n{KEY_HINT}"
        raise CommandError(message) from None
    print(format_transcript(session), flush=True)
    if arguments.web_port:
        serve_session(session, project.agent_directory, arguments.web_port)


def find_tokens(file: Path) -> list[str]:
    """Return the distinct conversation tokens in `file`, in order, whatever surrounds them."""
    return [token.decode() for token in dict.fromkeys(TOKEN_PATTERN.findall(file.read_bytes()))]


def load_inspection_settings(project: Project) -> Settings:
    """Load the function's settings, with the key of `make run` added and no maximum token age."""
    settings = project.load_settings()
    local_keys = [project.key_file.read_text().strip()] if project.key_file.exists() else []
    keys = [*settings.conversation_keys, *local_keys]
    changes = {"conversation_keys": keys, "conversation_max_age_seconds": None}
    return settings.model_copy(update=changes)
