"""NaN, outliers, divergence and fingerprints: what is compared with what."""

import math

import numpy as np
import pytest

from tbmux._cli import status_text
from tbmux._diagnose import observe
from tbmux._diagnose.status import take_status
from tbmux._format import events
from tbmux._reader.query.run import Run
from tests.support.healthy_curves import HEALTHY, healthy
from tests.support.quick import by_length
from tests.support.ranks import RankFile
from tests.support.simulated_jobs import FORWARD, health

STEPS = 100


def mesh(run, **sizes):
    """Return the files of a job whose ranks have recorded these dimensions, the last innermost."""
    ranks, files = np.arange(math.prod(sizes.values())).reshape(*sizes.values()), []
    for rank, places in enumerate(np.ndindex(ranks.shape)):
        groups = []
        for axis, (name, size) in enumerate(sizes.items()):
            first = int(ranks[(*places[:axis], 0, *places[axis + 1 :])])
            groups.append([f"{name}{first}", first, f"mesh_{name}", size, places[axis], 0])
        file = RankFile(run, rank, world_size=ranks.size, host="n0")
        files.append(file.note(idle=0, health=health(FORWARD) | {"groups": groups}))
    return files


def plain(run, ranks):
    return [RankFile(run, rank, world_size=ranks, host="n0") for rank in range(ranks)]


def findings(run, files, **tags):
    """Log each tag's array of steps by ranks, and end the job."""
    for rank, file in enumerate(files):
        for tag, values in tags.items():
            for step, value in enumerate(values[:, rank].tolist()):
                file.scalars({tag: value}, step)
        file.close()
    return take_status(Run(run)).findings


def found(run, files, **tags):
    return [(finding.kind, finding.ranks) for finding in findings(run, files, **tags)]


def noise(columns, *, each=1, spread=0.05, seed=0, steps=STEPS):
    """Return values near 1. `each` neighbouring ranks have the same."""
    return np.random.default_rng(seed).normal(1, spread, (steps, columns)).repeat(each, axis=1)


# NaN


