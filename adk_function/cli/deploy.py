"""`adk-function deploy`: run `gcloud functions deploy` with flags that suit the agent."""

import argparse
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from adk_function.cli.agent_profile import AgentProfile, inspect_agent
from adk_function.cli.configuration import (
    MODEL_VARIABLES,
    Configuration,
    build_configuration,
    parse_gcloud_flags,
)
from adk_function.cli.deployed_function import DeployedFunction, fetch_deployed_function
from adk_function.cli.errors import CommandError
from adk_function.cli.gcloud import Gcloud, GcloudError, print_comment
from adk_function.cli.options import CloudOptions, load_cloud_options
from adk_function.cli.project import Project
from adk_function.cli.public_access import PUBLIC_LABEL, ensure_public, require_authentication
from adk_function.cli.scaling import choose_scaling
from adk_function.cli.subscriptions import is_pushing_to, raise_ack_deadlines
from adk_function.cli.upload import check_upload
from adk_function.settings import describe_misspelled_settings

MAX_TIMEOUT_SECONDS = 3600
TIMEOUT_MARGIN_SECONDS = 30
SOURCE_DATE_EPOCH = 315532801
"""The build compiles the source and then resets each file's date to this value. With the variable
set, Python validates bytecode by hash instead of by date, so a cold start compiles nothing."""
NEW_ACCOUNT_ERROR = re.compile(
    r"missing permission on the build service account|Permission denied on secret"
    r"|service account \S+ (does not exist|was not found)",
    re.IGNORECASE,
)
"""How a first deploy fails while the role bindings from `make setup` propagate."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "gcloud_arguments", nargs="*", help="after `--`: more flags for `gcloud functions deploy`"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Deploy the project in the working directory."""
    project = Project.from_working_directory()
    options = load_cloud_options(project)
    profile, gcloud = inspect_agent(project), options.create_gcloud()
    deploy_project(project, options, profile, gcloud, arguments.gcloud_arguments)


def deploy_project(
    project: Project,
    options: CloudOptions,
    profile: AgentProfile,
    gcloud: Gcloud,
    gcloud_arguments: Sequence[str],
) -> None:
    """Deploy the function, and then update the subscriptions that push to it."""
    if profile.has_syntax_error:
        raise CommandError(f"{profile.error}\nThe function cannot start, so it was not deployed.")
    if profile.error:
        print_comment(
            f"Warning: {profile.error}\n"
            "Unless the cause is specific to this machine, the function will fail to start."
        )
    deployment = Deployment.create_plan(project, options, profile, gcloud, gcloud_arguments)
    function = deploy_function(deployment)
    if "AGENT_IDEMPOTENCY_URI" in deployment.configuration.variable_names:  # /events needs it.
        update_subscriptions(deployment, function)


@dataclass(frozen=True)
class Deployment:
    """The inputs of a deploy."""

    project: Project
    options: CloudOptions
    profile: AgentProfile
    gcloud: Gcloud
    gcloud_arguments: Sequence[str]
    current_function: DeployedFunction | None
    configuration: Configuration

    @classmethod
    def create_plan(
        cls,
        project: Project,
        options: CloudOptions,
        profile: AgentProfile,
        gcloud: Gcloud,
        gcloud_arguments: Sequence[str],
    ) -> Self:
        """Read what is deployed and validate the new configuration. Raises `CommandError`."""
        current = fetch_deployed_function(gcloud, options.resources)
        configuration = build_configuration(project, options, profile, current, gcloud_arguments)
        require_authentication(gcloud, options, profile, configuration.settings, current)
        return cls(project, options, profile, gcloud, gcloud_arguments, current, configuration)

    @property
    def timeout_seconds(self) -> int:
        """The platform's timeout, which leaves time to store the outcome after the deadline."""
        deadline_seconds = int(self.configuration.settings.deadline_seconds)
        return min(deadline_seconds + TIMEOUT_MARGIN_SECONDS, MAX_TIMEOUT_SECONDS)


def deploy_function(deployment: Deployment) -> DeployedFunction:
    """Deploy the function, make it public if the options say so, and return it."""
    gcloud, resources = deployment.gcloud, deployment.options.resources
    if not gcloud.dry_run:
        check_upload(gcloud, deployment.project)
    print_settings_report(deployment)
    is_first_deploy = not (deployment.current_function and deployment.current_function.urls)
    gcloud.run(
        *build_deploy_arguments(deployment),
        retry_on=NEW_ACCOUNT_ERROR if is_first_deploy else None,
        show_progress=True,
    )
    function = fetch_deployed_function(gcloud, resources) or DeployedFunction(
        urls=("https://FUNCTION_URL",), timeout_seconds=deployment.timeout_seconds
    )
    if deployment.options.public:
        ensure_public(gcloud, resources)
    return function


