"""The steps of `adk-function setup`. Each is idempotent, and adopts what already exists."""
