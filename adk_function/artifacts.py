"""ADK's artifact service on S3, for `s3://` URIs."""

from google.adk.artifacts import BaseArtifactService
from google.adk.features import FeatureName, override_feature_enabled

from adk_function.errors import require_extra
from adk_function.runtime.artifacts import UserScopedArtifacts


def s3_artifacts(uri: str) -> BaseArtifactService:
    """Create the artifact service for `uri`.

    It opens on first use because its thread would not survive the fork for `WORKERS`.
    """
    with require_extra("s3"):
        import s3fs  # type: ignore[import-untyped]  # noqa: F401
    from google.adk.integrations.fsspec import FsspecArtifactService

    override_feature_enabled(FeatureName.FSSPEC_ARTIFACT_SERVICE, True)  # It is experimental.
    return UserScopedArtifacts(lambda: FsspecArtifactService(uri))