def build_deploy_arguments(deployment: Deployment) -> list[str]:
    """Return the arguments of `gcloud functions deploy`, and print the reason for its scaling.

    With `--quiet`, a new function is private. `--no-allow-unauthenticated` would add nothing, and
    on a second deploy it sets the IAM policy, which the deployer's role does not permit.
    """
    options, configuration = deployment.options, deployment.configuration
    resources = options.resources
    concurrency_flag = parse_gcloud_flags(deployment.gcloud_arguments).concurrency
    scaling = choose_scaling(options, deployment.profile, configuration.settings, concurrency_flag)
    print_comment(f"The concurrency is {scaling.concurrency}. {scaling.reason}")
    secrets = {name: f"{secret}:latest" for name, secret in configuration.secret_updates.items()}
    flags = {
        "region": resources.region,
        "runtime": deployment.project.read_runtime(),
        "source": ".",
        "entry-point": "handle",
        "service-account": resources.runtime_account,
        "build-service-account": (
            f"projects/{resources.project}/serviceAccounts/{resources.build_account}"
        ),
        "cpu": 1,
        "memory": scaling.memory,
        "concurrency": scaling.concurrency,
        "max-instances": scaling.max_instances,
        "timeout": f"{deployment.timeout_seconds}s",
        "update-build-env-vars": f"SOURCE_DATE_EPOCH={SOURCE_DATE_EPOCH}",
        "update-labels": f"{PUBLIC_LABEL}=true" if options.public else None,
        "remove-env-vars": ",".join(configuration.variable_removals),
        "update-env-vars": format_pairs(configuration.variable_updates),
        "update-secrets": format_pairs(secrets),
    }
    return [
        *("functions", "deploy", resources.function, "--gen2", "--trigger-http"),
        *(f"--{name}={value}" for name, value in flags.items() if value),
        *deployment.gcloud_arguments,
    ]


def format_pairs(pairs: Mapping[str, str]) -> str:
    """Format `pairs` as the value of a gcloud flag."""
    return ",".join(f"{name}={value}" for name, value in pairs.items())


def print_settings_report(deployment: Deployment) -> None:
    """Print which settings are deployed from `settings.env`, and which stay on this machine."""
    project, configuration = deployment.project, deployment.configuration
    if committed := project.read_committed_variables():
        print_comment(f"settings.env is deployed with the source. It sets {', '.join(committed)}.")
    provided_names = configuration.variable_names | MODEL_VARIABLES
    local_names = [
        name
        for name, value in project.read_local_variables().items()
        if value and name not in provided_names
    ]
    for warning in describe_misspelled_settings(sorted({*provided_names, *local_names})):
        print_comment(f"Warning: {warning}")
    if local_names:
        print_comment(
            f"Warning: .env is not deployed, and only it sets {', '.join(local_names)}. To deploy "
            "a variable, move it to settings.env, or name it in SECRETS."
        )
    if configuration.settings.deadline_seconds + TIMEOUT_MARGIN_SECONDS > MAX_TIMEOUT_SECONDS:
        print_comment(
            f"Warning: the platform stops a request at {MAX_TIMEOUT_SECONDS} s, so a request that "
            "reaches AGENT_DEADLINE_SECONDS may get no reply."
        )


def update_subscriptions(deployment: Deployment, function: DeployedFunction) -> None:
    """Keep the ack deadline of each subscription that pushes to `function` above its timeout."""
    gcloud = deployment.gcloud
    if gcloud.dry_run:
        if deployment.configuration.uses_events:
            subscription = {"name": deployment.options.resources.subscription}
            raise_ack_deadlines(gcloud, function, [subscription])
        return
    try:
        subscriptions = gcloud.read_json("pubsub", "subscriptions", "list")
    except GcloudError as error:
        if "SERVICE_DISABLED" not in error.stderr:
            print_comment(f"Warning: the ack deadlines could not be checked. {error}")
        return
    raise_ack_deadlines(gcloud, function, [s for s in subscriptions if is_pushing_to(s, function)])
