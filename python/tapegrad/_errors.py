"""The error for a mistake in a user's files or settings."""


class InputError(ValueError):
    """Says what is wrong and what to do. The command line shows it without a traceback."""
