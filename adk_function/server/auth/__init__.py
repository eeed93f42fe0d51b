"""Authenticating end users, and limiting what their requests may contain."""
