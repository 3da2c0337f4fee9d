"""Environment variables that turn something on or off, such as `TBMUX_HEALTH=0`."""

import os

from tbmux._errors import UsageError

_ON, _OFF = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def _word(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def is_off(name: str) -> bool:
    """Tell whether a variable turns off what is on by default. This is safe to ask at exit."""
    return _word(name) in _OFF


def choice(name: str) -> bool | None:
    """Return whether a variable says on or off, or None if it is not set."""
    if not (word := _word(name)):
        return None
    if word not in (*_ON, *_OFF):
        raise UsageError(f"{name} must be 1 or 0, not {word!r}.")
    return word in _ON


def records_health() -> bool:
    """Tell whether the environment leaves the recording of health on."""
    return not is_off("TBMUX_HEALTH")
