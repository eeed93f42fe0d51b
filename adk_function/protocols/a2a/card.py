"""The agent card, in a form that both A2A 1.0 and 0.3 clients can read."""

import os

from google.adk.workflow import BaseNode

from adk_function.inspection.tree import list_transfer_targets
from adk_function.protocols.encoding import Json
from adk_function.settings import is_deployed

CARD_PATH = "/.well-known/agent-card.json"
MEDIA_TYPES = ["text/plain", "application/json", "application/pdf", "image/*", "audio/*", "video/*"]
GOOGLE_SCHEME = {
    "scheme": "Bearer",
    "bearerFormat": "JWT",
    "description": "A Google identity token whose audience is this function's URL.",
}


def build_agent_card(root: BaseNode, url: str, end_user_scheme: Json | None) -> Json:
    """Build the card, with a skill for `root` and for each agent that it can transfer to.

    `end_user_scheme` is None if authentication is off. IAM then protects a deployed function.
    """
    name, scheme = ("endUser", end_user_scheme) if end_user_scheme else ("google", GOOGLE_SCHEME)
    required_names = [name] if end_user_scheme or is_deployed() else []
    description = root.description or f"The ADK agent {root.name}."
    return {
        "name": root.name,
        "description": description,
        "version": os.getenv("K_REVISION", "1"),
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": MEDIA_TYPES,
        "defaultOutputModes": MEDIA_TYPES,
        "skills": [
            {
                "id": agent.name,
                "name": agent.name,
                "description": agent.description or description,
                "tags": ["adk"],
            }
            for agent in (root, *list_transfer_targets(root))
        ],
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
            for version in ("1.0", "0.3")
        ],
        # One object holds the scheme in both the 1.0 and the 0.3 format.
        "securitySchemes": {name: {"httpAuthSecurityScheme": scheme, "type": "http", **scheme}},
        "securityRequirements": [{"schemes": {name: {"list": []}}} for name in required_names],
        # Version 0.3 reads these four fields instead.
        "security": [{name: []} for name in required_names],
        "url": url,
        "preferredTransport": "JSONRPC",
        "protocolVersion": "0.3.0",
    }
