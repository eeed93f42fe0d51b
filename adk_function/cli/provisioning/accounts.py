"""APIs, service accounts and role bindings."""

from adk_function.cli.gcloud import Gcloud, print_comment
from adk_function.cli.resources import Resources

BUILD_SOURCE_BUCKET_PREFIXES = ("gcf-v2-sources", "gcf-v2-uploads", "run-sources")


def enable_apis(gcloud: Gcloud, *names: str) -> None:
    """Enable the API `NAME.googleapis.com` for each of `names`."""
    gcloud.run("services", "enable", *(f"{name}.googleapis.com" for name in names))


def ensure_accounts(gcloud: Gcloud, *emails: str) -> None:
    """Create each service account in `emails` that does not exist."""
    accounts = gcloud.list_resources("iam", "service-accounts", "list")
    for email in emails:
        if not any(account["email"] == email for account in accounts):
            gcloud.run("iam", "service-accounts", "create", email.partition("@")[0])


def grant_role(
    gcloud: Gcloud, email: str, role: str, group: str, resource: str, *flags: str
) -> None:
    """Grant `roles/ROLE` to the account `email` on `resource`, of the gcloud command `group`."""
    gcloud.run(
        *group.split(),
        *("add-iam-policy-binding", resource),
        *(f"--member=serviceAccount:{email}", f"--role=roles/{role}", *flags),
    )


def grant_project_role(gcloud: Gcloud, email: str, role: str, condition: str = "None") -> None:
    """Grant `roles/ROLE` to the account `email` on the project."""
    grant_role(gcloud, email, role, "projects", gcloud.project, f"--condition={condition}")


def set_up_accounts(gcloud: Gcloud, resources: Resources, *, uses_vertex: bool) -> None:
    """Create the runtime and build accounts, with their project roles."""
    print_comment("The accounts that run and build the function.")
    ensure_accounts(gcloud, resources.runtime_account, resources.build_account)
    if uses_vertex:
        enable_apis(gcloud, "aiplatform")
        grant_project_role(gcloud, resources.runtime_account, "aiplatform.user")
    grant_project_role(gcloud, resources.build_account, "logging.logWriter")
    grant_project_role(gcloud, resources.build_account, "artifactregistry.writer")
    # Without the condition, the build could also read the replies in the idempotency bucket.
    for prefix in BUILD_SOURCE_BUCKET_PREFIXES:
        expression = f"resource.name.startsWith('projects/_/buckets/{prefix}-')"
        condition = f"title={prefix},expression={expression}"
        grant_project_role(gcloud, resources.build_account, "storage.objectViewer", condition)
