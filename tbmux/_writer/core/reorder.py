"""Hold back the values that a device has not delivered yet, and whatever must stay behind them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from tbmux._kinds.scalars import FIELDS, Key
from tbmux._writer.core.entries import Close, Deferred, PendingMedia, Record

Slots = Sequence[Any]
"""Entries in the inbox's flat form."""


class ReorderBuffer:
    """Keeps each tag's order, and lets the other tags pass.

    Say the inbox held

        loss 1 (on a GPU), lr 1, loss 2, Flush

    Then `lr 1` and the flush go on at once, and both losses when the first has arrived. It belongs
    to the store thread; others may read it.
    """

    def __init__(self, finish: Callable[[Deferred], Slots]) -> None:
        """`finish` returns what takes the place of an entry that is settled."""
        self._finish = finish
        self._held: list[Slots] = []
        self._blockers: list[Deferred] = []  # those that wait for nothing but their device
        self._blocked: set[str] = set()
        self._close: Close | None = None
        self.size = 0
        """The bytes that the held entries were added with."""

    def __len__(self) -> int:
        return len(self._held)

    def release(self) -> Slots:
        """Return what was held and may now go on."""
        if not any(blocker.is_settled() for blocker in self._blockers):
            return []
        held, close, size = self._held, self._close, self.size
        self._held, self._blockers, self._blocked = [], [], set()
        passed = self._sort(held)
        self.size -= size
        self._close = close if self._held else None
        return [*passed, close, 0, None, None] if close and not self._held else passed

    def admit(self, slots: Slots) -> Slots:
        """Return those of some new entries that may go on, and hold the others."""
        return self._sort([slots[at : at + FIELDS] for at in range(0, len(slots), FIELDS)])

    def _sort(self, entries: list[Slots]) -> list[Any]:
        passed: list[Any] = []
        for entry in entries:
            head = entry[0]
            if self._blocked and not self._blocked.isdisjoint(_tags(head)):
                self._hold(entry)
            elif type(head) is not Deferred:
                passed += entry
                if self._held and isinstance(head, Close):
                    # Its caller hears that all else is stored. The file ends after the last value.
                    self._close, head.ends_file = replace(head), False
            elif head.is_settled():
                passed += self._finish(head)
            else:
                self._blockers.append(head)
                self._hold(entry)
        return passed

    def _hold(self, entry: Slots) -> None:
        self._held.append(entry)
        self._blocked.update(_tags(entry[0]))
        self.size += 0 if isinstance(entry[0], str | Key) else entry[1]
        self._close = None  # logging has begun again


def _tags(head: object) -> Collection[str]:
    if isinstance(head, Deferred | Record):
        return head.tags
    if isinstance(head, Key | PendingMedia):
        return (head.tag,)
    return (head,) if isinstance(head, str) else ()
