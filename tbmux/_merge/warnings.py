"""Look for what is probably a mistake in how a run was logged or merged."""

import os
import shlex

import numpy as np

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._format.notes import BORROWED_RANK, MAX_WORLD_SIZE, Header
from tbmux._format.ranks import describe_ranks
from tbmux._merge.mixups import mixups, wrong_order
from tbmux._merge.sessions import split_sessions
from tbmux._merge.state import StreamState
from tbmux._reader.files.headers import read_header
from tbmux._reader.files.inventory import Inventory
from tbmux._reader.files.sources import Source
from tbmux._reader.index.indexer import Indexer
from tbmux._storage import Entry, local
from tbmux._warnings import about_files

_MAX_SIBLINGS = 256


def warnings_about(indexer: Indexer, state: StreamState) -> list[str]:
    """Return the warnings for a run that has been merged."""
    sources = indexer.sources
    found = [
        f"the ranks ask for different reductions of {indexer.catalog.series[number].tag!r}; the "
        "lowest rank's is shown. Pass the same reduce= on every rank."
        for number in sorted(state.published.disputed)
    ]
    if any(source.header.rank_source == BORROWED_RANK for source in sources):
        found += _unknown_ranks(indexer)
    if indexer.inventory.foreign:
        found += mixups(indexer)
    if state.options.successive:
        found += wrong_order(indexer, state.options.inputs)
    found += split_sessions(indexer)
    if missing := missing_ranks(sources):
        latest = max(sources, key=Source.recency).header
        found += _split_run(indexer.run, indexer.inventory, latest, set(missing))
    return found + about_files(
        (path, fault) for path, fault in stock_files(indexer, state) if fault
    )


def missing_ranks(sources: list[Source]) -> list[int]:
    """Return the ranks below the latest launch's world size that have no file from any launch."""
    world_size = max(sources, key=Source.recency).header.world_size or 0
    return sorted(set(range(min(world_size, MAX_WORLD_SIZE))) - {s.header.rank for s in sources})


def _unknown_ranks(indexer: Indexer) -> list[str]:
    """Look for children of one script that began a series at the same step, as ranks would."""
    selection, seen = indexer.select(lambda logged: logged.kind.replaceable), set()
    segments = selection.segments
    borrowed = selection.of_source(lambda source: source.header.rank_source == BORROWED_RANK)
    for row in np.flatnonzero(borrowed).tolist():
        header, step = selection.sources[segments.source[row]].header, int(segments.min_step[row])
        logged = selection.series[segments.series[row]]
        if (beginning := (header.family, header.rank, logged, step)) in seen:
            return [
                f"several processes of one script logged {logged.tag!r} at step {step} as rank "
                f"{header.rank}, and only one of them counts at each step. "
                "If they are different ranks, give each its own with rank= or TBMUX_RANK."
            ]
        seen.add(beginning)
    return []


def stock_files(indexer: Indexer, state: StreamState) -> list[tuple[str, str | None]]:
    """Return the path of each stock writer's file beside the streams, and any fault with it."""
    directories = (
        os.path.join(indexer.run, directory) for directory in state.published.files.sizes
    )
    paths = [os.path.join(d, name) for d in directories for name in sorted(local.names(d))]
    entries = (local.stat(path) for path in paths if names.is_stock_file(os.path.basename(path)))
    return [(entry.path, _about_stock_file(entry, indexer)) for entry in entries if entry]


def _about_stock_file(entry: Entry, indexer: Indexer) -> str | None:
    if names.is_leftover(entry.name):
        return (
            "was skipped: it looks like an editor's or a copying tool's leftover. "
            "TensorBoard will read it as events, so delete it."
        )
    if entry.mtime > min((s.header.started for s in indexer.sources if not s.foreign), default=0):
        return (
            "is a stock writer's file that has grown since tbmux began writing here. "
            "While it grows, it can erase or hide merged points in TensorBoard. Use tbmux's "
            "SummaryWriter there too, or another directory."
        )
    return None


def _split_run(out: str, inventory: Inventory, latest: Header, missing: set[int]) -> list[str]:
    """Look in the sibling directories for the missing ranks of the same launch."""
    marker = f"/{names.RANKS}/"
    paths = [path for path in inventory.inputs if marker in path]
    runs = sorted({path.rpartition(marker)[0] for path in paths if not storage.is_url(path)})
    if not runs:
        return []
    parent, siblings, found = os.path.dirname(runs[0]), [], set[int]()
    try:
        candidates = [local.stat(f"{parent}/{name}/{names.RANKS}") for name in local.names(parent)]
        nearby = sorted(
            filter(None, candidates), key=lambda entry: abs(entry.mtime - latest.started)
        )
        for entry in nearby[:_MAX_SIBLINGS]:
            sibling = os.path.dirname(entry.path)
            if sibling not in runs and (ranks := _ranks_of_launch(entry.path, latest, missing)):
                siblings.append(sibling)
                found |= ranks
    except OSError:
        return []
    if not siblings:
        return []
    together = sorted([*runs, *siblings], key=names.natural_key)
    target = f"{together[0]}-joined" if out in runs else out
    return [
        f"{out} lacks ranks {describe_ranks(sorted(found))}, which wrote to other directories. "
        f"Join them with: tbmux merge {shlex.join(together)} --out {shlex.quote(target)}"
    ]


def _ranks_of_launch(directory: str, launch: Header, missing: set[int]) -> set[int]:
    """Return the missing ranks that a `ranks` directory has, if it is from the same launch."""
    files = {
        name: entry
        for entry in local.walk(directory, lambda _: True)
        if (name := names.parse_rank_file(entry.name))
    }
    ranks = {name.rank for name in files}

    def has_launch(among: set[int]) -> bool:
        newest = max((n for n in files if n.rank in among), key=lambda name: name.sequence)
        header = read_header(files[newest]).header
        same = header and (header.launch, header.world_size) == (launch.launch, launch.world_size)
        return bool(same)

    if not ranks & missing or not has_launch(ranks & missing):
        return set()
    # A rank that has written to both has two runs, such as `train` and `val`.
    if ranks - missing and (launch.launch is None or has_launch(ranks - missing)):
        return set()
    return ranks & missing
