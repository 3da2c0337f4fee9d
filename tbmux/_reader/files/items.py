"""Read one point that is not a scalar, such as a clip."""

import contextlib
import functools
from typing import Any

from tbmux import _storage as storage
from tbmux._format import frames, notes
from tbmux._format.notes import Note
from tbmux._reader.files import decode, slices
from tbmux._reader.files.sources import Source
from tbmux._reader.model.series import Series

_PAGE_BYTES, _PAGES = 2**14, 2**7


class Pages:
    """Keeps what it has read last, for small records that lie close together, as lines do."""

    def __init__(self) -> None:
        self._page = functools.lru_cache(_PAGES)(
            lambda path, number: storage.read(path, number * _PAGE_BYTES, _PAGE_BYTES)
        )

    def read_payload(self, path: str, offset: int) -> bytes | None:
        """Do as `slices.read_payload` does."""
        number, start = divmod(offset, _PAGE_BYTES)
        page, at = self._page(path, number), start + frames.HEAD
        if (length := frames.payload_length(page[start:at])) is not None:
            end = at + length
            if frames.tail(payload := page[at:end]) == page[end : end + frames.TAIL]:
                return payload
        return slices.read_payload(path, offset)


def _payload(source: Source, position: int, pages: Pages | None = None) -> bytes:
    part, offset = notes.locate(position)
    file = source.file(part)
    payload = file and (pages or slices).read_payload(file.path, offset)
    if not payload:
        raise OSError(f"{source.files[0].path} changed while it was being read")
    return payload


def note_at(source: Source, position: int) -> Note:
    """Return the note at a position, or an empty one for -1 or a file that is gone."""
    with contextlib.suppress(OSError, ValueError):
        return notes.extras_of(_payload(source, position)).note if position >= 0 else {}
    return {}


class Item:
    """A point's record. It is read, and taken apart, only when that is asked for."""

    def __init__(
        self, series: Series, source: Source, position: int, pages: Pages | None = None
    ) -> None:
        self._series, self._source, self._position = series, source, position
        self._pages = pages if series.kind.keeps_all else None

    @property
    def rank(self) -> int | None:
        """The rank that logged it, or None in a job of one process."""
        header = self._source.header
        return header.rank if header.distributed else None

    @functools.cached_property
    def payload(self) -> bytes:
        """The serialised event. Raises OSError if the file no longer has it."""
        return _payload(self._source, self._position, self._pages)

    def end(self) -> tuple[str, int]:
        """Return the file that has the payload, and the offset at which that ends."""
        part, offset = notes.locate(self._position)
        file = self._source.file(part)
        return file.path if file else "", offset + frames.HEAD + len(self.payload)

    @functools.cached_property
    def _parsed(self) -> tuple[Any, notes.Extras]:
        return decode.parse(self.payload)

    @property
    def event(self) -> Any:
        """The `Event`."""
        return self._parsed[0]

    @property
    def note(self) -> Note:
        """What tbmux has added to the event."""
        if self._pages:  # the index has checked this record, and the note is its last field
            payload = _payload(self._source, self._position, self._pages)
            if note := notes.only_lines(payload[payload.find(notes.LINES_START) :]):
                return note
        return self._parsed[1].note

    def files(self) -> list[bytes]:
        """Return a clip or an image as a file's content. TensorFlow logs several as one."""
        return [] if self.value is None else self._series.kind.files(self.value)

    @functools.cached_property
    def value(self) -> Any:
        """The `Summary.Value`, or None for a graph or printed lines."""
        return dict(decode.contents(self.event, self.note, self._source)).get(self._series)
