"""The failures that tbmux expects."""

import contextlib
from collections.abc import Iterator


class TbmuxError(Exception):
    """An expected failure. The message names the cause and the fix."""


class UsageError(TbmuxError, ValueError):
    """An option has a value that can never work."""


class UndoneError(TbmuxError):
    """A merge has published what it could, and the rest needs the user."""


def missing_extra(purpose: str, package: str, extra: str) -> str:
    """Word the error for an optional dependency that is not installed."""
    return (
        f"{purpose} needs {package}, which is not installed. "
        f"Run `pip install {package}`, or install tbmux with its extra: tbmux[{extra}]."
    )


@contextlib.contextmanager
def readable(path: str) -> Iterator[None]:
    """Raise TbmuxError for an OSError in the block."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TbmuxError(f"cannot go on with {path}: {error}.") from error
