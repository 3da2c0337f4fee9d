"""What the kinds of data that are slow to encode have in common."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

Trouble = Callable[[str], None]
"""Takes what is wrong with the data, worded to follow the tag: "has pixels that are NaN"."""


class NoDataError(Exception):
    """There is nothing to log. That is trouble in the data, so the writer only warns."""


class Media(NamedTuple):
    """Data that has been checked and copied at the call, and is encoded in the background.

    Data from a GPU fills its arrays only after the call. So whatever makes a `Media` may look at
    their shapes and make views of them, but only `encode` may read or copy them.
    """

    size: int
    """The bytes of memory that it holds until then."""
    encode: Callable[[str, Trouble], Sequence[bytes]]
    """Takes the tag. Returns a serialised `Summary.Value` in pieces: none if nothing is kept."""
    kind: str = ""
    """The name of its `Kind`."""
