"""What a merge tells its user."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tbmux._merge.state import StreamState
from tbmux._merge.warnings import missing_ranks, stock_files
from tbmux._reader.index.indexer import Indexer
from tbmux._warnings import about_files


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


def summarise(indexer: Indexer, state: StreamState, warnings: list[str]) -> MergeSummary:
    """Describe a run whose streams are up to date with its indexer."""
    series, sources, segments = indexer.catalog.series, indexer.sources, indexer.select().segments
    valid = np.bincount(state.outputs.series, state.outputs.count, len(series)).astype(np.int64)
    logged = np.bincount(segments.series, segments.count, len(series)).astype(np.int64)
    stubs = int(indexer.index.listed.is_pruned.sum())  # logged, but neither valid nor replaced
    counts = Counter(replaced=-stubs)
    for number, each in enumerate(series):
        if field := each.kind.counted_as:
            counts[field] += int(valid[number])
            if number not in indexer.catalog.timers:  # each running total replaces the one before
                counts["replaced"] += int(logged[number] - valid[number])
    notes = [f"rank {rank}: {path}" for rank, path in dict.fromkeys(indexer.inventory.mapping)]
    notes += about_files(
        (path, "is a stock writer's file, left for TensorBoard to read.")
        for path, fault in stock_files(indexer, state)
        if not fault
    )
    if state.published.has_late_corrections:
        notes.append(
            "late ranks have left corrected steps in the stream twice. TensorBoard shows them "
            "right; for other tools, `tbmux merge --rebuild` writes it clean"
        )
    if state.has_put_something_off():
        notes.append("the job is still running, so its latest printed lines or band charts wait")
    return MergeSummary(
        run=indexer.run,
        ranks=tuple(sorted({source.header.rank for source in sources})),
        missing_ranks=tuple(missing_ranks(sources)),
        points=counts["points"],
        clips=counts["clips"],
        images=counts["images"],
        others=counts["others"],
        replaced=counts["replaced"],
        warnings=tuple(warnings),
        notes=tuple(notes),
    )
