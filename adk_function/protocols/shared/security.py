"""Describing end-user authentication, for the A2A card and the OpenAPI document."""

from adk_function.protocols.encoding import Json
from adk_function.runtime.loader import AgentFolder
from adk_function.settings import IAP_ISSUER, Settings


def describe_end_user_scheme(agent: AgentFolder, settings: Settings) -> Json | None:
    """Return the fields of the HTTP security scheme, or None if authentication is off."""
    if settings.auth_issuer == IAP_ISSUER:
        description = "A Google identity token that Identity-Aware Proxy accepts."
    elif settings.auth_issuer:
        description = f"A token from {settings.auth_issuer} for {settings.auth_audience}."
    elif agent.authenticate_request:
        return {"scheme": "Bearer", "description": "Credentials that this agent's owner issues."}
    else:
        return None
    return {"scheme": "Bearer", "bearerFormat": "JWT", "description": description}
