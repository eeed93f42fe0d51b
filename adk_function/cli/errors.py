"""The exception that ends a command."""


class CommandError(Exception):
    """A failure that the user can correct. Its message is printed without a traceback."""
