"""What `tbmux prune` costs, as a whole command."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import torch

import tbmux
from benchmarks.measure import TBMUX, Row, check_values, command, duration, merged_files
from benchmarks.merging import REPEATS, median

RANKS, TAGS, STEPS = 8, 12, 95


def clips(scratch: Path) -> Iterator[Row]:
    clip, run = (torch.randn(5 * 22_050) * 3000).short(), scratch / "run"
    for rank in range(RANKS):
        with tbmux.SummaryWriter(scratch / "whole", rank=rank, auto_merge=False) as writer:
            for step in range(STEPS):
                for tag in range(TAGS):
                    writer.add_audio(f"Speaker_{tag}/generated", clip, step, 22_050)
    merges, prunes = [], []
    for _ in range(REPEATS):
        shutil.rmtree(run, ignore_errors=True)
        shutil.copytree(scratch / "whole", run)
        os.sync()
        merges.append(command(*TBMUX, "merge", run))
        prunes.append(command(*TBMUX, "prune", run, "--keep", 10, "--yes"))
        check_values(merged_files(run), RANKS * TAGS * 10)
    ours, theirs, work = median(prunes), median(merges), "Pruning 2 GB of clips to a tenth"
    ratio = ours.seconds / theirs.seconds
    compared = f"a merge from scratch {duration(theirs.seconds)}", f"{ratio:.2f} times as long"
    yield Row(work, duration(ours.seconds), *compared, "no longer", ratio <= 1)
    memory = f"{ours.megabytes:.0f} MB"
    yield Row(f"{work}: peak memory", memory, "", "", "under 150 MB", ours.megabytes < 150)
