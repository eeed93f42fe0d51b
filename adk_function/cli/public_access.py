"""Opening the function to callers that have no Google identity."""

from adk_function.cli.agent_profile import AgentProfile
from adk_function.cli.deployed_function import DeployedFunction
from adk_function.cli.errors import CommandError
from adk_function.cli.gcloud import Gcloud
from adk_function.cli.options import CloudOptions
from adk_function.cli.resources import Resources
from adk_function.server.origins import is_webhook_server
from adk_function.settings import Settings

IAM_DISABLED_ANNOTATION = "run.googleapis.com/invoker-iam-disabled"
PUBLIC_LABEL = "adk-function-public"
"""Marks a function that has ever been deployed with `PUBLIC=1`."""


def require_authentication(
    gcloud: Gcloud,
    options: CloudOptions,
    profile: AgentProfile,
    settings: Settings,
    deployed: DeployedFunction | None,
) -> None:
    """Raise `CommandError` if a deploy would leave the function public and unauthenticated.

    The IAM check stays disabled after `PUBLIC` is unset, so an earlier deploy's label counts too.
    """
    if is_caller_verified(profile, settings):
        return
    remedy = (
        "Set AGENT_AUTH_ISSUER and AGENT_AUTH_AUDIENCE in settings.env, or define "
        "authenticate_request. For a webhook, define a map_event that verifies the sender, and set "
        "AGENT_ROUTES=/events there."
        + (f"\nThe agent could not be inspected. {profile.error}" if profile.error else "")
    )
    if options.public:
        raise CommandError(f"PUBLIC=1 would let anyone run the agent as any user. {remedy}")
    resources = options.resources
    if deployed and PUBLIC_LABEL in deployed.labels and is_public(gcloud, resources):
        raise CommandError(
            "The function is still public, so this deploy would let anyone run the agent as any "
            f"user. {remedy}\nTo make it private instead: gcloud run services update "
            f"{resources.service} --project={resources.project} --region={resources.region} "
            "--invoker-iam-check"
        )


def is_caller_verified(profile: AgentProfile, settings: Settings) -> bool:
    """Return whether a function with `settings` verifies the caller on every route."""
    if "/events" in settings.routes and not profile.maps_all_events:
        return False  # Authentication does not cover /events if AGENT_ROUTES names it.
    return is_authentication_enabled(profile, settings) or is_webhook_server(settings)


def is_authentication_enabled(profile: AgentProfile, settings: Settings) -> bool:
    """Return whether a function with `settings` authenticates end users."""
    return bool(settings.auth_issuer or profile.authenticates_requests)


def is_public(gcloud: Gcloud, resources: Resources) -> bool:
    """Return whether the IAM check is disabled on the function's Cloud Run service."""
    service = gcloud.read_json(
        "run", "services", "describe", resources.service, f"--region={resources.region}"
    )
    annotations = service["metadata"].get("annotations", {}) if service else {}
    return annotations.get(IAM_DISABLED_ANNOTATION) == "true"


def ensure_public(gcloud: Gcloud, resources: Resources) -> None:
    """Disable the IAM check. Unlike a binding for `allUsers`, no domain restriction forbids it."""
    if not is_public(gcloud, resources):
        gcloud.run(
            *("run", "services", "update", resources.service),
            f"--region={resources.region}",
            "--no-invoker-iam-check",
        )
