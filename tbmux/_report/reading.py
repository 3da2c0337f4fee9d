"""Open a run for a report, and word what goes wrong."""

import contextlib
import os
from collections.abc import Iterator

from tbmux import _storage as storage
from tbmux._errors import TbmuxError
from tbmux._format import names
from tbmux._storage import local
from tbmux._store import RunReader
from tbmux._warnings import warn


@contextlib.contextmanager
def readable(path: str) -> Iterator[None]:
    """Raise TbmuxError for an OSError in the block."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TbmuxError(f"cannot go on with {path}: {error}.") from error


def open_for_export(run: str | os.PathLike[str]) -> RunReader:
    """Read a run, or the merged stream if that is all there is, and warn of what is left out."""
    with readable(os.fspath(run)):
        reader = RunReader.open(run, or_streams=True)
        problems = reader.problems()
        if reader.source(0).is_stream:
            problems.append(
                f"{reader.run} has no rank files, so its merged stream is read: the tags are those "
                "that TensorBoard shows, and the rank is always 0."
            )
        elif not storage.is_url(reader.run):
            paths = (f"{reader.run}/{n}" for n in local.names(reader.run) if names.generation_of(n))
            streams = sorted(path for path in paths if local.read(path, 0, 1))
            problems += [
                f"{path} is an earlier stream whose rank files are gone, so its points are left "
                "out. Export that file for them."
                for path in streams[:-1]
            ]
    for problem in problems:
        warn(problem)
    return reader
