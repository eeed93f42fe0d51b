"""Memory and artifact services for the Runner."""
