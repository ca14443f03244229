"""The exceptions that do not mean "Cairn has a bug"."""

import traceback


class InputError(ValueError):
    """Bad input from the user. The message names the cause and the remedy."""


class EnvError(RuntimeError):
    """The environment raised an exception, which is this one's `__cause__`, exited or hung."""


RUN_FAILURES = (EnvError, OSError, MemoryError)
"""What stops a run with one message and a checkpoint."""


def describe_exception(error: BaseException) -> str:
    """One line with the type, the message or else the failing statement, and the source line."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    detail = str(error) or frame.line
    cause = " ".join(f"{type(error).__name__}: {detail}".split()).rstrip(".")
    return f"{cause} ({frame.filename}, line {frame.lineno})"
