"""The `adk-function` console script. The server never imports this package."""
