"""Secrets in Secret Manager."""

import getpass
import os
import secrets
import sys
from collections.abc import Mapping

from adk_function.cli.configuration import CONVERSATION_KEYS
from adk_function.cli.errors import CommandError
from adk_function.cli.gcloud import Gcloud, print_comment
from adk_function.cli.provisioning.accounts import grant_role


def set_up_secrets(
    gcloud: Gcloud,
    account: str,
    secret_names: Mapping[str, str],
    local_variables: Mapping[str, str],
) -> None:
    """Create the secret of each variable in `secret_names`, and let `account` read it.

    A secret that has a version is never changed. One without a version is left by a failed
    `gcloud secrets create`, which makes two API calls, and gets its value now.
    """
    existing = {
        item["name"].rpartition("/")[2] for item in gcloud.list_resources("secrets", "list")
    }
    for variable, name in secret_names.items():
        print_comment(f"The secret for {variable}.")
        exists = name in existing or "/" in name  # A full resource name is in another project.
        if not (exists and gcloud.list_resources("secrets", "versions", "list", name, "--limit=1")):
            value = "" if gcloud.dry_run else obtain_value(variable, local_variables)
            action = ("versions", "add") if exists else ("create",)
            gcloud.run("secrets", *action, name, "--data-file=-", stdin=value)
        grant_role(gcloud, account, "secretmanager.secretAccessor", "secrets", name)


def obtain_value(variable: str, local_variables: Mapping[str, str]) -> str:
    """Generate a conversation key, or read `variable` from the environment, `.env` or a prompt."""
    if variable == CONVERSATION_KEYS:
        return secrets.token_hex(32)
    value = os.getenv(variable) or local_variables.get(variable, "")
    if not value and sys.stdin.isatty():
        value = getpass.getpass(f"{variable}: ")
    if not value.strip():
        raise CommandError(
            f"Set {variable} in .env or the environment, and run `make setup` again."
        )
    return value.strip()
