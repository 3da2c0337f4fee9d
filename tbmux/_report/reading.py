"""Word what goes wrong while a report reads or writes."""

import contextlib
from collections.abc import Iterator

from tbmux._errors import TbmuxError


@contextlib.contextmanager
def readable(path: str) -> Iterator[None]:
    """Raise TbmuxError for an OSError in the block."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TbmuxError(f"cannot go on with {path}: {error}.") from error
