"""Every modification of a third-party object. docs/design.md lists them."""
