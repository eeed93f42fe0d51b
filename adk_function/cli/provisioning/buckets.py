"""Cloud Storage buckets."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from adk_function.cli.gcloud import Gcloud, print_comment
from adk_function.cli.provisioning.accounts import grant_role
from adk_function.cli.resources import Resources

LIFECYCLE_FILE = Path(__file__).parents[1] / "templates" / "lifecycle.json"
"""Deletes a record after 40 days. A message may spend 7 days in its subscription, and then 31 days
as a dead letter, and `make redrive` needs its record to know whether it had a side effect."""


def get_bucket_uri(uri: str | None) -> str | None:
    """Return `gs://BUCKET` for a Cloud Storage `uri`, and None for any other."""
    parts = urlsplit(uri or "")
    return f"gs://{parts.netloc}" if parts.scheme == "gs" else None


def ensure_bucket(gcloud: Gcloud, bucket_uri: str, *flags: str) -> dict[str, Any] | None:
    """Create a private bucket with `flags`. If the project already has it, return its description.

    Bucket names are global, so a bucket of this name in another project is an error.
    """
    for bucket in gcloud.list_resources("storage", "buckets", "list"):
        if f"gs://{bucket['name']}" == bucket_uri:
            return bucket
    gcloud.run(
        *("storage", "buckets", "create", bucket_uri),
        *("--uniform-bucket-level-access", "--public-access-prevention", *flags),
    )
    return None


def grant_bucket_role(gcloud: Gcloud, email: str, role: str, bucket_uri: str) -> None:
    """Grant `roles/ROLE` to the account `email` on a bucket."""
    grant_role(gcloud, email, role, "storage buckets", bucket_uri, "--condition=None")


def set_up_idempotency_bucket(
    gcloud: Gcloud, resources: Resources, bucket_uri: str, *, has_dead_letters: bool
) -> None:
    """Create the default bucket, and let the function use `bucket_uri`.

    Any other bucket may hold the user's own objects, so its lifecycle is never changed.
    """
    print_comment("The bucket for idempotency records.")
    [rule] = json.loads(LIFECYCLE_FILE.read_text())["rule"]
    retention_days, lifecycle_flag = rule["condition"]["age"], f"--lifecycle-file={LIFECYCLE_FILE}"
    reminder = (
        f"Keep the records in {bucket_uri} for {retention_days} days, to outlive dead letters."
    )
    if bucket_uri != resources.idempotency_bucket:
        print_comment(reminder)
    elif bucket := ensure_bucket(
        gcloud, bucket_uri, f"--location={resources.region}", lifecycle_flag
    ):
        match bucket.get("lifecycle_config", {}).get("rule") if has_dead_letters else None:
            case [{"action": {"type": "Delete"}, "condition": {"age": age, **rest}}] if not rest:
                if age < retention_days:
                    gcloud.run("storage", "buckets", "update", bucket_uri, lifecycle_flag)
            case [_, *_]:
                print_comment(reminder)
    grant_bucket_role(gcloud, resources.runtime_account, "storage.objectUser", bucket_uri)
