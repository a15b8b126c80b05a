"""The one error that the command line shows as a single line."""


class InputError(ValueError):
    """A log, label file, model or option that cannot be used. The message names the cause, and the fix if any."""
