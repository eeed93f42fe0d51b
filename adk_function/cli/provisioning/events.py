"""Topics, subscriptions and the Eventarc trigger."""

from adk_function.cli.deployed_function import DeployedFunction
from adk_function.cli.gcloud import PROPAGATION_ERROR, Gcloud, print_comment
from adk_function.cli.provisioning.accounts import (
    enable_apis,
    ensure_accounts,
    grant_project_role,
    grant_role,
)
from adk_function.cli.provisioning.buckets import grant_bucket_role
from adk_function.cli.resources import Resources, format_pubsub_agent
from adk_function.cli.subscriptions import compute_ack_deadline, is_pushing_to, raise_ack_deadlines
from adk_function.models.delivery import DEFAULT_MAX_ATTEMPTS


def fetch_pubsub_agent(gcloud: Gcloud) -> str:
    """Return the account with which Pub/Sub moves dead letters and signs push requests."""
    project = gcloud.read_json("projects", "describe", gcloud.project)
    return format_pubsub_agent(project["projectNumber"] if project else "PROJECT_NUMBER")


def set_up_topics(gcloud: Gcloud, resources: Resources, topic: str, pubsub_agent: str) -> None:
    """Create `topic`, the dead-letter topic and its subscription, and the push account."""
    print_comment("The topics for events, background jobs and dead letters.")
    enable_apis(gcloud, "pubsub")
    ensure_accounts(gcloud, resources.push_account)
    topics = {item["name"] for item in gcloud.list_resources("pubsub", "topics", "list")}
    for name in (topic, resources.dead_letter_topic):
        if name not in topics and name.startswith(f"projects/{resources.project}/"):
            gcloud.run("pubsub", "topics", "create", name)
    subscriptions = gcloud.list_resources("pubsub", "subscriptions", "list")
    if not any(item["name"] == resources.dead_letter_subscription for item in subscriptions):
        gcloud.run(
            *("pubsub", "subscriptions", "create", resources.dead_letter_subscription),
            f"--topic={resources.dead_letter_topic}",
            *("--expiration-period=never", "--message-retention-duration=31d"),
        )
    grant_role(gcloud, resources.runtime_account, "pubsub.publisher", "pubsub topics", topic)
    grant_role(
        gcloud, pubsub_agent, "pubsub.publisher", "pubsub topics", resources.dead_letter_topic
    )
    token_role = "iam.serviceAccountTokenCreator"  # Projects from before 2021 lack it by default.
    grant_role(gcloud, pubsub_agent, token_role, "iam service-accounts", resources.push_account)


def build_delivery_flags(resources: Resources, function: DeployedFunction) -> list[str]:
    """Return the ack deadline, retry and dead-letter flags of a push subscription."""
    return [
        f"--ack-deadline={compute_ack_deadline(function)}",
        *("--min-retry-delay=30s", "--max-retry-delay=600s"),
        f"--dead-letter-topic={resources.dead_letter_topic}",
        f"--max-delivery-attempts={DEFAULT_MAX_ATTEMPTS}",
    ]


def ensure_push_subscription(
    gcloud: Gcloud, resources: Resources, function: DeployedFunction, topic: str
) -> str:
    """Return the name of the subscription that pushes `topic` to `function`, creating it if needed.

    One of any name is adopted, because a second subscription would run each event twice.
    """
    print_comment("The subscription that pushes events and jobs to the function.")
    region_flag = f"--region={resources.region}"
    push_account = resources.push_account
    grant_role(gcloud, push_account, "run.invoker", "run services", resources.service, region_flag)
    for subscription in gcloud.list_resources("pubsub", "subscriptions", "list"):
        if subscription["topic"] == topic and is_pushing_to(subscription, function):
            raise_ack_deadlines(gcloud, function, [subscription])
            return str(subscription["name"])
    url = function.urls[0]
    gcloud.run(
        *("pubsub", "subscriptions", "create", resources.subscription),
        *(f"--topic={topic}", "--expiration-period=never", f"--push-endpoint={url}/events"),
        *(f"--push-auth-service-account={push_account}", f"--push-auth-token-audience={url}"),
        *build_delivery_flags(resources, function),
    )
    return resources.subscription


def ensure_bucket_trigger(
    gcloud: Gcloud, resources: Resources, function: DeployedFunction, bucket_name: str
) -> str:
    """Send each new object in a bucket to `function`. Return the trigger's subscription."""
    print_comment(f"The trigger for new objects in gs://{bucket_name}.")
    bucket = gcloud.read_json("storage", "buckets", "describe", f"gs://{bucket_name}")
    location_flag = f"--location={bucket['location'].lower() if bucket else resources.region}"
    enable_apis(gcloud, "eventarc")
    storage_agent = gcloud.read_text("storage", "service-agent") or "STORAGE_SERVICE_AGENT"
    grant_project_role(gcloud, storage_agent, "pubsub.publisher")
    grant_project_role(gcloud, resources.push_account, "eventarc.eventReceiver")
    runtime_account = resources.runtime_account
    grant_bucket_role(gcloud, runtime_account, "storage.objectViewer", f"gs://{bucket_name}")

    filters = {"type": "google.cloud.storage.object.v1.finalized", "bucket": bucket_name}
    for trigger in gcloud.list_resources("eventarc", "triggers", "list", location_flag):
        destination = trigger["destination"].get("cloudRun", {})
        if (
            (destination.get("service"), destination.get("region"))
            == (resources.service, resources.region)
        ) and {item["attribute"]: item["value"] for item in trigger["eventFilters"]} == filters:
            name = trigger["name"].rpartition("/")[2]
            break
    else:
        name = resources.format_trigger_name(bucket_name)
        gcloud.run(
            *("eventarc", "triggers", "create", name, location_flag),
            f"--service-account={resources.push_account}",
            f"--destination-run-service={resources.service}",
            f"--destination-run-region={resources.region}",
            "--destination-run-path=/events",
            *(f"--event-filters={attribute}={value}" for attribute, value in filters.items()),
        )
    subscription = gcloud.read_text(
        *("eventarc", "triggers", "describe", name, location_flag),
        "--format=value(transport.pubsub.subscription)",
        retry_on=PROPAGATION_ERROR,
    )
    subscription = "TRIGGER_SUBSCRIPTION" if gcloud.dry_run else subscription
    # Eventarc's own subscription waits only 10 s for a response, and has no dead-letter topic.
    delivery_flags = build_delivery_flags(resources, function)
    gcloud.run("pubsub", "subscriptions", "update", subscription, *delivery_flags)
    return subscription
