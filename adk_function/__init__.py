"""Serve an ADK agent from a stateless function. Settings and logs wait for `configure`."""

# These patches must precede the first import of ADK.
from adk_function.patches import genai_models, genai_schemas, lazy_imports  # noqa: F401

# isort: split
from adk_function.context import idempotency_key
from adk_function.decorators import observes_only, safe_to_repeat
from adk_function.errors import SetupError
from adk_function.models.delivery import Delivery
from adk_function.models.principal import Principal
from adk_function.models.reply import Failure, Reply
from adk_function.runtime.loader import AgentFolder, load_agent
from adk_function.runtime.sessions import NullSessionService, register_null_session_service
from adk_function.server.app import Server
from adk_function.services.registry import open_services
from adk_function.settings import Settings, has_credentials, is_deployed
from adk_function.startup import configure, warm_up

__all__ = [
    "AgentFolder",
    "Delivery",
    "Failure",
    "NullSessionService",
    "Principal",
    "Reply",
    "Server",
    "Settings",
    "SetupError",
    "configure",
    "has_credentials",
    "idempotency_key",
    "is_deployed",
    "load_agent",
    "observes_only",
    "open_services",
    "register_null_session_service",
    "safe_to_repeat",
    "warm_up",
]
