"""Storage that sets room aside twice for one append, as MooseFS does after a pause."""

import os

import pytest

import tbmux
from tbmux._storage import local
from tests.support import streams
from tests.support.ranks import RankFile, curve


@pytest.fixture
def append(run):
    """`append(step, gap)` logs a point, in front of which storage puts the bytes of `gap`."""
    file = RankFile(run, 0, world_size=1)
    appender = local.Appender(str(file.path))

    def log(step, gap=b""):
        data, file.data = file.curve("x", [step]).data, b""
        with file.path.open("ab") as storage:
            storage.write(gap)
        assert appender.write(data) == len(data)
        return file.path

    yield log
    appender.close()


@pytest.mark.parametrize("size", [18, 19, 44, 45, 100_001])
def test_the_writer_fills_the_gap_so_nobody_warns(run, append, size):
    for step, gap in enumerate([0, size, 0, size]):
        append(step, bytes(gap))
    assert tbmux.merge(run)[0].warnings == ()
    assert streams.shown(run) == {"x": curve(range(4))}


def test_bytes_of_anyone_else_are_left_alone_and_reported(run, append):
    append(0)
    assert b"?" * 40 in append(1, b"?" * 40).read_bytes()
    [warning] = tbmux.merge(run)[0].warnings
    assert "skipped 40 damaged bytes" in warning


def test_nuls_in_the_place_of_a_point_are_still_reported(run, append):
    start, end = (append(step).stat().st_size for step in range(2))
    local.write_at(os.fspath(append(2)), start, bytes(end - start))
    append(3)
    [warning] = tbmux.merge(run)[0].warnings
    assert "only NUL bytes" in warning
    assert streams.shown(run) == {"x": curve([0, 2, 3])}
