"""OpenAI's Chat Completions."""

from adk_function.protocols.chat.adapter import ChatAdapter

ADAPTER = ChatAdapter
