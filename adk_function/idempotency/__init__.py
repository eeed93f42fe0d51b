"""The idempotency store: create-only objects, and leases on keys."""
