"""Reading the configuration of the function that is deployed now."""

from dataclasses import dataclass

from adk_function.cli.errors import CommandError
from adk_function.cli.gcloud import Gcloud, GcloudError
from adk_function.cli.resources import Resources


@dataclass(frozen=True, kw_only=True)
class DeployedFunction:
    """The parts of `gcloud functions describe` that the commands use."""

    urls: tuple[str, ...]
    """The Cloud Run URL, then the cloudfunctions.net URL. Empty if no deploy has succeeded."""
    timeout_seconds: int
    labels: frozendict[str, str] = frozendict()
    variables: frozendict[str, str] = frozendict()
    secrets: frozendict[str, str] = frozendict()
    """The name of the secret that each secret variable is bound to."""


def fetch_deployed_function(gcloud: Gcloud, resources: Resources) -> DeployedFunction | None:
    """Describe the function. Return None if it does not exist, and in a dry run.

    Any other failure raises `CommandError`, so that a deployed setting is never taken for unset.
    """
    try:
        description = gcloud.read_json(
            "functions", "describe", resources.function, f"--region={resources.region}"
        )
    except GcloudError as error:
        if "status=[404]" in error.stderr:
            return None
        raise CommandError(
            f"{error}\nThe deployed settings cannot be read. In a new project, run `make setup`."
        ) from None
    if description is None:
        return None
    service = description.get("serviceConfig", {})
    urls = (service["uri"], description.get("url")) if service.get("uri") else ()
    bindings = service.get("secretEnvironmentVariables", ())
    return DeployedFunction(
        urls=tuple(filter(None, urls)),
        timeout_seconds=service.get("timeoutSeconds", 0),
        labels=frozendict(description.get("labels", {})),
        variables=frozendict(service.get("environmentVariables", {})),
        secrets=frozendict({binding["key"]: binding["secret"] for binding in bindings}),
    )
