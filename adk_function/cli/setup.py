"""`adk-function setup`: create what the agent and its settings need on Google Cloud."""

import argparse
import re
from collections.abc import Sequence

from dotenv import set_key

from adk_function.cli.agent_profile import AgentProfile, inspect_agent
from adk_function.cli.deploy import Deployment, deploy_function
from adk_function.cli.deploy import add_arguments as add_arguments
from adk_function.cli.deployed_function import DeployedFunction
from adk_function.cli.errors import CommandError
from adk_function.cli.gcloud import Gcloud, print_comment
from adk_function.cli.options import CloudOptions, load_cloud_options
from adk_function.cli.project import Project
from adk_function.cli.provisioning.accounts import enable_apis, grant_role, set_up_accounts
from adk_function.cli.provisioning.buckets import (
    get_bucket_uri,
    grant_bucket_role,
    set_up_idempotency_bucket,
)
from adk_function.cli.provisioning.cloud_build import set_up_cloud_build
from adk_function.cli.provisioning.events import (
    ensure_bucket_trigger,
    ensure_push_subscription,
    fetch_pubsub_agent,
    set_up_topics,
)
from adk_function.cli.provisioning.secrets import set_up_secrets
from adk_function.cli.public_access import is_authentication_enabled, is_public
from adk_function.settings import Settings

BASE_APIS = (
    *("artifactregistry", "cloudbuild", "cloudfunctions", "cloudresourcemanager"),
    *("iam", "logging", "run", "secretmanager"),
)


def run_command(arguments: argparse.Namespace) -> None:
    """Set up the project in the working directory."""
    project = Project.from_working_directory()
    options = load_cloud_options(project)
    profile, gcloud = inspect_agent(project), options.create_gcloud()
    set_up_project(project, options, profile, gcloud, arguments.gcloud_arguments)


def set_up_project(
    project: Project,
    options: CloudOptions,
    profile: AgentProfile,
    gcloud: Gcloud,
    gcloud_arguments: Sequence[str],
) -> None:
    """Run every step that applies. `gcloud_arguments` are for the deploy, if one is needed."""
    resources = options.resources
    if not re.fullmatch(r"[a-z][-a-z0-9]{4,22}[a-z0-9]", options.function):
        raise CommandError(
            "FUNCTION also names service accounts, so it must have 6 to 24 lower-case letters, "
            "digits and hyphens."
        )
    if profile.error:
        raise CommandError(f"The agent could not be inspected. {profile.error}")

    print_comment("The APIs that every function needs.")
    enable_apis(gcloud, *BASE_APIS)
    # Waits until the API is usable.
    gcloud.list_resources("functions", "list", "--v2", f"--regions={options.region}", "--limit=1")
    deployment = Deployment.create_plan(project, options, profile, gcloud, gcloud_arguments)
    configuration, settings = deployment.configuration, deployment.configuration.settings
    idempotency_bucket = get_bucket_uri(settings.idempotency_uri)
    artifact_bucket = get_bucket_uri(settings.artifact_uri)
    if options.bucket:
        validate_trigger_bucket(options.bucket, profile, settings)
    if not gcloud.dry_run:
        save_options(project, options)

    set_up_accounts(gcloud, resources, uses_vertex=configuration.uses_vertex)
    account = resources.runtime_account
    set_up_secrets(gcloud, account, configuration.secret_updates, project.read_local_variables())
    if idempotency_bucket:
        set_up_idempotency_bucket(
            gcloud, resources, idempotency_bucket, has_dead_letters=configuration.uses_events
        )
    if artifact_bucket:
        print_comment("Access to the bucket in AGENT_ARTIFACT_URI.")
        grant_bucket_role(gcloud, account, "storage.objectUser", artifact_bucket)
    subscriptions = []
    if configuration.uses_events:
        subscriptions = set_up_events(deployment)
    elif options.public:
        ensure_deployed(deployment)
    if options.cloud_build:
        set_up_cloud_build(gcloud, resources, subscriptions)
    next_step = f"Done. Next, run `{format_deploy_command(project, options)}`."
    print_comment("Nothing was changed." if gcloud.dry_run else next_step)


def validate_trigger_bucket(bucket_name: str, profile: AgentProfile, settings: Settings) -> None:
    """Raise `CommandError` if the function writes to `bucket_name`, or would reject its events."""
    output_buckets = map(get_bucket_uri, (settings.idempotency_uri, settings.artifact_uri))
    if f"gs://{bucket_name}" in output_buckets:
        raise CommandError("The function writes to BUCKET, so each run would trigger another.")
    has_restricted_routes = settings.routes or is_authentication_enabled(profile, settings)
    if has_restricted_routes and "/events" not in settings.routes:
        raise CommandError(
            "The function would reject the events of BUCKET. List /events in AGENT_ROUTES, in "
            "settings.env. If the function is public, its map_event must verify the sender."
        )


def format_deploy_command(project: Project, options: CloudOptions) -> str:
    """Return the command that deploys to the target of `options`.

    The target is not saved in `settings.env`, because one project may have several.
    """
    committed = project.read_committed_variables()
    assignments = [
        f"{name}={value}"
        for name, value in options.model_dump(by_alias=True, exclude_unset=True).items()
        if name in {"PROJECT", "FUNCTION", "REGION"} and committed.get(name) != value
    ]
    return " ".join(["make deploy", *assignments])


def set_up_events(deployment: Deployment) -> list[str]:
    """Create the topics, the subscription and any trigger. Return the push subscriptions."""
    gcloud, options = deployment.gcloud, deployment.options
    resources = options.resources
    topic = deployment.configuration.settings.queue_topic or resources.topic
    pubsub_agent = fetch_pubsub_agent(gcloud)
    set_up_topics(gcloud, resources, topic, pubsub_agent)
    function = ensure_deployed(deployment)
    subscriptions = [ensure_push_subscription(gcloud, resources, function, topic)]
    if options.bucket:
        subscriptions.append(ensure_bucket_trigger(gcloud, resources, function, options.bucket))
    for subscription in subscriptions:
        grant_role(gcloud, pubsub_agent, "pubsub.subscriber", "pubsub subscriptions", subscription)
    return subscriptions


def ensure_deployed(deployment: Deployment) -> DeployedFunction:
    """Return the function, and deploy it first if it does not exist or is about to become public.

    The revision that is deployed now may not authenticate callers, so it is never made public.
    """
    options, function = deployment.options, deployment.current_function
    gcloud, resources = deployment.gcloud, options.resources
    if function and function.urls and (not options.public or is_public(gcloud, resources)):
        return function
    print_comment("The remaining steps need the function, so it is deployed now.")
    return deploy_function(deployment)


def save_options(project: Project, options: CloudOptions) -> None:
    """Record in `settings.env` the options that every later deploy must repeat."""
    committed = project.read_committed_variables()
    values = {
        "API_KEY_SECRET": options.api_key_secret,
        "CONVERSATION_SECRET": options.conversation_secret,
        "SECRETS": ",".join(options.secrets) or None,
        "IDEMPOTENCY": "1" if options.idempotency else None,
        "EVENTS": "1" if options.events or options.bucket else None,
        "PUBLIC": "1" if options.public else None,
    }
    for name, value in values.items():
        if value is not None and committed.get(name) != value:
            set_key(project.settings_file, name, value, quote_mode="never")
            print_comment(f"Saved {name}={value} in settings.env, for `make deploy`. Commit it.")
