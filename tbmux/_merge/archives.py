"""Keep an archive safe once its job has resumed.

The run then has rank files again, so its streams look as if they could be deleted and merged anew.
But the archive is all there is of the first launches. So it gets a second name among the rank
files, from which a merge puts it back.
"""

import os
from collections.abc import Iterable

from tbmux._format import names
from tbmux._storage import local
from tbmux._warnings import warn_once


def keep(out: str, streams: Iterable[str]) -> None:
    """Give some streams, named relative to the run, their second names."""
    for stream in streams:
        directory, name = os.path.split(stream)
        inside = os.path.join(names.ARCHIVES, directory)
        try:
            local.make_inside(out, inside)
            local.duplicate(f"{out}/{stream}", f"{out}/{inside}/{names.generation_of(name)}")
        except OSError as error:
            warn_once(
                f"{out}/{stream} is the only copy of a part of the run, and no second one could be "
                f"made ({error}). Do not delete it."
            )


def put_back(out: str) -> None:
    """Restore the archives that have been deleted from the run."""
    root = f"{out}/{names.ARCHIVES}"
    for kept in local.walk(root, lambda _: True):
        if kept.name.isdecimal():
            directory = os.path.dirname(kept.path[len(root) + 1 :])
            local.make_inside(out, directory)
            local.duplicate(kept.path, os.path.join(out, directory, names.stream(int(kept.name))))
