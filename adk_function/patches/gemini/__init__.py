"""Patches for ADK's Gemini model: retries, a shared connection pool and faster serialization."""
