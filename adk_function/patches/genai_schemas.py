"""Build the pydantic schemas that genai defers until first use. Import this module before ADK.

While a schema is deferred, every model that contains it regenerates it, and ADK has many such
models.
"""

from google.genai import types

DEFERRED_MODEL_NAMES = (
    *("File", "Part", "Content", "Schema", "Tool", "SpeechConfig", "HttpOptions"),
    *("GroundingMetadata", "GenerateContentConfig", "GenerateContentResponseUsageMetadata"),
    *("LogprobsResult", "CitationMetadata", "LiveConnectConfig"),
)

for name in DEFERRED_MODEL_NAMES:
    if model := getattr(types, name, None):
        model.model_rebuild()
