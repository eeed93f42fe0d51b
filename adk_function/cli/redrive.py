"""`adk-function redrive`: sending the dead letters to the function again.

Each is posted to the function directly. Publishing it would give it a new id, and would also send
it to every other subscription of its topic.
"""

import argparse
import asyncio
import secrets
import time
from collections.abc import Iterator
from itertools import batched
from typing import Any

import httpx

from adk_function.background.push import read_message_identity
from adk_function.cancellation import STORE_TIMEOUT_SECONDS
from adk_function.cli.dead_letters import DeadLetter, Push
from adk_function.cli.deployed_function import DeployedFunction, fetch_deployed_function
from adk_function.cli.errors import CommandError
from adk_function.cli.gcloud import Gcloud, run_gcloud
from adk_function.cli.options import load_cloud_options
from adk_function.cli.project import Project
from adk_function.cli.subscriptions import MAX_ACK_DEADLINE_SECONDS, is_pushing_to
from adk_function.errors import ProblemError
from adk_function.idempotency.bucket import Bucket
from adk_function.idempotency.redrive import REDRIVE_HEADER, RedriveStore
from adk_function.models.event_run import RedriveGrant

BATCH_SIZE = 10
"""How many dead letters are sent at the same time."""
GRANT_SECONDS = 3600
RESERVED_HEADERS = {"authorization", "content-length", "host", "transfer-encoding"}
"""A message's attributes must not replace these in an unwrapped push."""
FORCE_HINT = "It may have had a side effect. To run it anyway: make redrive ARGS=--force"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("ids", nargs="*", metavar="ID", help="send only these dead letters")
    parser.add_argument("--list", action="store_true", help="list them, and send none")
    parser.add_argument(
        "--force", action="store_true", help="also run those that may have had a side effect"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Send the dead letters again. Raises `CommandError` if any of them is not handled."""
    project = Project.from_working_directory()
    options = load_cloud_options(project)
    gcloud = Gcloud(options.project)
    function = fetch_deployed_function(gcloud, options.resources)
    # A deploy uploads settings.env, and does not copy it to the function's variables.
    variables = {**project.read_committed_variables(), **(function.variables if function else {})}
    if not (function and function.urls and (store_uri := variables.get("AGENT_IDEMPOTENCY_URI"))):
        raise CommandError(
            f"No function {options.function} with AGENT_IDEMPOTENCY_URI is deployed in "
            f"{options.region}. Check FUNCTION and REGION."
        )
    queue = DeadLetterQueue(gcloud, options.resources.dead_letter_subscription)
    sender = None
    if not (arguments.list or options.dry_run):
        sender = Sender(gcloud, function, store_uri, force=arguments.force)
    selected_count = handled_count = 0
    try:
        for batch in queue.iter_batches():
            letters = [
                each for each in batch if not arguments.ids or each.message_id in arguments.ids
            ]
            selected_count += len(letters)
            if sender and letters:
                letters = asyncio.run(sender.send_letters(letters))
                queue.acknowledge_letters(letters)
                handled_count += len(letters)
            elif letters:
                print(*(letter.format_summary() for letter in letters), sep="\n")
    finally:
        queue.release_letters()
    print(f"Dead letters: {selected_count} found, {handled_count} handled.")
    if sender and handled_count < selected_count:
        raise CommandError("The others stay in the dead-letter subscription.")


class DeadLetterQueue:
    """Pulls from `subscription`, and holds each message until it is acknowledged or released."""

    def __init__(self, gcloud: Gcloud, subscription: str) -> None:
        self.gcloud, self.subscription = gcloud, subscription
        self.ack_ids: dict[str, str] = {}
        """The latest ack id of each held message, by message id."""

    def iter_batches(self) -> Iterator[list[DeadLetter]]:
        """Yield each dead letter once, until a pull returns none."""
        pull = ("pubsub", "subscriptions", "pull", self.subscription, f"--limit={BATCH_SIZE}")
        seen_ids: set[str] = set()
        while received := self.gcloud.read_json(*pull):
            parsed = map(DeadLetter.from_received_message, received)
            letters = {letter.message_id: letter for letter in parsed}
            self.ack_ids |= {message_id: each.ack_id for message_id, each in letters.items()}
            self.set_ack_deadline(list(letters), MAX_ACK_DEADLINE_SECONDS)
            yield [each for message_id, each in letters.items() if message_id not in seen_ids]
            seen_ids.update(letters)

    def acknowledge_letters(self, letters: list[DeadLetter]) -> None:
        """Remove `letters` from the subscription."""
        self.run_on_messages("ack", [letter.message_id for letter in letters])
        for letter in letters:
            del self.ack_ids[letter.message_id]

    def release_letters(self) -> None:
        """Make every held message available to the next pull."""
        self.set_ack_deadline(list(self.ack_ids), 0)

    def set_ack_deadline(self, message_ids: list[str], seconds: int) -> None:
        """Keep these messages from other pulls for `seconds`."""
        flag = f"--ack-deadline={seconds}"
        self.run_on_messages("modify-message-ack-deadline", message_ids, flag)

    def run_on_messages(self, command: str, message_ids: list[str], *flags: str) -> None:
        """Run a `gcloud pubsub subscriptions` command that takes ack ids, without printing it."""
        for group in batched(message_ids, 100, strict=False):  # A command line has a size limit.
            ack_ids = ",".join(self.ack_ids[message_id] for message_id in group)
            arguments = (command, self.subscription, f"--ack-ids={ack_ids}", *flags)
            self.gcloud.read_text("pubsub", "subscriptions", *arguments)


class Sender:
    """Posts dead letters to `function`, each with a grant in its idempotency store, `store_uri`."""

    def __init__(
        self, gcloud: Gcloud, function: DeployedFunction, store_uri: str, *, force: bool
    ) -> None:
        self.function, self.store_uri, self.force = function, store_uri, force
        self.redrive_id = secrets.token_hex(16)
        self.subscriptions = {
            subscription["name"]: subscription
            for subscription in gcloud.list_resources("pubsub", "subscriptions", "list")
            if is_pushing_to(subscription, function)
        }

    async def send_letters(self, letters: list[DeadLetter]) -> list[DeadLetter]:
        """Send `letters` concurrently, print each result, and return those that were handled."""
        options: dict[str, Any] = {}
        if self.store_uri.startswith("gs://"):  # Use gcloud's account, as every other step does.
            token = run_gcloud("auth", "print-access-token").strip()
            options["credential_provider"] = lambda: {"token": token, "expires_at": None}
        store = RedriveStore(Bucket(self.store_uri, **options), STORE_TIMEOUT_SECONDS)
        identity_token = run_gcloud("auth", "print-identity-token").strip()
        async with httpx.AsyncClient(
            headers={"authorization": f"Bearer {identity_token}"},
            timeout=self.function.timeout_seconds + STORE_TIMEOUT_SECONDS,
        ) as client:
            errors = await asyncio.gather(*(self.send_letter(x, store, client) for x in letters))
        for letter, error in zip(letters, errors, strict=True):
            print(f"{letter.format_summary()}: {error or 'handled'}", flush=True)
        return [letter for letter, error in zip(letters, errors, strict=True) if not error]

    async def send_letter(
        self, letter: DeadLetter, store: RedriveStore, client: httpx.AsyncClient
    ) -> str | None:
        """Send `letter` under its original id. Return why it was not handled, or None."""
        if not (subscription := self.subscriptions.get(letter.subscription)):
            return "not sent, because its subscription does not push to this function."
        url = subscription["pushConfig"]["pushEndpoint"]
        url = httpx.URL(url).copy_remove_param("__GCP_CloudEventsMode")
        try:
            identity = read_message_identity(*letter.build_push(subscription, letter.message_id))
            original_ids = await store.list_message_ids(identity.fingerprint) if identity else []
            errors = []
            for message_id in original_ids or [letter.message_id]:
                push = letter.build_push(subscription, message_id)
                headers = await self.authorize_push(push, store, has_original_id=bool(original_ids))
                response = await client.post(url, headers=headers, content=push.body)
                errors.append(describe_failure(response))
        except ProblemError:
            hint = "You need roles/storage.objectUser on it."
            return f"not sent, because {self.store_uri} failed. {hint}"
        except httpx.HTTPError as error:
            return f"no response ({type(error).__name__})."
        return next(filter(None, errors), None)

    async def authorize_push(
        self, push: Push, store: RedriveStore, *, has_original_id: bool
    ) -> dict[bytes, bytes]:
        """Store a grant for `push`, and return its headers with the grant's token."""
        token = secrets.token_urlsafe()
        grant = RedriveGrant(
            redrive_id=self.redrive_id,
            force=self.force,
            has_original_id=has_original_id,
            expires_at=time.time() + GRANT_SECONDS,
        )
        await store.save_grant(token, push.body, grant)
        headers = push.headers | {REDRIVE_HEADER: token}
        return {
            name.encode(): value.encode("latin-1")
            for name, value in headers.items()
            if name not in RESERVED_HEADERS
        }


def describe_failure(response: httpx.Response) -> str | None:
    """Return why the function did not acknowledge a push, or None if it did."""
    if response.is_success:
        return None
    if not response.headers.get("content-type", "").startswith("application/problem+json"):
        hint = " You need roles/run.invoker." if response.status_code in {401, 403} else ""
        return f"HTTP {response.status_code}.{hint}"
    failure = response.json()
    is_stored = "idempotent-replayed" in response.headers and not failure["retryable"]
    detail = FORCE_HINT if is_stored or failure["code"] == "outcome_unknown" else failure["detail"]
    return f"{failure['code']} in request {failure['request_id']}. {detail}"
