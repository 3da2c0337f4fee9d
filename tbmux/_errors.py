"""The failures that tbmux expects."""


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
