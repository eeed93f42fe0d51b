"""Translate model responses and exceptions into the `ProblemError` that the caller receives."""

import math
import re
from typing import NamedTuple

from google.adk.models.llm_response import LlmResponse
from google.auth.exceptions import RefreshError
from google.genai import types

from adk_function.errors import (
    STORED_SESSIONS,
    TRY_AGAIN,
    ProblemError,
    build_field_error,
    build_invalid_request_error,
)
from adk_function.exception_info import (
    get_http_status,
    get_retry_delay,
    is_transient_status,
    list_causes,
)
from adk_function.settings import is_vertex_enabled


class ErrorRule(NamedTuple):
    """Maps a pattern in the summary of a provider's error to the fields of a `ProblemError`."""

    pattern: str
    code: str
    detail: str
    retry_after: int | None = None
    """The retry delay in seconds. Set only for a transient error."""


BLOCKED_REASONS = {
    *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "JAILBREAK", "ESCALATION"),
}
TRUNCATION_REASONS = {"MAX_TOKENS", "CONTINUATION"}
PERMANENT_REASONS = {"LANGUAGE", "MISSING_THOUGHT_SIGNATURE"}
"""Finish reasons that a retry rarely changes."""

BLOCKED_DETAIL = "The prompt or an answer was blocked. Rephrase it."
CREDENTIALS_DETAIL = (
    "Google Cloud credentials are missing or were not accepted. Locally, run `gcloud "
    "auth application-default login`, or correct GOOGLE_APPLICATION_CREDENTIALS. When deployed, "
    "check that the function's service account is enabled."
)
UNSUPPORTED_FILE_TYPE_DETAIL = (
    "The model does not accept a file of this type. Check its mime_type, or convert it to a type "
    "that the model accepts, such as PDF, PNG or plain text."
)

STATUS_INDEPENDENT_RULES = [
    ErrorRule(
        r"input token count|payload size exceeds|context.?(window|length)|prompt is too long|^413 ",
        "request_too_large",
        "The model's input is too long. Send less history or smaller files, start a new "
        "conversation, or have the tools return less.",
    ),
    ErrorRule(r"DefaultCredentialsError|invalid_grant", "model_failed", CREDENTIALS_DETAIL),
    ErrorRule(
        r"CERTIFICATE_VERIFY_FAILED",
        "model_failed",
        "The TLS certificate of the model's provider is not trusted. Check the base URL. Behind a "
        "proxy, name its CA's file in SSL_CERT_FILE and REQUESTS_CA_BUNDLE.",
    ),
    ErrorRule(
        r"service agents are being provisioned",
        "model_failed",
        f"Vertex AI is still setting the project up to read Cloud Storage. {TRY_AGAIN}",
        retry_after=60,
    ),
    ErrorRule(
        r"PUP_LIMITED_DISABLED",
        "model_failed",
        "Google has limited or disabled the account, under its Prohibited Use Policy. The "
        "account's owner must contact Google.",
    ),
]
"""Rules for errors that may have no status, a stream's 200, or a status assigned by the client."""

PERMANENT_ERROR_RULES = [
    ErrorRule(r"ContentPolicyViolation", "content_blocked", BLOCKED_DETAIL),
    ErrorRule(
        r"(?<!response )(?<!response_)(?<!response)(mime|media).?type"
        r"|(unsupported|invalid).(image|file)(?!.uri)",
        "invalid_request",
        UNSUPPORTED_FILE_TYPE_DETAIL,
    ),
    ErrorRule(
        r"document has no pages|process input image|image is not valid",
        "invalid_request",
        "The model cannot open a file. Check that it is complete, has no password, and is of the "
        "type that its mime_type declares.",
    ),
    ErrorRule(
        r"file.?uri|fetch content|Cloud Storage files|access the File",
        "invalid_request",
        "The model cannot read a file_data URI. Check that the file exists and that the function "
        "may read it. Only Vertex AI reads gs:// URIs.",
    ),
    ErrorRule(r"^401 Vertex |RefreshError|ReauthFailError", "model_failed", CREDENTIALS_DETAIL),
    ErrorRule(
        r"api.?key|^401 ",
        "model_failed",
        "The model's provider did not accept the key. Set GOOGLE_API_KEY, or your provider's "
        "variable, to a valid key. Locally, set it in .env.",
    ),
    ErrorRule(
        r"^403 Vertex ",
        "model_failed",
        "Vertex AI denied access. Check that GOOGLE_CLOUD_PROJECT has billing and the Vertex AI "
        "API enabled, and that the account has roles/aiplatform.user there.",
    ),
    ErrorRule(
        r"^403 ",
        "model_failed",
        "The model's provider denied access. Check the key, or the account's role and project.",
    ),
    ErrorRule(
        r"^404 ",
        "model_failed",
        "The model's provider does not know this model. Correct the agent's model name, and on "
        "Vertex AI check GOOGLE_CLOUD_LOCATION.",
    ),
]
"""Rules that apply only to non-transient errors."""

MISSING_KEY_ERROR = re.compile(r"Context variable not found: `([^`]+)`")


def is_incomplete(response: LlmResponse) -> bool:
    """Return whether the Interactions API ended `response` early.

    ADK then sets no finish reason.
    """
    is_last = bool(response.interaction_id) and not response.partial
    return is_last and response.turn_complete is False


