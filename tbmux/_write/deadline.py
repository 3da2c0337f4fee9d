"""Run something that may hang, on a lost mount or a dead socket, without hanging with it."""

import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread | None:
    """Start a daemon thread, or return None where none can start, as while Python exits."""
    thread = threading.Thread(target=work, name=f"tbmux-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def within(seconds: float, work: Callable[[], T]) -> T:
    """Return what `work` returns, or raise what it raises, or TimeoutError and leave it running."""
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:  # noqa: BLE001 - raised again below
            errors.append(error)

    thread = start_thread("deadline", run)
    if thread is None:
        return work()
    thread.join(seconds)
    if results:
        return results[0]
    raise errors[0] if errors else TimeoutError(f"no answer within {seconds:g} s")
