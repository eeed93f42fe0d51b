"""The names of the Google Cloud resources that belong to one function."""

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Resources:
    """Derives each resource name from the project, the function's name and its region."""

    project: str
    function: str
    region: str

    @property
    def service(self) -> str:
        """The Cloud Run service behind the function."""
        return self.function.lower().replace("_", "-")

    @property
    def runtime_account(self) -> str:
        """The service account that the function runs as."""
        return self.format_account_email("")

    @property
    def build_account(self) -> str:
        """The service account that builds the function's image."""
        return self.format_account_email("-build")

    @property
    def push_account(self) -> str:
        """The service account with which Pub/Sub and Eventarc call the function."""
        return self.format_account_email("-push")

    @property
    def ci_account(self) -> str:
        """The service account that runs `cloudbuild.yaml`."""
        return self.format_account_email("-ci")

    @property
    def conversation_secret(self) -> str:
        """The secret that holds `AGENT_CONVERSATION_KEYS`."""
        return f"{self.function}-conversation-keys"

    @property
    def idempotency_bucket(self) -> str:
        """The URI of the bucket for idempotency records."""
        return f"gs://{self.project}-{self.function}-keys"

    @property
    def cloud_build_bucket(self) -> str:
        """The URI of the bucket to which `gcloud builds submit` uploads the source."""
        return f"gs://{self.project}_cloudbuild"

    @property
    def topic(self) -> str:
        """The topic for events and background jobs."""
        return f"projects/{self.project}/topics/{self.function}"

    @property
    def subscription(self) -> str:
        """The subscription that pushes `topic` to the function."""
        return f"projects/{self.project}/subscriptions/{self.function}"

    @property
    def dead_letter_topic(self) -> str:
        """The topic that receives a message after its last delivery attempt."""
        return f"{self.topic}-dead"

    @property
    def dead_letter_subscription(self) -> str:
        """The pull subscription that retains dead letters for `make redrive`."""
        return f"{self.subscription}-dead"

    def format_account_email(self, suffix: str) -> str:
        """Return the email address of the service account `function + suffix`."""
        return f"{self.function}{suffix}@{self.project}.iam.gserviceaccount.com"

    def format_secret_name(self, variable: str) -> str:
        """Return the name of the secret that holds the environment variable `variable`."""
        return f"{self.function}-{variable.lower().replace('_', '-')}"

    def format_trigger_name(self, bucket_name: str) -> str:
        """Return the name of a bucket's Eventarc trigger. A bucket's own name may be too long."""
        return f"{self.function}-{hashlib.sha256(bucket_name.encode()).hexdigest()[:8]}"


def format_pubsub_agent(project_number: str) -> str:
    """Return the email address of Pub/Sub's own service account in a project."""
    return f"service-{project_number}@gcp-sa-pubsub.iam.gserviceaccount.com"
