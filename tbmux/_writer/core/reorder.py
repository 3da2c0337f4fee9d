"""Hold back the values that a device has not delivered yet, and whatever must stay behind them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

from tbmux._kinds.scalars import FIELDS, Key
from tbmux._writer.core.entries import (
    ENTRY_BYTES,
    Close,
    Deferred,
    InboxEntry,
    PendingMedia,
    Record,
)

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
        self.is_needed = False
        """A caller sets this before it adds the first thing that is not ready."""
        self.in_flight: dict[Deferred, None] = {}
        """The deferred entries that are held, in their order."""
        self._held: list[Slots] = []
        self._blockers: list[Deferred] = []  # those that wait for nothing but their device
        self._blocked: set[str] = set()
        self._close: Close | None = None
        self.size = 0
        """The bytes that the held entries were added with."""

    def __len__(self) -> int:
        return len(self._held)

    def release(self) -> list[Any]:
        """Return what was held and may now go on."""
        if not any(blocker.is_settled() for blocker in self._blockers):
            return []
        held, close, size = self._held, self._close, self.size
        self._held, self._blockers, self._blocked = [], [], set()
        passed = self._sort(held)
        self.size -= size
        self._close = close if self._held else None
        return [*passed, close, 0, None, None] if close and not self._held else passed

    def admit(self, slots: list[Any]) -> list[Any]:
        """Return those of some new entries that may go on, and hold the others."""
        return self._sort(zip(*[iter(slots)] * FIELDS, strict=True)) if self.is_needed else slots

    def _sort(self, entries: Iterable[Slots]) -> list[Any]:
        passed: list[Any] = []
        for entry in entries:
            head, value, step, wall_time = entry
            is_free = not self._blocked or self._blocked.isdisjoint(_tags(head))
            if step is not None and type(value) is not float:  # see `Recorder.add_scalar`
                if is_free and value.has_arrived():
                    passed += head, value.collect(), step, wall_time
                    continue
                head = Deferred.scalar(head, value, step, wall_time)
                entry = head, ENTRY_BYTES, None, None  # noqa: PLW2901
            if not is_free:
                self._hold(entry)
            elif type(head) is not Deferred:
                passed += entry
                if self._held and isinstance(head, Close):
                    # Its caller hears that all else is stored. The file ends after the last value.
                    self._close, head.ends_file = replace(head), False
            elif head.is_settled():
                head.is_done = True  # callers must not look at its room once another value has it
                self.in_flight.pop(head, None)
                passed += self._finish(head)
            else:
                self._blockers.append(head)
                self._hold(entry)
        return passed

    def _hold(self, entry: Slots) -> None:
        head, size, _, _ = entry
        self._held.append(entry)
        self._blocked.update(_tags(head))
        if isinstance(head, InboxEntry):
            self.size += size
        if type(head) is Deferred:
            self.in_flight[head] = None
        self._close = None  # logging has begun again


def _tags(head: Any) -> Collection[str]:
    kind = type(head)
    if kind is Deferred or kind is Record:
        return cast("Collection[str]", head.tags)
    if kind is Key or kind is PendingMedia:
        return (head.tag,)
    return (head,) if kind is str else ()