def is_truncated(response: LlmResponse) -> bool:
    """Return whether the model reached its output token limit."""
    return bool(
        TRUNCATION_REASONS & {response.finish_reason, response.error_code}
    ) or is_incomplete(response)


def build_response_error(response: LlmResponse, text: str | None = None) -> ProblemError:
    """Build the error for a `response` that stopped early.

    `text` is the partial answer that the caller receives if the response was truncated.
    """
    reason = response.finish_reason or response.error_code
    is_prompt_blocked = not response.finish_reason and reason in list(types.BlockedReason)
    if is_prompt_blocked or reason in BLOCKED_REASONS or response.error_code in BLOCKED_REASONS:
        return ProblemError("content_blocked", BLOCKED_DETAIL)
    if is_truncated(response):
        detail = (
            "The answer was truncated at the token limit. Ask for less, or raise max_output_tokens."
        )
        return ProblemError("model_failed", detail, transient=False, text=text)
    # With a finish reason, the message may quote model output, so it must not be matched.
    summary = f"{reason} {'' if response.finish_reason else response.error_message}"
    if matched_error := match_error_rule(STATUS_INDEPENDENT_RULES, summary):
        return matched_error
    detail = "The model stopped before it finished its answer. The log has its finish reason."
    return ProblemError("model_failed", detail, transient=reason not in PERMANENT_REASONS)


def translate_model_error(error: BaseException) -> ProblemError:
    """Translate an exception from a model call, for any provider."""
    status, summary = get_http_status(error), summarize_error(error)
    if status == 429:
        return ProblemError(
            "model_rate_limited",
            f"The model's provider is receiving too many requests. {TRY_AGAIN}",
            retry_after=math.ceil(get_retry_delay(error) or 5),
        )
    if matched_error := match_error_rule(STATUS_INDEPENDENT_RULES, summary):
        return matched_error
    if is_transient_error(error):
        delay = math.ceil(get_retry_delay(error) or 0) or None
        detail = "The call to the model's provider failed."
        return ProblemError("model_failed", detail, retry_after=delay)
    rejection = (
        f"provider refused the call with HTTP {status}" if status else "client refused the call"
    )
    generic_error = ProblemError(
        "model_failed", f"The model's {rejection}. See the log.", transient=False
    )
    return match_error_rule(PERMANENT_ERROR_RULES, summary) or generic_error


def summarize_error(error: BaseException) -> str:
    """Join the status, "Vertex" for a Vertex AI error, and each cause's type and text."""
    is_vertex = type(error).__module__.startswith("google.genai") and is_vertex_enabled()
    texts = (f"{type(cause).__name__} {str(cause)[:2000]}" for cause in list_causes(error))
    return f"{get_http_status(error)} {'Vertex ' if is_vertex else ''}{' '.join(texts)}"


def is_transient_error(error: BaseException) -> bool:
    """Return whether a model call that raised `error` may succeed on retry."""
    if status := get_http_status(error):
        return is_transient_status(status)
    if isinstance(error, RefreshError):  # It has a cause if the metadata server did not answer.
        return bool(error.retryable or error.__cause__)
    return not isinstance(error, ValueError | TypeError)


def match_error_rule(rules: list[ErrorRule], summary: str) -> ProblemError | None:
    """Build the error for the first of `rules` whose pattern matches `summary`, or return None."""
    for pattern, code, detail, retry_after in rules:
        if re.search(pattern, summary, re.IGNORECASE):
            return ProblemError(code, detail, transient=bool(retry_after), retry_after=retry_after)
    return None


def translate_adk_error(error: BaseException) -> ProblemError | None:
    """Translate an exception that ADK raises for an invalid request or agent, or return None."""
    if isinstance(error, KeyError) and (missing := MISSING_KEY_ERROR.search(str(error))):
        detail = "An instruction needs this key. Declare it in RequestState and send it."
        return build_invalid_request_error(build_field_error(["state_delta", missing[1]], detail))
    if "multiple terminal nodes produced output" in str(error.args[:1]):
        detail = "Several terminal Workflow nodes produced output. Connect them to one JoinNode."
        return ProblemError("agent_failed", detail, transient=False)
    if "memory service is not available" in str(error.args[:1]).lower():
        detail = "The agent uses memory, and there is no store. Set AGENT_MEMORY_URI."
        return ProblemError("agent_failed", detail, transient=False)
    return None


def build_empty_answer_error() -> ProblemError:
    """Build the error for a model response that has no visible content."""
    return ProblemError("model_failed", "The model's answer was empty or incomplete.")


def build_paused_error(name: str) -> ProblemError:
    """Build the error for a run in which the tool or node `name` waits for external input."""
    return ProblemError(
        "agent_paused",
        f"{name} waits for an approval, credentials, input or a later result. For a tool "
        "confirmation outside an AgentTool, set AGENT_APPROVALS=true and use a conversation on "
        f"POST /, /ag-ui, /ai-sdk or /v1/responses. Other pauses need a session. {STORED_SESSIONS}",
    )


def build_unfinished_task_error(name: str) -> ProblemError:
    """Build the error for task agent `name`, which needs another turn but has no conversation."""
    return ProblemError(
        "agent_paused",
        f"{name} has mode='task' and needs another turn to finish, and this request carries no "
        'conversation. Use a route that does: POST / with conversation: "new", /v1/responses, '
        "/a2a/conversation or /ag-ui.",
    )
