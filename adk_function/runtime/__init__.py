"""Loading the agent, and running it once for a request. Nothing here depends on HTTP."""
