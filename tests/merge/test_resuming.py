"""A later launch takes back an earlier one's points only from where it resumes training."""

import itertools
import random

import pytest

import tbmux
from tbmux._merge import rebuilds
from tbmux._merge.merger import Merger
from tests.support import streams
from tests.support.quick import by_length
from tests.support.ranks import RankFile

AXES = {
    "val": lambda step: step,
    "accuracy": lambda step: step // 100,  # epochs
    "perplexity": lambda step: step * 4096,  # tokens
}


def evaluate(*steps):
    """Each call is a tag and a step."""
    axes = {**AXES, "clip": AXES["val"], "plot": AXES["accuracy"]}
    return [(tag, axis(step)) for step in steps for tag, axis in axes.items()]


def train(first, last, every=10):
    return [
        call
        for step in range(first, last + 1, every)
        for call in [("loss", step), *evaluate(step) * (step % 100 == 0)]
    ]


class Job:
    """Each value is the number of its launch. It is merged all along, or only at the end."""

    def __init__(self, run, *, live=False):
        self.run, self.files, self.numbers = run, [], itertools.count(1)
        self.merger = Merger(str(run), automatic=True, paced=False) if live else None

    def launch(self, calls, ranks=2):
        number = next(self.numbers)
        files = []
        for rank in range(ranks):
            earlier = [file for file in self.files if file.header.rank == rank]
            files.append(
                RankFile(self.run, rank, launch=f"{number}", after=earlier, world_size=ranks)
            )
        for (tag, step), file in itertools.product(calls, files):
            if tag in ("clip", "plot"):
                file.media("audio" if tag == "clip" else "image", tag, step, b"%d" % number)
            else:
                file.scalars({tag: float(number)}, step)
            if self.merger and number > 1 and tag in ("loss", "plot") and step % 50 <= 20:
                file.write()
                self.merger.merge(live=True)
        self.files += [file.close() for file in files]
        if self.merger:
            self.merger.merge()
        return self

    def launches_in(self, tag):
        """Return, for each step that is shown, the launch whose value it has."""
        tbmux.merge(self.run)
        return {step: float(value) for step, value in streams.shown(self.run)[tag]}


def old(last, **new):
    return dict.fromkeys(range(0, last + 1, 100), 1) | {int(s[2:]): n for s, n in new.items()}


NEXT_LAUNCHES = {
    "validates at 0, then trains on": (evaluate(0) + train(1010, 1100), old(1000, at0=2, at1100=2)),
    "is killed before it validates again": (evaluate(0) + train(1010, 1050), old(1000, at0=2)),
    "validates at 0, then trains from 510": (
        evaluate(0) + train(510, 620),
        old(500, at0=2, at600=2),
    ),
    "validates at 0 after its first steps": (
        train(1010, 1030) + evaluate(0) + train(1040, 1100),
        old(1000, at0=2, at1100=2),
    ),
    "only evaluates": (evaluate(300), old(1000, at300=2)),
    "evaluates three checkpoints": (evaluate(300, 400, 500), old(1000, at300=2, at400=2, at500=2)),
    "evaluates them in the wrong order": (evaluate(700, 300), old(1000, at300=2)),
    "trains from 510": (train(510, 620), old(500, at600=2)),
    "trains from 0": (train(0, 120), {0: 2, 100: 2}),
    "logs less often from 0": (train(0, 200, 50), {0: 2, 100: 2, 200: 2}),
    "logs a placeholder for the loss": (
        [("loss", 0), *evaluate(0), *train(510, 620)],
        old(500, at0=2, at600=2),
    ),
}


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("name", NEXT_LAUNCHES)
def test_the_rule_is_the_same_for_each_axis_and_for_media(run, name, live):
    calls, expected = NEXT_LAUNCHES[name]
    job = Job(run, live=live).launch(train(0, 1000)).launch(calls)
    for tag, axis in {**AXES, "clip/rank1": AXES["val"], "plot/rank0": AXES["accuracy"]}.items():
        assert job.launches_in(tag) == {axis(step): n for step, n in expected.items()}, tag
    logged = [step for tag, step in calls if tag == "loss"]
    resumed = next((a for a, b in itertools.pairwise(logged) if b - a <= 50), 1001)
    kept = dict.fromkeys(range(0, resumed, 10), 1)
    assert job.launches_in("loss") == kept | dict.fromkeys(logged, 2)


@pytest.mark.parametrize("live", [False, True])
def test_an_evaluation_by_one_process_replaces_the_number_and_no_ranks_clip(run, live):
    job = Job(run, live=live).launch(train(0, 1000), ranks=4).launch(evaluate(300), ranks=1)
    assert job.launches_in("val") == old(1000, at300=2)
    assert job.launches_in("workers/val/rank3").keys() == old(1000).keys() - {300}
    assert [job.launches_in(f"clip/rank{rank}") for rank in range(4)] == [old(1000)] * 4
    assert job.launches_in("clip") == {300: 2}
    for ranks, values in [("all", [2]), ("3", [])]:
        table = tbmux.read_scalars(run, tags="val", ranks=ranks)
        assert list(table.query("step == 300").value) == values


