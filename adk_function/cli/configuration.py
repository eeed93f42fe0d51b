"""The environment variables and secrets that the function has after a deploy."""

import argparse
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from adk_function.cli.agent_profile import AgentProfile
from adk_function.cli.deployed_function import DeployedFunction
from adk_function.cli.errors import CommandError
from adk_function.cli.options import CloudOptions
from adk_function.cli.project import Project, normalize_name, read_env_file
from adk_function.settings import Settings, describe_setting_error

FORWARDED_VARIABLES = ("AGENT_DEADLINE_SECONDS", "AGENT_TOOL_THREADS")
"""The settings that a deploy takes from its own environment. They decide gcloud's flags."""
SLACK_VARIABLES = ("SLACK_BOT_TOKEN", "SLACK_SIGNING_SECRET")
CONVERSATION_KEYS = "AGENT_CONVERSATION_KEYS"
API_KEY = "GOOGLE_API_KEY"
MODEL_VARIABLES = frozenset(
    {API_KEY, "GEMINI_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_GENAI_USE_VERTEXAI"}
)
"""The local credentials for Gemini, which a deploy replaces with the function's own."""


@dataclass(frozen=True, kw_only=True)
class Configuration:
    """The changes that a deploy makes, and their result."""

    variable_updates: Mapping[str, str]
    variable_removals: Sequence[str]
    secret_updates: Mapping[str, str]
    """The secret that this deploy binds to each variable."""
    variable_names: frozenset[str]
    """Every variable that the function will have, from any source."""
    settings: Settings
    """The function's settings, without those that are secrets."""
    uses_events: bool
    uses_vertex: bool


def build_configuration(
    project: Project,
    options: CloudOptions,
    profile: AgentProfile,
    deployed: DeployedFunction | None,
    gcloud_arguments: Sequence[str],
) -> Configuration:
    """Work out the function's configuration. Raises `CommandError` for an invalid setting.

    `gcloud_arguments` win over `FORWARDED_VARIABLES`, which win over `settings.env`, which wins
    over what is `deployed`. The function reads `settings.env` itself, so a deployed variable of the
    same name is removed.
    """
    flags = parse_gcloud_flags(gcloud_arguments)
    reject_interpolated_settings(project)
    committed = project.read_committed_variables()
    current = deployed.variables if deployed else frozendict()
    removals = [name for name in current if normalize_name(name) in committed]
    retained = {k: v for k, v in current.items() if k not in {*removals, *flags.remove_env_vars}}
    flag_secrets = parse_pairs(flags.update_secrets)
    bound_secrets = {**(deployed.secrets if deployed else {}), **flag_secrets}
    secret_updates = select_secrets(options, profile, bound_secrets)
    for name in (*secret_updates, CONVERSATION_KEYS, API_KEY):
        if committed.get(name):
            raise CommandError(f"settings.env is committed, and {name} is secret. Move it to .env.")

    uses_api_key = bool(options.api_key_secret) or API_KEY in options.secrets
    platform_defaults = {
        "GOOGLE_CLOUD_PROJECT": options.project,
        "GOOGLE_CLOUD_LOCATION": retained.get("GOOGLE_CLOUD_LOCATION") or "global",
        "GOOGLE_GENAI_USE_ENTERPRISE": "false" if uses_api_key else "true",
    }
    updates = {name: value for name, value in platform_defaults.items() if name not in committed}
    updates |= {name: value for name in FORWARDED_VARIABLES if (value := os.getenv(name))}
    flag_variables = parse_pairs(flags.update_env_vars)
    # gcloud rejects a name that its flags give two values.
    updates = {name: value for name, value in updates.items() if name not in flag_variables}
    variables = committed | retained | updates | flag_variables
    variables = {normalize_name(name): value for name, value in variables.items() if value}
    names = {*variables, *bound_secrets, *secret_updates}

    settings = validate_settings(variables)
    uses_events = bool(
        profile.handles_events or options.events or options.bucket or settings.queue_topic
    )
    uses_idempotency = uses_events or options.idempotency or settings.approvals
    store_defaults = {}
    if uses_idempotency and "AGENT_IDEMPOTENCY_URI" not in names:
        store_defaults["AGENT_IDEMPOTENCY_URI"] = options.resources.idempotency_bucket
    if uses_events and "AGENT_QUEUE_TOPIC" not in names and CONVERSATION_KEYS in names:
        store_defaults["AGENT_QUEUE_TOPIC"] = options.resources.topic
    return Configuration(
        variable_updates=updates | store_defaults,
        variable_removals=removals,
        secret_updates={k: v for k, v in secret_updates.items() if k not in flag_secrets},
        variable_names=frozenset({*names, *store_defaults}),
        settings=validate_settings(variables | store_defaults),
        uses_events=uses_events,
        uses_vertex=variables.get("GOOGLE_GENAI_USE_ENTERPRISE", "").lower() in {"1", "true"},
    )


def reject_interpolated_settings(project: Project) -> None:
    """Raise `CommandError` for an `AGENT_*` value in `settings.env` that contains `${NAME}`.

    The function would expand it in its own environment, so the deploy would check another value.
    """
    for name, value in read_env_file(project.settings_file, interpolate=False).items():
        if name.startswith("AGENT_") and "${" in value:
            raise CommandError(
                f"{name} in settings.env refers to a variable, which may have another value in the "
                "function. Write the value itself."
            )


def select_secrets(
    options: CloudOptions, profile: AgentProfile, bound_secrets: Mapping[str, str]
) -> dict[str, str]:
    """Map each secret variable to its secret's name. One in `bound_secrets` keeps its binding."""
    resources = options.resources
    variables = [*options.secrets, *(SLACK_VARIABLES if profile.uses_slack else ())]
    secrets = {v: resources.format_secret_name(v) for v in variables if v not in bound_secrets}
    if options.api_key_secret:
        secrets[API_KEY] = options.api_key_secret
    if options.conversation_secret != "":
        secrets[CONVERSATION_KEYS] = options.conversation_secret or resources.conversation_secret
    return secrets


def validate_settings(variables: Mapping[str, str]) -> Settings:
    """Parse the `AGENT_*` entries of `variables`, so that a bad value fails before the build."""
    values = {
        field: value.strip()
        for field in Settings.model_fields
        if (value := variables.get(f"AGENT_{field.upper()}"))
    }
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise CommandError(" ".join(map(describe_setting_error, error.errors()))) from None


def parse_gcloud_flags(gcloud_arguments: Sequence[str]) -> argparse.Namespace:
    """Parse those of the user's gcloud flags that affect the flags that a deploy chooses."""
    parser = argparse.ArgumentParser(prog="gcloud", add_help=False, allow_abbrev=False)
    for flag in ("--update-env-vars", "--remove-env-vars", "--update-secrets"):
        parser.add_argument(flag, type=split_gcloud_list, action="extend", default=[])
    parser.add_argument("--concurrency", type=int)
    return parser.parse_known_args(gcloud_arguments)[0]


def split_gcloud_list(text: str) -> list[str]:
    """Split a flag's value at commas, or at the delimiter in a leading `^DELIMITER^`."""
    match = re.fullmatch(r"\^([^^]+)\^(.*)", text, re.DOTALL)
    return match[2].split(match[1]) if match else text.split(",")


def parse_pairs(items: Sequence[str]) -> dict[str, str]:
    """Convert `NAME=VALUE` items to a dictionary."""
    return {name: value for name, _, value in (item.partition("=") for item in items)}
