"""Handlers that wrap the executor. Each has the signature in `adk_function.handler`."""
