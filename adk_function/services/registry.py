"""Create memory and artifact services from their URIs, through ADK's service registry."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from google.adk.artifacts import BaseArtifactService
from google.adk.memory import BaseMemoryService
lazy from google.adk.cli.service_registry import get_service_registry

from adk_function.errors import SetupError, build_missing_extra_error
from adk_function.runtime.artifacts import UserScopedArtifacts
from adk_function.settings import Settings, reject_local_store
lazy from adk_function.services.config_files import register_services

LOCAL_SCHEMES = {"memory", "file", "sqlite"}
LOCAL_CLASS_PREFIXES = ("InMemory", "FileArtifact", "Sqlite")


class Services(NamedTuple):
    """The services for the Runner. Each is None unless its URI is set."""

    memory: BaseMemoryService | None = None
    artifacts: BaseArtifactService | None = None


def open_services(settings: Settings) -> Services:
    """Create the services that `settings` configures. None of them connects until first use."""
    if not (settings.memory_uri or settings.artifact_uri):
        return Services()
    register_services(settings.root, settings.folder)
    registry, root = get_service_registry(), settings.root
    memory = create_service(
        "AGENT_MEMORY_URI", settings.memory_uri, registry.create_memory_service, root
    )
    artifacts = create_service(
        "AGENT_ARTIFACT_URI", settings.artifact_uri, registry.create_artifact_service, root
    )
    return Services(memory, artifacts and UserScopedArtifacts.wrap_service(artifacts))


def create_service[Service](
    variable: str, uri: str | None, factory: Callable[..., Service | None], root: Path
) -> Service | None:
    """Create the service for `uri`, the value of the environment variable `variable`.

    Returns None if `uri` is unset. Raises `SetupError` if the service cannot be created.
    """
    if not uri:
        return None
    scheme = uri.partition(":")[0].lower()
    if scheme in LOCAL_SCHEMES:
        reject_local_store(variable)
    try:
        service = factory(uri, agents_dir=str(root))
    except Exception as error:
        if isinstance(error, ImportError) and scheme == "gs":
            raise build_missing_extra_error("gcs", "google.cloud.storage") from None
        cause = redact_uri_secrets(f"{type(error).__name__}: {error}", uri)
        raise SetupError(f"{variable} could not be opened. {cause}") from None
    if service is None:
        scheme_description = f"the scheme {scheme}://" if "://" in uri else "a URI without a scheme"
        raise SetupError(
            f"{variable}: no service is registered for {scheme_description}. See services.py."
        )
    if any(base.__name__.startswith(LOCAL_CLASS_PREFIXES) for base in type(service).__mro__):
        reject_local_store(variable)
    return service


def redact_uri_secrets(message: str, uri: str) -> str:
    """Mask `uri`, its password and its query values in `message`."""
    password = uri.partition("://")[2].rpartition("@")[0].partition(":")[2]
    query_values = [value for _, value in parse_qsl(uri.partition("?")[2])]
    for secret in filter(None, [uri, password, unquote(password), *query_values]):
        message = message.replace(secret, "***")
    return message
