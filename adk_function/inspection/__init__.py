"""Read-only analysis of an agent tree."""
