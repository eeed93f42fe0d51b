"""The variables that configure the commands for Google Cloud, such as `PROJECT` and `DRY_RUN`."""

import os
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, PositiveInt, ValidationError

from adk_function.cli.errors import CommandError
from adk_function.cli.gcloud import Gcloud, run_gcloud
from adk_function.cli.project import Project
from adk_function.cli.resources import Resources
from adk_function.settings import COMMA_SEPARATED

type VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]
type BucketName = Annotated[
    str,
    Field(pattern=r"^[a-z0-9][-a-z0-9_.]+$"),
    BeforeValidator(lambda value: value.removeprefix("gs://").rstrip("/")),
]


class CloudOptions(BaseModel, frozen=True, alias_generator=str.upper):
    """Each field is read from the variable of that name in upper case. See docs/deploy.md."""

    project: str = Field(pattern=r"^[a-z0-9]([-a-z0-9.:]*[a-z0-9])?$")
    function: str = Field(default="adk-agent", pattern=r"^[A-Za-z][-\w]*$")
    region: str = Field(default="us-central1", pattern=r"^[a-z][-a-z0-9]*$")
    dry_run: bool = False
    api_key_secret: str | None = Field(default=None, pattern=r"^\w[-\w/]*$")
    conversation_secret: str | None = Field(default=None, pattern=r"^(\w[-\w/]*)?$")
    """None selects the default name, and "" deploys without conversation keys."""
    secrets: Annotated[list[VariableName], COMMA_SEPARATED] = []
    idempotency: bool = False
    events: bool = False
    bucket: BucketName | None = None
    public: bool = False
    cloud_build: bool = False
    concurrency: int | None = Field(default=None, ge=1, le=1000)
    max_instances: PositiveInt | None = None
    memory: str | None = None

    @property
    def resources(self) -> Resources:
        """The names of this function's resources."""
        return Resources(self.project, self.function, self.region)

    def create_gcloud(self) -> Gcloud:
        """Return a gcloud runner for `project`."""
        return Gcloud(self.project, self.dry_run)


def load_cloud_options(project: Project) -> CloudOptions:
    """Read the options from the environment, or else from `settings.env`.

    `PROJECT` defaults to gcloud's configured project. Raises `CommandError` for an invalid value.
    """
    committed = project.read_committed_variables()
    for name in ("BUCKET", "DRY_RUN"):  # In settings.env, these would be the agent's own variables.
        committed.pop(name, None)
    values = {
        name: value.strip()
        for source in (committed, os.environ)
        for name, value in source.items()
        if value.strip() or name == "CONVERSATION_SECRET"
    }
    values["PROJECT"] = values.get("PROJECT") or run_gcloud("config", "get", "project").strip()
    if not values["PROJECT"]:
        raise CommandError("Set PROJECT, or run: gcloud config set project YOUR_PROJECT")
    try:
        return CloudOptions.model_validate(values)
    except ValidationError as error:
        messages = (f"{item['loc'][0]}: {item['msg']}." for item in error.errors())
        raise CommandError(" ".join(messages)) from None
