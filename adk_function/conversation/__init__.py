"""Conversation tokens: the payload format, decoding, encoding and eviction."""
