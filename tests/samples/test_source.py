"""The index's list of clips and images, against the model of what is valid."""

import random

import pytest

import tbmux
from tbmux._reader.query.run import Run
from tbmux._samples.guess import Tag
from tbmux._samples.source import RunSamples
from tbmux._storage import local
from tests.board.test_samples import shuffled
from tests.support.model import launches, model
from tests.support.quick import by_length


@pytest.mark.parametrize("seed", range(by_length(quick=10, usual=30, long=200)))
def test_any_history_of_launches_and_merges_lists_what_is_valid(run, seed):
    dice, everyone = random.Random(seed), []
    for processes in launches(dice, run, dice.choice([2, 999]), [None]):
        everyone += processes
        for _ in range(dice.randint(1, 5)):
            for process in processes:
                process.file.write(process.file.written + dice.randint(400, 2000))
            if dice.random() < 0.5:
                tbmux.merge(run)
    source, (shown, _) = RunSamples("run", Run(run)), model(everyone)
    for tag in (Tag("clip", "audio"), Tag("plot", "images")):
        expected = {
            (step, int(name.rpartition("rank")[2])): content
            for name, points in shown.items()
            if name.startswith(f"{tag.text}/")
            for step, content in points
        }
        assert expected == {
            (step, item.rank): source.files(item.segment, item.position)[0]
            for step in source.steps(frozenset([tag])).tolist()
            for item in source.latest(step)[tag].values()
            if item.step == step
        }
        firsts = {rank: step for step, rank in sorted(expected, reverse=True)}
        for rank, item in source.earliest.get(tag, {}).items():
            assert source.files(item.segment, item.position) == [expected[firsts[rank], rank]]


def test_the_numbers_of_a_step_take_no_more_reading_in_a_longer_run(tmp_path, monkeypatch):
    def bytes_read(steps):
        shuffled(tmp_path / f"{steps}", range(1, steps), error=lambda number, step: step)
        source, tags = (
            RunSamples("", Run(tmp_path / f"{steps}")),
            frozenset([Tag("val/3/error", "scalars")]),
        )
        reads, read = [], local.read
        with monkeypatch.context() as patch:
            patch.setattr(local, "read", lambda *where: reads.append(where) or read(*where))
            [values] = source.numbers(tags, tags, steps // 2).values()
        assert [*values.values()] == [steps // 2]
        # A thread that an earlier test has left may read other files meanwhile.
        return sum(size for path, _, size in reads if path.startswith(str(tmp_path)))

    assert bytes_read(200) < 1.1 * bytes_read(20)
