"""URI schemes for ADK's service registry. Add your own here.

The function loads this file when a memory or artifact URI is set. So do `adk web` and
`adk api_server`, when started in this directory. A driver is imported only if its scheme is used.
"""

from typing import Any

from google.adk.artifacts import BaseArtifactService
from google.adk.cli.service_registry import get_service_registry
from google.adk.memory import BaseMemoryService
from google.adk.sessions import BaseSessionService

from adk_function import register_null_session_service
lazy from adk_function.artifacts import s3_artifacts
lazy from adk_function.postgres import memory_service, session_service


def create_postgres_memory_service(uri: str, **_: Any) -> BaseMemoryService:
    """Create a service that stores long-term memory in PostgreSQL."""
    return memory_service(uri)


def create_postgres_session_service(uri: str, **_: Any) -> BaseSessionService:
    """Create a service that stores sessions in PostgreSQL, for ADK's own server."""
    return session_service(uri)


def create_s3_artifact_service(uri: str, **_: Any) -> BaseArtifactService:
    """Create a service that stores artifacts in S3."""
    return s3_artifacts(uri)


registry = get_service_registry()
register_null_session_service(registry)
registry.register_memory_service("sqlspec+postgresql", create_postgres_memory_service)
registry.register_session_service("sqlspec+postgresql", create_postgres_session_service)
registry.register_artifact_service("s3", create_s3_artifact_service)
