"""Take a clip's or an image's event apart by its first bytes, leaving the rest unread."""

from typing import NamedTuple

from tbmux._format import events, frames, wire

IMAGE, AUDIO = 4, 6  # fields of Summary.Value


class MediaHead(NamedTuple):
    """An event that holds one tag with one clip or image, and nothing else."""

    stamp: bytes
    """Its encoded time and step."""
    tag: bytes
    field: int
    content_start: int
    """Where the value goes on after its tag. It ends with the payload."""

    def stub(self) -> bytes:
        """Return a record for the same point, without the clip or the image."""
        value = wire.delimited(events.TAG, self.tag) + wire.delimited(self.field, b"")
        summary = wire.delimited(events.VALUE, value)
        return frames.frame(self.stamp, wire.delimited(events.SUMMARY, summary))


def media_head(start: bytes, length: int) -> MediaHead | None:
    """Look at the `start` of a payload of some `length`. Returns None for any other event."""
    if not length:
        return None
    try:
        stamp_end = 0
        for summary in wire.fields(start, 0, length):
            if summary.number not in (events.WALL_TIME, events.STEP):
                break
            stamp_end = summary.end
        value = next(wire.fields(start, summary.start, length))
        inner = wire.fields(start, value.start, length)
        tag, content = next(inner), next(inner)
    except (ValueError, IndexError, StopIteration):
        return None
    fields = summary, value, tag, content
    expected = (
        events.SUMMARY,
        events.VALUE,
        events.TAG,
        IMAGE if content.number == IMAGE else AUDIO,
    )
    if [field[:2] for field in fields] != [(number, wire.BYTES) for number in expected]:
        return None
    if not summary.end == value.end == content.end == length:
        return None
    return MediaHead(start[:stamp_end], start[tag.start : tag.end], content.number, tag.end)
