"""Count what a recorder could not keep, and tell the user why."""

import contextlib
from collections.abc import Iterator

from tbmux._format import frames
from tbmux._warnings import Warnings
from tbmux._writer.core import limits
from tbmux._writer.process import threads


class Losses:
    """The warnings of one recorder. Any thread may use it."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._once = Warnings(threads.warn).once
        self.dropped = 0

    def trouble(self, tag: str, text: str) -> None:
        """Say what is wrong with some data."""
        self._once(f"{tag!r} {text}.", topic=text, tag=tag)

    def hidden(self, tag: str, advice: str) -> None:
        """Say that TensorBoard will not show many of a tag's points."""
        self._once(f"points of {tag!r} are hidden by later ones: {advice}", topic="hidden", tag=tag)

    def admits(self, tag: str, size: int) -> bool:
        """Tell whether a record is small enough to be read again. If not, count it as dropped."""
        if size <= frames.MAX_PAYLOAD:
            return True
        self.dropped += 1
        self._once(
            f"{tag!r} was dropped: its {size >> 20} MiB are over the limit of "
            f"{frames.MAX_PAYLOAD >> 20} MiB for one record. Log less of it at a time.",
            topic="size",
            tag=tag,
        )
        return False

    @contextlib.contextmanager
    def encoding(self, what: str, items: int = 1) -> Iterator[None]:
        """Leave the block if an encoder fails, and count its items as dropped."""
        try:
            yield
        except Exception as error:  # noqa: BLE001 - one bad item must not end all logging
            self.dropped += items
            message = f"{what} could not be encoded and was dropped: {error!r}"
            self._once(message, topic="encode", tag=what)

    def slow_encoder(self, tag: str) -> None:
        """Say that flushes have stopped waiting for an item."""
        self._once(
            f"encoding {tag!r} has taken over {limits.ENCODE_SECONDS:g} s. Training goes on and "
            "scalars are stored. Later media waits in memory, and flush() does not wait for it.",
            topic="slow encoder",
        )

    def slow_device(self) -> None:
        """Say that a wait for a device has reached its deadline."""
        self._once(
            f"a logged tensor has not arrived from its device within {limits.DEVICE_SECONDS:g} s. "
            "The device hangs, or is waiting for other ranks. The tensor and later points of its "
            "tag are stored when it arrives, and flush() and close() do not wait for that.",
            topic="slow device",
        )

    def never_arrived(self, tag: str, reason: str) -> None:
        """Count a value that its device will not deliver."""
        self.dropped += 1
        self._once(f"a point of {tag!r} is lost, because {reason}.", topic="device", tag=tag)

    def drop_for_room(self) -> None:
        """Count an item for which the queue has no room."""
        self.dropped += 1
        self._once(
            f"the queue is full, since storage under {self._run}, an encoder or a device is stuck. "
            "Training goes on; what does not fit is dropped until that is over.",
            topic="full",
        )

    def cannot_write(self, error: Exception) -> None:
        """Say that storage has failed."""
        self._once(
            f"cannot write to {self._run}: {error}. Training goes on. Up to "
            f"{limits.MEDIA_BYTES >> 20} MiB are kept in memory, and written once storage works "
            "again.",
            topic="storage",
        )

    def no_answer(self) -> None:
        """Say that a flush has given up."""
        self._once(
            f"storage under {self._run} has not answered for {limits.STALL_SECONDS:g} s. "
            "Training goes on, and flush() does not wait until it is back.",
            topic="storage",
        )

    def not_durable(self, error: OSError) -> None:
        """Say that syncing or closing a file has failed."""
        self._once(
            f"some of what was logged to {self._run} may not be on the disk: {error}. Check the "
            "file system and its quota; `tbmux merge` reports any part that is damaged.",
            topic="sync",
        )

    def moved(self, new_run: str | None) -> None:
        """Say that the run has been renamed under the writer."""
        there = new_run or "its new place; run `tbmux merge` on that"
        self._once(
            f"{self._run} was moved while this job was logging to it. What was logged until now is "
            f"in {there}. Anything more goes to {self._run} again."
        )

    def sum_up(self, rank: int, unsaved: int) -> None:
        """At a close, say how much is missing, if anything is."""
        message = f"rank {rank} dropped {self.dropped:,} items"
        if unsaved:
            message += (
                f", and {unsaved:,} more are not yet in {self._run}. Those are lost unless storage "
                "is back before this process ends"
            )
        if unsaved or self.dropped:
            self._once(f"{message}.", topic="lost")
