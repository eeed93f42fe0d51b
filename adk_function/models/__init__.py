"""Data types and their validation."""
