"""What a rank's error says of its cause. Most errors of a failed job only follow from one."""

import re

from tbmux._format import tracebacks
from tbmux._format.health import Error

_LOST_ITS_PEER = re.compile(
    r"(closed|reset) by (remote )?peer|gloo/transport|remote process exit|ncclRemoteError"
    r"|communicator was aborted|collective operation timeout|monitoredBarrier|failed to recv"
    r"|connection was likely closed|killed by signal: Terminated",
    re.IGNORECASE,
)
_TIMED_OUT = re.compile(r"Timed out waiting \d+ms for|collective operation timeout")
_SIGNALS = {"SignalException", "SIGTERMException"}
_STEERING = {"StopIteration", "GeneratorExit", "Empty"}
_SIGTERM_STATUS = "143"
_MAX_MESSAGE = 300


def first_cause(error: Error) -> Error:
    """Return the exception with which the trouble began. That is the one that is judged here."""
    causes = tracebacks.causes_in(error["traceback"])
    return next((cause for cause in causes if cause["type"] not in _STEERING), error)


def _is_torchs(error: Error) -> bool:
    """A dataset's own ConnectionResetError has the same words as gloo's RuntimeError."""
    return error["type"] == "RuntimeError" or error["type"].startswith("Dist")


def is_a_stop(error: Error) -> bool:
    """Tell whether the rank was told to stop, by a launcher's or a scheduler's signal."""
    error = first_cause(error)
    is_sigterm = (error["type"], error["message"]) == ("SystemExit", _SIGTERM_STATUS)
    is_its_workers = _is_torchs(error) and "killed by signal: Terminated" in error["message"]
    return is_sigterm or is_its_workers or error["type"] in _SIGNALS


def is_a_time_out(error: Error) -> bool:
    """Tell whether the rank gave up waiting in a collective."""
    error = first_cause(error)
    return _is_torchs(error) and bool(_TIMED_OUT.search(error["message"]))


def has_lost_a_peer(error: Error) -> bool:
    """Tell whether the rank failed because another one had gone, or did not come."""
    error = first_cause(error)
    is_in_its_words = _is_torchs(error) and bool(_LOST_ITS_PEER.search(error["message"]))
    return is_in_its_words or error["type"] == "DistNetworkError" or is_a_time_out(error)


def is_a_victims(error: Error) -> bool:
    """Tell whether the rank lost a peer, or was stopped."""
    return has_lost_a_peer(error) or is_a_stop(error)


def may_be_a_victims(error: Error) -> bool:
    """Tell whether this, too, can follow from being stopped, or has lost the text that tells."""
    error = first_cause(error)
    return (
        error["type"] == "KeyboardInterrupt"
        or bool(re.search("DataLoader worker .* exited unexpectedly", error["message"]))
        or not (error["message"] or error["traceback"])
    )


def words(error: Error) -> str:
    """Write "KeyError: 'x' (train.py:3)", and what has led to that."""
    cause = first_cause(error)
    return _words(error) + ("" if cause is error else f", after {_words(cause)}")


def _words(error: Error) -> str:
    message = error["message"].partition("\n")[0]
    message = message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE]}..."
    if error["type"] == "SystemExit" and message.lstrip("-").isdecimal():
        text = f"exit status {message}"
    else:
        text = error["type"] + f": {message}" * bool(message)
    return text + f" ({error['line']})" * bool(error["line"])
