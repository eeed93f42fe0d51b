"""Background jobs: deliveries that are queued, and run when the queue pushes them back."""
