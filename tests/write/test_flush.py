"""In a job of one process, `flush()` also brings the stream up to date."""

import itertools
import types

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tbmux
from tbmux._writer.core import automerge, keeper
from tests.support import streams


@pytest.fixture(autouse=True)
def no_helper(monkeypatch):
    monkeypatch.setattr(automerge, "START_SECONDS", 1e9)
    monkeypatch.setattr(keeper, "_FREE_CATCH_UP_SECONDS", 1e9)  # however slow this machine is


def test_the_points_can_be_read_back_at_once(run):
    with tbmux.SummaryWriter(run) as writer:
        for step in range(3):
            writer.add_scalar("loss", 0.5, step)
            writer.add_scalar("accumulated", 0.5, step, accumulate=True)
            writer.add_image("image", torch.zeros(3, 2, 2), step)
            writer.add_scalars("both", {"a": 1}, step)
            writer.flush()
            reader, inner = (EventAccumulator(str(d)).Reload() for d in (run, run / "both_a"))
            found = reader.Scalars("loss"), reader.Scalars("accumulated"), reader.Images("image")
            for points in (*found, inner.Scalars("both")):
                assert [point.step for point in points] == list(range(step + 1))


@pytest.mark.parametrize("options", [{"auto_merge": False}, {"rank": 0, "world_size": 2}])
def test_other_jobs_only_make_their_rank_file_current(run, options):
    with tbmux.SummaryWriter(run, **options) as writer:
        writer.add_scalar("loss", 0.5, 1)
        writer.flush()
        assert (streams.logged_tags(run), streams.streams(run)) == (["loss"], [])


def test_it_stops_at_one_second_and_one_percent_and_goes_on_as_time_passes(run, monkeypatch):
    clock, real = [1e9], automerge.AutoMerge.catch_up

    def slow(*arguments):
        real(*arguments)
        clock[0] += 0.4

    monkeypatch.setattr(keeper, "_FREE_CATCH_UP_SECONDS", 1.0)
    monkeypatch.setattr(keeper, "STALL_SECONDS", 100)
    monkeypatch.setattr(keeper, "_CATCH_UP_WAIT_SECONDS", 100)
    monkeypatch.setattr(keeper, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(automerge.AutoMerge, "catch_up", slow)
    steps = itertools.count()
    with tbmux.SummaryWriter(run) as writer:
        for pause, flushes, last_shown in [(0, 5, 2), (10, 1, 2), (10, 2, 6)]:
            clock[0] += pause
            for step in itertools.islice(steps, flushes):
                writer.add_scalar("loss", 0.5, step)
                writer.flush()
            assert streams.steps(run, "loss")[-1] == last_shown
