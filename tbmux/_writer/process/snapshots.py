"""Read a dictionary that other threads may be changing, without a lock."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def snapshot(shared: dict[K, V]) -> dict[K, V]:
    """Copy a dictionary in one step.

    Before Python 3.12, neither `shared.copy()` nor `list(shared.items())` is one step. A collection
    can start halfway, and its finalisers let other threads run. The copy then has the wrong length,
    and iterating over it can raise RuntimeError. `dict(shared)` does not have this fault, and nor
    does the `copy()` of a set or a deque.
    """
    return dict(shared)
