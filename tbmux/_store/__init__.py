"""The one reader behind merge, status, logs and export. Other packages import only from here.

`inventory` lists a run's files, `tracker` finds those that have grown, and `scan` sums up what is
new in them in an `Index`. `launches` and `resumes` decide what a later launch replaces. A question
takes a `Selection` of the index, from which `streaming` reads the points back. `RunReader` puts it
all behind one lock.
"""

from tbmux._store.discover import (
    SeveralRunsError,
    find_runs,
    listed,
    nothing_in,
    only_run_in,
    outermost,
)
from tbmux._store.headers import read_header
from tbmux._store.inventory import Inventory, OneFileInventory, Projector
from tbmux._store.items import Item
from tbmux._store.lines import Bookmark
from tbmux._store.options import DEFAULT, Options, RankSet, describe_ranks
from tbmux._store.points import ALWAYS, NEVER, Points
from tbmux._store.problems import is_routine
from tbmux._store.queries import Curves, MediaKey, MediaPoint, Query, Scalars, curves_of, full_tag
from tbmux._store.ranks import DEAD, FINISHED, MAX_WORLD_SIZE, MISSING, RUNNING, STALLED, RankState
from tbmux._store.reader import Changes, RunReader
from tbmux._store.reduce import Reduced, reduce_ranks
from tbmux._store.segments import Segments
from tbmux._store.selection import Selection
from tbmux._store.series import Catalog, Series, kind_of
from tbmux._store.sources import SOLO, File, Source
from tbmux._store.streams import Survey, survey

__all__ = [
    "ALWAYS",
    "DEAD",
    "DEFAULT",
    "FINISHED",
    "MAX_WORLD_SIZE",
    "MISSING",
    "NEVER",
    "RUNNING",
    "SOLO",
    "STALLED",
    "Bookmark",
    "Catalog",
    "Changes",
    "Curves",
    "File",
    "Inventory",
    "Item",
    "MediaKey",
    "MediaPoint",
    "OneFileInventory",
    "Options",
    "Points",
    "Projector",
    "Query",
    "RankSet",
    "RankState",
    "Reduced",
    "RunReader",
    "Scalars",
    "Segments",
    "Selection",
    "Series",
    "SeveralRunsError",
    "Source",
    "Survey",
    "curves_of",
    "describe_ranks",
    "find_runs",
    "full_tag",
    "is_routine",
    "kind_of",
    "listed",
    "nothing_in",
    "only_run_in",
    "outermost",
    "read_header",
    "reduce_ranks",
    "survey",
]
