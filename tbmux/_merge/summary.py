"""What a merge tells its user."""

import os
import shlex
from dataclasses import dataclass

import numpy as np

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._format.arrays import Array
from tbmux._format.notes import BORROWED_RANK, Header
from tbmux._merge.ledger import Ledger
from tbmux._storage import local
from tbmux._store import headers, series
from tbmux._store.index import Index
from tbmux._store.inventory import Inventory
from tbmux._store.options import describe_ranks

_MAX_SIBLINGS = 256
_MAX_MISSING = 2**20


@dataclass(frozen=True)
class MergeSummary:
    """One merged run. The counts cover the whole run, not just what this merge added."""

    run: str
    """The directory to give to TensorBoard."""
    ranks: tuple[int, ...]
    missing_ranks: tuple[int, ...]
    """Ranks of the latest launch that have written nothing."""
    points: int
    """Scalar points, before any reduction."""
    clips: int
    images: int
    others: int
    """Texts, histograms, PR curves, meshes, embeddings and tensors."""
    replaced: int
    """Points that a later one, or a later launch, replaced. The rank files still have them."""
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    """Remarks that call for no action, such as the rank that each input was given."""


def summarise(
    out: str, index: Index, ledger: Ledger, inventory: Inventory, problems: list[str]
) -> MergeSummary:
    """Describe a run whose ledger is up to date with its index."""
    catalog, count = index.catalog, len(index.catalog.series)
    standing = np.bincount(ledger.outputs.series, ledger.outputs.standing, count)
    replaced = np.bincount(index.rows.series, index.rows.count, count) - standing
    replaced[list(catalog.timers)] = 0  # a timer's running total replaces its earlier ones
    kinds = np.array([logged.kind for logged in catalog.series], object)
    counted = np.array([kind not in {*series.ONCE, series.LINES} for kind in kinds], bool)
    points, clips, images = (
        int(standing[kinds == kind].sum()) for kind in (series.SCALARS, series.AUDIO, series.IMAGES)
    )

    ranks = sorted({source.header.rank for source in index.sources})
    latest = index.latest_source().header
    missing = sorted(set(range(min(latest.world_size or 0, _MAX_MISSING))) - set(ranks))
    warnings = problems + [
        f"the ranks ask for different reductions of {catalog.series[number].tag!r}; the lowest "
        "rank's is shown. Pass the same reduce= on every rank."
        for number in ledger.disputed
    ]
    warnings += _unknown_ranks(index, counted)
    if missing:
        warnings += _split_run(out, inventory, latest, set(missing))
    notes = [f"rank {rank}: {path}" for rank, path in dict.fromkeys(inventory.mapping)]
    _report_stock_files(out, index, ledger, warnings, notes)
    return MergeSummary(
        run=out,
        ranks=tuple(ranks),
        missing_ranks=tuple(missing),
        points=points,
        clips=clips,
        images=images,
        others=int(standing[counted].sum()) - points - clips - images,
        replaced=int(replaced[counted].sum()),
        warnings=tuple(warnings),
        notes=tuple(notes),
    )


def _unknown_ranks(index: Index, counted: Array) -> list[str]:
    """Look for children of one script that began a series at the same step, as ranks would."""
    rows, seen = index.rows, set()
    borrowed = np.array([s.header.rank_source == BORROWED_RANK for s in index.sources], bool)
    for row in np.flatnonzero(borrowed[rows.source] & counted[rows.series]).tolist():
        header, step = index.sources[rows.source[row]].header, int(rows.min_step[row])
        beginning = header.family, header.rank, int(rows.series[row]), step
        if beginning in seen:
            tag = index.catalog.series[rows.series[row]].tag
            return [
                f"several processes of one script logged {tag!r} at step {step} as rank "
                f"{header.rank}, and only one of them counts at each step. "
                "If they are different ranks, give each its own with rank= or TBMUX_RANK."
            ]
        seen.add(beginning)
    return []


def _report_stock_files(
    out: str, index: Index, ledger: Ledger, warnings: list[str], notes: list[str]
) -> None:
    started = min((s.header.started for s in index.sources if not s.foreign), default=0.0)
    for directory in ledger.sizes:
        for name in sorted(filter(names.is_stock_file, local.names(f"{out}/{directory}"))):
            entry = local.stat(os.path.join(out, directory, name))
            if entry is None:
                continue
            if names.is_leftover(name):
                warnings.append(
                    f"{entry.path} was skipped: it looks like an editor's or a copying tool's "
                    "leftover. TensorBoard will read it as events, so delete it."
                )
            elif entry.mtime > started:
                warnings.append(
                    f"{entry.path} is a stock writer's file that has grown since tbmux began "
                    "writing here. While it grows, it can erase or hide merged points in "
                    "TensorBoard. Use tbmux's SummaryWriter there too, or another directory."
                )
            else:
                notes.append(f"{entry.path} is a stock writer's file, left for TensorBoard to read")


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
    if not ranks & missing or (launch.launch is None and not ranks <= missing):
        return set()
    newest = max((n for n in files if n.rank in missing), key=lambda name: name.sequence)
    header = headers.read_header(files[newest]).header
    same = header and (header.launch, header.world_size) == (launch.launch, launch.world_size)
    return ranks & missing if same else set()
