"""The errors that reach users as one message instead of a traceback."""


class UsageError(ValueError):
    """A mistake in what the user gave. The command line exits with status 2."""


class RunFailed(RuntimeError):
    """A run that could not go on. The command line exits with status 1."""


class NotFinite(ArithmeticError):
    """A NaN or an infinity, caught at its source. The message names the source."""
