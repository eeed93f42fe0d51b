"""Settings, from `AGENT_*` environment variables."""

import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from dotenv import load_dotenv
from pydantic import (
    AfterValidator,
    AnyUrl,
    BaseModel,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from adk_function.errors import SetupError


def split_commas(value: Any) -> Any:
    """Read a comma-separated variable as a list."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


def is_loopback_host(host: str) -> bool:
    """Whether `host`, a host name or an IP address with an optional port, names this machine."""
    pattern = r"(([\w-]+\.)*localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"
    return re.fullmatch(pattern, host, re.IGNORECASE) is not None


def require_https(url: str) -> str:
    """Return `url`. Raises `ValueError` unless it uses HTTPS, or HTTP on a loopback host."""
    parts = urlsplit(url)
    is_secure = parts.scheme == "https" or (
        parts.scheme == "http" and is_loopback_host(parts.netloc)
    )
    if not (is_secure and parts.hostname):
        raise ValueError("Use an https:// URL. Only a loopback host may use http://")
    return url


def normalize_origin(origin: str) -> str:
    """Return `origin` as browsers send it: in lower case, with no default port or final slash."""
    if not re.fullmatch(r"[\w+.-]+://[^/*@?#\s]+/?", origin):
        raise ValueError("List exact origins, such as https://app.example.com, with no * or path")
    return str(AnyUrl(origin.lower())).removesuffix("/")


def normalize_path(path: str) -> str:
    """Return `path` as routes spell it: in lower case, with a slash at the start only."""
    return f"/{path.strip('/').lower()}"


IAP_ISSUER = "https://cloud.google.com/iap"
SETTINGS_FILE = "settings.env"
COMMA_SEPARATED = BeforeValidator(split_commas)
Secret = Annotated[str, Field(min_length=32)]
UriPrefix = Annotated[str, Field(pattern=r"^\w+://[^/]")]
RoutePath = Annotated[str, AfterValidator(normalize_path)]
HttpsUrl = Annotated[str, AfterValidator(require_https)]
Origin = Annotated[str, AfterValidator(normalize_origin)]
StreamEventName = Annotated[str, Field(pattern=r"(?i)^(reasoning|tools(:\S+)?)$")]


class Settings(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """The function's settings. docs/settings.md explains each."""

    deadline_seconds: float = Field(default=120, gt=0, le=3600)
    max_model_calls: PositiveInt | None = None
    tool_threads: PositiveInt | None = None
    show_steps: bool | None = None
    stream_events: Annotated[list[StreamEventName], COMMA_SEPARATED] = []
    approvals: bool = False
    max_body_bytes: PositiveInt = 20 * 2**20
    conversation_keys: Annotated[list[Secret], COMMA_SEPARATED] = Field(default=[], repr=False)
    conversation_max_age_seconds: PositiveFloat | None = None
    file_uri_prefixes: Annotated[list[UriPrefix], COMMA_SEPARATED] = []
    routes: Annotated[list[RoutePath], COMMA_SEPARATED] = []
    auth_issuer: HttpsUrl | None = None
    auth_audience: str | None = Field(default=None, min_length=1)
    auth_jwks_url: HttpsUrl | None = None
    client_state_keys: Annotated[list[str], COMMA_SEPARATED] = []
    cors_origins: Annotated[list[Origin], COMMA_SEPARATED] = []
    idempotency_uri: str | None = Field(default=None, repr=False)
    queue_topic: str | None = Field(default=None, pattern=r"^projects/[\w.:-]+/topics/[\w.~+%-]+$")
    memory_uri: str | None = Field(default=None, repr=False)
    artifact_uri: str | None = Field(default=None, repr=False)
    log_content: bool = False
    root: Path = Path()
    """The directory of `main.py`."""
    folder: str = "agent"
    """The name of the agent directory in `root`."""

    @model_validator(mode="after")
    def _require_issuer_and_audience(self) -> Self:
        values = self.auth_issuer, self.auth_audience
        if any((*values, self.auth_jwks_url)) and not all(values):
            raise ValueError("Authentication needs both AGENT_AUTH_ISSUER and AGENT_AUTH_AUDIENCE")
        return self


def load_settings(main_file: Path) -> Settings:
    """Read the settings of the project that holds `main_file`. Raises `SetupError`."""
    root, directory_name = main_file.parent, find_agent_directory(main_file)
    load_env_files(root, directory_name)
    # Names may differ in case. The first one wins, and the files' names were added last.
    environment = {name.lower(): value.strip() for name, value in [*os.environ.items()][::-1]}
    values = {name: v for name in Settings.model_fields if (v := environment.get(f"agent_{name}"))}
    try:
        return Settings.model_validate({**values, "root": root, "folder": directory_name})
    except ValidationError as error:
        raise SetupError(" ".join(map(describe_setting_error, error.errors()))) from None


def describe_setting_error(error: ErrorDetails) -> str:
    """Describe one validation error, with the name of its environment variable."""
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    return f"AGENT_{str(error['loc'][0]).upper()}: {message}." if error["loc"] else f"{message}."


def describe_misspelled_settings(variable_names: Iterable[str]) -> list[str]:
    """Return a warning for each unknown `AGENT_*` name that is close to the name of a setting."""
    fields = Settings.model_fields.keys() - {"root", "folder"}  # No variable sets these two.
    warnings = []
    for name in variable_names:
        prefix, _, field = name.lower().partition("_")
        if prefix != "agent" or field in fields:
            continue
        if matches := get_close_matches(field, fields, n=1, cutoff=0.8):
            warnings.append(f"{name} is not a setting. Did you mean AGENT_{matches[0].upper()}?")
    return warnings


def load_env_files(root: Path, agent_directory_name: str) -> None:
    """Add the project's env files to `os.environ`, which keeps the values that it already has.

    Locally, the two `.env` files take precedence over `settings.env`. When deployed, only
    `settings.env` is read.
    """
    local_files = [] if is_deployed() else list_env_files(root / agent_directory_name)
    for file in (*local_files, root / SETTINGS_FILE):
        try:
            load_dotenv(file, encoding="utf-8-sig")
        except ValueError:
            raise SetupError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def list_env_files(agent_directory: Path) -> list[Path]:
    """List the `.env` files of the agent directory and of the project, in order of precedence."""
    return [agent_directory / ".env", agent_directory.parent / ".env"]


def find_agent_directory(main_file: Path) -> str:
    """Return the name that `main.py` passes to `load_agent`, whose `.env` is needed before that."""
    source = main_file.read_bytes() if main_file.is_file() else b""
    call = re.search(rb"(?m)^[^#\n]*load_agent\(\s*(?:folder\s*=\s*)?['\"](\w+)['\"]", source)
    return call[1].decode() if call else "agent"


def is_deployed() -> bool:
    """Whether this process runs on Cloud Run."""
    return bool(os.getenv("K_SERVICE"))


def is_vertex_enabled() -> bool:
    """Whether google-genai's variables select Vertex AI."""
    value = os.getenv("GOOGLE_GENAI_USE_ENTERPRISE", os.getenv("GOOGLE_GENAI_USE_VERTEXAI", ""))
    return value.lower() in {"1", "true"}


def has_credentials() -> bool:
    """Whether google-genai's variables give it an API key or select Vertex AI."""
    return bool(os.getenv("GOOGLE_API_KEY") or os.getenv("GEMINI_API_KEY")) or is_vertex_enabled()


def reject_local_store(variable: str) -> None:
    """Raise `SetupError` when deployed, because `variable` names a store inside the instance."""
    if is_deployed():
        raise SetupError(
            f"{variable} names a store inside the instance. Other instances cannot see it, and it "
            "is lost with this one. Name a bucket or a database."
        )
