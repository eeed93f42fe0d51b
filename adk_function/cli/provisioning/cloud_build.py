"""The account that runs `cloudbuild.yaml`."""

from collections.abc import Sequence

from adk_function.cli.gcloud import Gcloud, print_comment
from adk_function.cli.provisioning.accounts import ensure_accounts, grant_project_role, grant_role
from adk_function.cli.provisioning.buckets import ensure_bucket, grant_bucket_role
from adk_function.cli.resources import Resources


def set_up_cloud_build(gcloud: Gcloud, resources: Resources, subscriptions: Sequence[str]) -> None:
    """Create an account that can deploy the function and update its push `subscriptions`."""
    print_comment("The account that deploys from Cloud Build.")
    account = resources.ci_account
    ensure_accounts(gcloud, account)
    grant_project_role(gcloud, account, "cloudfunctions.developer")
    grant_project_role(gcloud, account, "logging.logWriter")
    ensure_bucket(gcloud, resources.cloud_build_bucket)
    grant_bucket_role(gcloud, account, "storage.objectViewer", resources.cloud_build_bucket)
    for target in (resources.runtime_account, resources.build_account):
        grant_role(gcloud, account, "iam.serviceAccountUser", "iam service-accounts", target)
    if subscriptions:
        grant_project_role(gcloud, account, "pubsub.viewer")
    for subscription in subscriptions:
        grant_role(gcloud, account, "pubsub.editor", "pubsub subscriptions", subscription)
    print_comment(
        f"To start a build: gcloud builds submit --project={resources.project} "
        f"--service-account=projects/{resources.project}/serviceAccounts/{account} "
        f"--substitutions=_FUNCTION={resources.function},_REGION={resources.region}"
    )
