"""The AI SDK's UI message stream, for `useChat`. Each answer carries its token in its metadata."""

from adk_function.protocols.ai_sdk.adapter import AiSdkAdapter

ADAPTER = AiSdkAdapter