def test_fewer_ranks_replace_a_single_step_on_all(run):
    job = Job(run).launch(train(0, 1000), ranks=4).launch(evaluate(0) + train(1010, 1100))
    assert job.launches_in("val") == old(1000, at0=2, at1100=2)
    assert job.launches_in("plot/rank3") == dict.fromkeys(range(1, 11), 1)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("tag", ["val_loss_step", "acc_step", "system/memory"])
def test_a_counter_that_begins_anew_in_each_launch_is_no_training(run, tag, live):
    counter = [(tag, number) for number in range(150)]
    job = Job(run, live=live).launch(train(0, 1000) + counter).launch(counter[:9] + evaluate(0))
    assert job.launches_in("val") == old(1000, at0=2)
    job.launch(counter[:9] + evaluate(0) + train(510, 620))
    assert job.launches_in("val") == old(500, at0=3, at600=3)
    assert job.launches_in("accuracy") == {s // 100: n for s, n in old(500, at0=3, at600=3).items()}


def test_a_resume_need_not_log_all_that_was_frequent(run):
    first = RankFile(run, 0).curve("loss", range(0, 1001, 10)).curve("debug", range(0, 1001, 10))
    for sample in range(500):  # all in one moment
        first.scalars({"probe": 1.0}, sample)
    first.curve("wer", range(0, 1001, 100)).close()
    RankFile(run, 0, launch="two", after=[first]).curve("loss", [590, 600]).curve(
        "wer", [600]
    ).close()
    tbmux.merge(run)
    assert [streams.steps(run, tag)[-1] for tag in ("loss", "wer", "debug")] == [600, 600, 1000]


def test_episodes_of_any_length_begin_anew(run):
    job = Job(run).launch([("return", step) for step in range(20, 1000, 20)])
    job.launch([("return", step) for step in (15, 230, 260)])
    assert job.launches_in("return") == {15: 2, 230: 2, 260: 2}


@pytest.mark.parametrize("tag", ["valLoss", "Loss/Test", "eval.wer", "mAP_VAL"])
def test_with_a_point_for_each_epoch_the_name_tells_the_evaluation(run, tag):
    job = Job(run).launch([(name, epoch) for epoch in range(10) for name in ("loss", tag)])
    job.launch([(tag, 3), (tag, 4)])
    assert job.launches_in(tag) == {epoch: 1 + (epoch in (3, 4)) for epoch in range(10)}


def test_evaluations_never_become_training(run):
    job = Job(run).launch(train(0, 1000)).launch(evaluate(800, 900)).launch(evaluate(100, 200))
    assert job.launches_in("val") == old(1000, at100=3, at200=3, at800=2, at900=2)


def test_a_directory_for_validation_alone_resumes_too(run):
    job = Job(run).launch([("val", step) for step in range(0, 1001, 100)])
    assert job.launch([("val", 0), ("val", 600)]).launches_in("val") == old(1000, at0=2, at600=2)
    job.launch([("val", step) for step in (0, 600, 700)])
    assert job.launches_in("val") == old(500, at0=3, at600=3, at700=3)


def test_two_spawns_of_one_script_are_two_launches(run):
    first = RankFile(run, 0).curve("loss", range(100)).curve("wer", range(0, 100, 10)).close()
    RankFile(run, 0, after=[first]).curve("wer", [30], 0.5).close()
    tbmux.merge(run)
    assert streams.shown(run)["wer"] == [(s, s + (s == 30) / 2) for s in range(0, 100, 10)]


@pytest.mark.parametrize("seed", range(by_length(quick=2, usual=5, long=100)))
def test_any_series_of_restarts_shows_the_steps_that_count(run, seed):
    """Unlike the model, this knows from which checkpoint each launch began."""
    dice, job, reached, val = random.Random(seed), Job(run), 0, {}
    for number in range(1, 7):
        checkpoint = dice.randrange(0, reached + 1, 100)
        if number > 1 and dice.random() < 0.3:
            calls, steps = evaluate(checkpoint), [checkpoint]
        else:
            before, reached = dice.choice([[], [0], [checkpoint]]), dice.randint(10, 50) * 10
            reached += checkpoint
            calls = evaluate(*before) + train(checkpoint + 10, reached)
            val = {step: n for step, n in val.items() if step <= checkpoint}
            steps = [*before, *range(checkpoint + 100, reached + 1, 100)]
        job.launch(calls, ranks=dice.randint(2, 4))
        val |= dict.fromkeys(steps, number)
        for tag, axis in AXES.items():
            assert job.launches_in(tag) == {axis(step): n for step, n in val.items()}, tag


def test_a_validation_at_each_restart_does_not_multiply_the_clips(run, monkeypatch):
    monkeypatch.setattr(rebuilds, "BLOAT_BYTES", 0)
    files = [RankFile(run, 0)]
    for step in range(10):
        files[0].media("audio", "clip", step, bytes(10_000)).write()
    for restart in range(8):
        tbmux.merge(run)
        assert streams.steps(run, "clip/rank0") == list(range(10))
        assert streams.stream(run).stat().st_size < 210_000
        files.append(RankFile(run, 0, launch=f"{restart}", after=files))
        files[-1].media("audio", "clip", 0, bytes(10_000)).close()