@pytest.mark.parametrize("validators", [[0], [0, 1, 2]])
@pytest.mark.parametrize("began", [30, 39])
@pytest.mark.parametrize("skew", [0, 3600])
def test_epochs_are_not_compared_with_steps(run, validators, began, skew):
    for rank, file in enumerate(files := plain(run, 3)):
        for step in range(80):
            time, is_bad = 2000.0 + step + skew * rank, step >= began + (rank != 2)
            file.scalars({"loss": math.nan if is_bad else 1.0}, step, time)
            if step % 20 == 19 and rank in validators:
                file.scalars({"val": math.nan if step >= began else 1.0}, step // 20, time + 0.5)
    assert [(f.ranks, f.tag, f.step) for f in findings(run, files)] == [([2], "loss", began)]


def test_nan_by_tokens_can_be_before_nan_by_steps(run):
    for rank, file in enumerate(files := plain(run, 2)):
        for step in range(40):
            loss, norm = (math.nan if step >= at else 1.0 for at in (21 - rank, 25))
            file.scalars({"loss": loss}, step * 10**6, 2000.0 + step)
            file.scalars({"norm": norm}, step, 2000.5 + step)
    assert [(f.ranks, f.tag) for f in findings(run, files)] == [([1], "loss")]


def test_many_scalars_by_epoch_do_not_crowd_out_the_loss(run):
    for rank, file in enumerate(files := plain(run, 2)):
        file.scalars({"loss": math.nan if rank else 1.0}, 30, 2000.0)
        file.scalars({"loss": math.nan}, 31, 2001.0)
        file.scalars({f"val/{n}": math.nan for n in range(20)}, 1, 2002.0)
    assert found(run, files) == [("nonfinite", [1])]


def test_the_one_rank_that_logs_a_scalar_is_not_blamed_for_its_nan(run):
    files = plain(run, 3)
    files[0].scalars({"norm": 1.0}, 1).scalars({"norm": math.nan}, 2)
    [finding] = findings(run, files, loss=noise(3))
    assert (finding.kind, finding.ranks, finding.tag, finding.step) == ("nonfinite", [], "norm", 2)
    assert "No other rank logs it" in finding.message


def test_nor_is_it_if_the_others_log_placeholders(run):
    for rank, file in enumerate(files := plain(run, 2)):
        file.scalars({"loss": math.nan if rank else 0.0}, 1, weight=float(rank))
    assert found(run, files) == [("nonfinite", [])]


@pytest.mark.parametrize(
    ("first", "ranks", "words"),
    [([6, 7], [6, 7], "from another stage"), ([4, 5, 6, 7], [], "No other rank of that stage")],
)
def test_a_dummy_loss_does_not_show_where_nan_began(run, first, ranks, words):
    loss = noise(4, each=2) * np.repeat([0, 1], 4)
    loss[30:, first] = loss[31:, 4:] = math.nan
    [finding] = findings(run, mesh(run, pp=2, dp=2, tp=2), loss=loss)
    assert (finding.kind, finding.ranks, finding.step) == ("nonfinite", ranks, 30)
    assert words in finding.message


@pytest.mark.parametrize(("ranks", "expected"), [([3, 4, 5], []), ([4], [("nonfinite", [4])])])
def test_overflows_are_counted_within_a_stage(run, ranks, expected):
    loss = noise(6) * np.repeat([0, 1], 3)
    loss[5::9, ranks] = math.inf
    assert found(run, mesh(run, pp=2, dp=3), loss=loss) == expected


def test_overflows_that_have_passed_are_told_for_each_axis(run):
    for file, tag, step in zip(plain(run, 3), ["val", "loss", "loss"], [2, 131, 130], strict=True):
        file.scalars({tag: math.inf}, step).scalars({tag: 1.0}, step + 1).close()
    text = " ".join(status_text.render("run", take_status(Run(run))).split())
    assert "NaN or inf: 'loss' on rank 2 at step 130; 'val' on rank 0 at step 2." in text


# Spikes and drift


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_no_rank_is_named_for_a_falling_loss_or_an_accuracy_near_1(tmp_path, ranks):
    for seed in range(by_length(usual=2, long=100)):
        run = tmp_path / str(seed)
        tags = {name: healthy(name, ranks, seed)[0] for name in HEALTHY}
        assert found(run, plain(run, ranks), **tags) == []


@pytest.mark.parametrize("pair", [[0, 1], [2, 3]])
@pytest.mark.parametrize("agree", [True, False])
@pytest.mark.parametrize("steps", [slice(60, 61), slice(60, None), slice(88, None)], ids=str)
def test_a_tensor_parallel_pair_goes_from_1_to_997(run, pair, agree, steps):
    loss = noise(2, each=2) if agree else noise(4)
    loss[steps, pair] *= 997
    [finding] = findings(run, mesh(run, dp=2, tp=2), loss=loss)
    assert (finding.kind, finding.ranks, finding.step) == ("outlier", pair, steps.start)


@pytest.mark.parametrize(
    ("factors", "expected"),
    [([1, 1, 997, 997], [("outlier", [2, 3])]), ([1, 1, 0.001, 0.001], []), ([20, 20, 99, 99], [])],
    ids=["one half rises", "one half falls", "both rise"],
)
def test_halves_of_a_job_whose_groups_are_unknown(run, factors, expected):
    loss = noise(2, each=2)
    loss[60:] *= factors
    assert found(run, plain(run, 4), loss=loss) == expected


def test_a_large_group_is_one_voice_among_three(run):
    loss = noise(3, each=16)
    loss[50, 16:32] = 100
    assert found(run, mesh(run, dp=3, tp=16), loss=loss) == [("outlier", [*range(16, 32)])]


def test_one_rank_that_leaves_its_group_is_named_alone(run):
    loss = noise(2, each=4)
    loss[50:, 4] *= 5
    assert found(run, mesh(run, dp=2, tp=4), loss=loss) == [("outlier", [4])]


def test_an_old_spike_of_a_pair_in_the_stage_with_the_smaller_values(run, monkeypatch):
    monkeypatch.setattr(observe, "_MAX_STEPS", 40)
    norm = noise(4, each=2, steps=200) * np.repeat([1, 500], 4)
    norm[70, 2:4] = 100
    [finding] = findings(run, mesh(run, pp=2, dp=2, tp=2), norm=norm)
    assert (finding.ranks, finding.step) == ([2, 3], 70)


@pytest.mark.parametrize(
    ("ranks", "tag", "spread", "by", "is_found"),
    [
        (256, "norm", 0.002, 1.18, True),
        (16, "norm", 0.002, 0.82, True),
        (16, "norm", 0.002, 1.05, False),
        (16, "norm", 0.02, 1.18, False),
        (16, "memory", 0.002, 1.18, False),
        (4, "norm", 0.002, 1.18, False),
    ],
)
def test_a_slight_drift_counts_among_many_quiet_ranks(run, ranks, tag, spread, by, is_found):
    values = noise(ranks, spread=spread)
    values[:, 3] *= np.interp(range(STEPS), [20, 60], [1, by])
    assert found(run, plain(run, ranks), **{tag: values}) == [("outlier", [3])] * is_found


def test_a_little_sending_does_not_switch_drift_off(run):
    files, loss = plain(run, 4), noise(4)
    visits = [(FORWARD if n % 100 else ["train.py:20", "send", "exchange"], n) for n in range(600)]
    files[0].note(idle=0, health=health(FORWARD, visits))
    loss[50:, 2] *= 3
    assert found(run, files, loss=loss) == [("outlier", [2])]


@pytest.mark.parametrize("steps", [slice(50, 51), slice(50, None)], ids=["spike", "drift"])
def test_an_outlier_within_a_stage_that_another_dwarfs(run, steps):
    norm = noise(8) * np.repeat([1, 50], 4)
    norm[steps, 1] *= 20
    assert found(run, mesh(run, pp=2, dp=4), norm=norm) == [("outlier", [1])]


@pytest.mark.parametrize(("elsewhere", "expected"), [(1, [("outlier", [0])]), (4, [])])
def test_a_spike_has_to_top_the_other_stages_too(run, elsewhere, expected):
    norm = noise(6)
    norm[50, 0] = 5
    norm[10::9, 3] = norm[11::9, 4] = norm[12::9, 5] = elsewhere
    assert found(run, mesh(run, pp=2, dp=3), norm=norm) == expected


def test_stages_and_shards_may_differ_and_move_apart(run):
    pp, dp, tp = np.array([*np.ndindex(3, 2, 4)]).T
    time = np.arange(STEPS)[:, None]
    tags = {
        "loss": noise(2)[:, dp] * (pp == 2),
        "stage_norm": noise(1) * (1 + (time > 30) * (pp == 0) * 30),
        "shard_norm": noise(24) * (1 + (time > 30) * (tp == 0) * 30),
        "shard_weights": noise(1) * (1 + (time > 30) * tp),
    }
    assert found(run, mesh(run, pp=3, dp=2, tp=4), **tags) == []


# Divergence


@pytest.mark.parametrize(
    ("shape", "levels", "culprits", "peers"),
    [
        ({"pp": 2, "dp": 3}, [1, 1, 1, 7, 7, 7], [3], "ranks 3-5"),
        ({"dp": 3, "tp": 2}, [1, 7, 1, 7, 1, 7], [1], "ranks 1, 3, 5"),
        ({"dp": 3, "tp": 2}, [1] * 6, [0, 1], "all ranks"),
        ({"dp": 2, "tp": 2}, [1] * 4, [1], "all ranks"),
    ],
)
def test_a_norm_is_compared_among_those_that_share_it(run, shape, levels, culprits, peers):
    norm = noise(1) * levels
    norm[40:, culprits] *= 1.01
    [finding] = findings(run, mesh(run, **shape), norm=norm)
    assert (finding.kind, finding.ranks, finding.step) == ("diverged", culprits, 40)
    assert f"was equal on {peers}," in finding.message


# Fingerprints


def fingerprinted(run, expect, digest, **sizes):
    for file, places in zip(mesh(run, **sizes), np.ndindex(*sizes.values()), strict=True):
        for step in range(6):
            parts = {"": str(digest(step, *places))}
            note = {"fingerprint": {"tag": "x", "expect": expect, "parts": parts}}
            file.data += events.note_record(2000.0, note, step)
        file.close()
    return take_status(Run(run)).findings


@pytest.mark.parametrize(
    ("digest", "expected"),
    [
        (lambda step, pp, dp, tp: (step, pp, tp), []),
        (lambda step, pp, dp, tp: (step, pp, tp, step > 1 and pp * dp * tp), [([7], 2)]),
        (lambda step, pp, dp, tp: (step, pp, step > 1 and (pp, dp, tp) == (1, 0, 1)), [([5], 2)]),
    ],
    ids=["healthy", "one shard", "its group breaks the tie"],
)
def test_weights_are_compared_with_their_replicas(run, digest, expected):
    assert [
        (f.ranks, f.step) for f in fingerprinted(run, "same", digest, pp=2, dp=2, tp=2)
    ] == expected


@pytest.mark.parametrize(
    ("digest", "expected"),
    [
        (lambda step, pp, dp, tp: (step, dp), []),
        (lambda step, pp, dp, tp: None if pp or tp else (step, dp), []),
        (lambda step, pp, dp, tp: step, ["All ranks have had the same 'x' since step 0"]),
        (
            lambda step, pp, dp, tp: (step, dp > 0),
            ["Ranks 2-5, 8-11 have had the same 'x' since step 0"],
        ),
    ],
    ids=["healthy", "dummies", "no sampler", "two replicas"],
)
def test_only_replicas_need_batches_of_their_own(run, digest, expected):
    said = fingerprinted(run, "different", digest, pp=2, dp=3, tp=2)
    assert [finding.message.partition(".")[0] for finding in said] == expected


@pytest.mark.parametrize(
    ("dimension", "expect", "count"),
    [("cp", "different", 0), ("cp", "same", 1), ("ep", "same", 0), ("ep", "different", 1)],
)
def test_context_ranks_share_a_batch_and_experts_differ(run, dimension, expect, count):
    def digest(step, dp, place):
        return step, place if expect == "same" else dp

    assert len(fingerprinted(run, expect, digest, dp=2, **{dimension: 2})) == count
