"""Random ranks, lags, resumes and cuts at any byte, against a small independent model."""

import os
import random
import shutil

import pytest

import tbmux
from tbmux._merge import pacing, pieces, provisional, publish, rebuilds
from tbmux._merge.merger import Merger
from tbmux._reader.index import scan, streaming
from tbmux._storage import journal, presence
from tests.support import streams
from tests.support.model import Watcher, comparable, launches, model, scalars_of
from tests.support.quick import by_length

SEEDS = int(os.environ.get("MODEL_SEEDS", by_length(quick=4, usual=10, long=100)))


def automatic(run):
    """Such a merger takes a pass that is not live for the job's last, and puts nothing off."""
    return Merger(str(run), automatic=True)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("tags", ["default", "plain", "switched"])
def test_any_history_of_merges_gives_the_one_answer(tags, seed, run, tmp_path, monkeypatch):
    dice = random.Random(f"{tags} {seed}")
    if seed % 2:  # as if the run were far larger than the buffers
        for name, value in {
            "BUFFER_POINTS": 8,
            "_ROUND_BYTES": 1,
            "_MEDIA_ROUND_BYTES": 1,
            "_MIN_SLICE": 150,
            "_SOURCES_AT_A_TIME": 1,
        }.items():
            monkeypatch.setattr(streaming, name, value)
        monkeypatch.setattr(scan, "_MIN_SLICE", 150)
        monkeypatch.setattr(pieces, "_LEAST_BYTES", 1)
        monkeypatch.setattr(publish, "_BUFFER_BYTES", 300)
    monkeypatch.setattr(pacing, "WAIT_SECONDS", dice.choice([0, 0.01, 100]))
    monkeypatch.setattr(pacing, "MAX_WAIT_SECONDS", dice.choice([0, 0.02, 100]))
    monkeypatch.setattr(rebuilds, "SETTLE_SECONDS", dice.choice([0, 100]))
    monkeypatch.setattr(provisional, "_FREE_BYTES", dice.choice([-1e9, 100, 1e9]))
    monkeypatch.setattr(journal, "_MAX_ENTRIES", dice.choice([2, 100]))
    monkeypatch.setattr(pacing, "CORRECTED_STEPS_PER_SECOND", dice.choice([1e9, 1e-3]))
    monkeypatch.setattr(pacing, "CORRECTED_ITEMS_PER_SECOND", dice.choice([1e9, 1e-3]))
    wishes = {"default": [None], "plain": [True], "switched": [None, True, False]}[tags]
    plain_tags, has_used_the_flag = False, False
    everyone, watcher, mergers = [], Watcher(run), [automatic(run), automatic(run)]

    for processes in launches(dice, run, dice.choice([1, 2, 999]), wishes):
        for wish in (process.wish for process in processes if not has_used_the_flag):
            plain_tags = plain_tags if wish is None else wish
        everyone += processes
        for _ in range(dice.randint(1, 12)):
            for file in (process.file for process in processes if dice.random() < 0.7):
                file.write(file.written + dice.randint(0, 900))
            merger, live = dice.choice([*mergers, automatic(run)]), dice.random() < 0.7
            if tags == "switched" and dice.random() < 0.1:
                plain_tags, has_used_the_flag = not plain_tags, True
                merger = Merger(str(run), {"plain_tags": plain_tags}, automatic=True)
            merger.merge(live=live)
            watcher.reload()
            if not live:
                assert comparable(streams.shown(run)) == model(everyone, plain_tags=plain_tags)[0]

    expected, replaced = model(everyone, plain_tags=plain_tags)
    monkeypatch.setattr(presence, "SILENT_SECONDS", 0)  # the job has been killed
    [summary] = tbmux.merge(run)
    watcher.reload()
    assert comparable(streams.shown(run)) == expected
    assert scalars_of(watcher.loader.shown()) == scalars_of(expected)
    # A running server may keep clips and images that have gone, but it lacks none.
    left_running = comparable(watcher.loader.shown())
    assert all(point in left_running[tag] for tag in expected for point in expected[tag])
    assert summary.replaced == replaced

    shutil.copytree(run / "ranks", tmp_path / "scratch" / "ranks")
    [from_scratch] = tbmux.merge(tmp_path / "scratch", plain_tags=plain_tags)
    assert comparable(streams.shown(tmp_path / "scratch")) == expected
    assert (from_scratch.points, from_scratch.clips) == (summary.points, summary.clips)
