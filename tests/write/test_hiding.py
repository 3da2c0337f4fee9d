"""Hiding is never silent."""

import math
import shutil

import pytest
import torch

import tbmux
from tests.support.processes import cli


def log(run, points, method="add_scalar", *, flush=False, **options):
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        for step, value in points:
            getattr(writer, method)("tag", value, step, **options)
            if flush:
                writer.flush()


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([None] * 21, ["no step", "global_step"]),
        ([1, 1, 1, *sorted([*range(2, 8)] * 4)], ["same step", "accumulate"]),
        ([*range(40), 20], ["gone back", "order"]),
        ([step + late for step in range(0, 40, 2) for late in (1, 0)], ["gone back", "order"]),
    ],
)
def test_the_twentieth_hidden_point_brings_one_warning(tmp_path, caplog, steps, words, flush):
    points = [(step, float(number)) for number, step in enumerate(steps)]
    log(tmp_path / "one fewer", points[:-1], flush=flush)
    assert not caplog.messages
    log(tmp_path / "run", points, flush=flush)
    log(tmp_path / "run", points, flush=flush)
    [warning] = caplog.messages
    assert all(word in warning for word in ["'tag'", *words])
    assert len(cli("export", tmp_path / "run", "--all").stdout.splitlines()) == 1 + 2 * len(steps)


@pytest.mark.parametrize(
    ("method", "content"),
    [
        ("add_image", lambda number: torch.full((3, 2, 2), number / 50)),
        ("add_audio", lambda number: torch.full((9,), number / 50)),
        ("add_histogram", lambda number: torch.tensor([number])),
        ("add_text", str),
    ],
)
def test_media_is_compared_by_its_content(tmp_path, caplog, method, content):
    log(tmp_path / "same", [(None, content(1))] * 30, method)
    assert not caplog.messages
    log(tmp_path / "others", [(None, content(number)) for number in range(30)], method)
    [warning] = caplog.messages
    assert all(words in warning for words in ("'tag", "a tag for each"))
    assert ("--all --media" in warning) == (method in ("add_image", "add_audio"))


def test_weights_do_not_keep_a_tag_from_being_followed(run, caplog):
    with tbmux.SummaryWriter(run) as writer:
        for number in range(30):
            writer.add_scalar("tag", number, 5, weight=number + 1)
    assert len(caplog.messages) == 1


def test_what_loses_nothing_brings_no_warning(run, caplog):
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        for step in range(30):
            for micro in range(3):
                writer.add_scalar("same", 0.1, step)
                writer.add_scalar("nan", math.nan, step)
                writer.add_scalar("accumulated", micro, step, accumulate=True)
                with writer.timer("block", step):
                    pass
            writer.add_scalars("both", {"a": 1, "b": 2}, step)
            writer.add_scalar("each kind", 0.5, step)
            writer.add_image("each kind", torch.rand(3, 2, 2), step)
            writer.add_audio("each kind", torch.rand(9), step)
            writer.add_custom_scalars({str(step): {}})
    with tbmux.SummaryWriter(run, purge_step=0, auto_merge=False) as writer:
        writer.add_scalar("same", 0.2, 0)
    assert not caplog.messages


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_notebook_that_trains_again_hides_nothing_if_it_deletes_the_run(run, caplog, is_deleted):
    for attempt in range(2):
        with tbmux.SummaryWriter(run, auto_merge=False) as writer:
            for step in range(30):
                writer.add_scalar("loss", attempt, step)
        if is_deleted:
            shutil.rmtree(run)
    assert len(caplog.messages) == (not is_deleted)


def test_an_accumulated_value_that_goes_back_warns_at_once(run, caplog):
    log(run, [(0, 100), (1, 100), (0, 1), (1, 100)], reduce="sum", accumulate=True)
    assert ["gone back" in message for message in caplog.messages] == [True]


def test_the_last_warning_says_that_it_is_the_last(run, caplog):
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        for number in range(8 * 21):
            writer.add_scalar(f"tag{number % 8}", number)
    assert ["Further tags" in message for message in caplog.messages] == [False] * 4 + [True]
