"""Two users of one group take turns in a run, each with the usual umask."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tbmux
from tests.support import streams
from tests.support.ranks import curve

OWNER, COLLEAGUE, GROUP = 60001, 60002, 60000


@pytest.fixture
def run(tmp_path):
    if os.geteuid():
        pytest.skip("acting as two users takes root")
    with tbmux.SummaryWriter(tmp_path / "imports") as writer:  # they may be unable to import
        writer.add_scalars("x", {"a": 1})
    path = Path(tempfile.mkdtemp())
    os.chown(path, OWNER, GROUP)
    yield path
    shutil.rmtree(path)


def job(run, user, steps, offset, **options):
    """Log as a user, and return what tbmux has warned of."""
    reader, pipe = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.setgroups([])
            os.setgid(GROUP)
            os.setuid(user)
            os.umask(0o022)
            os.environ["TBMUX_LAUNCH"] = str(offset)
            tbmux._warnings.log.warning = lambda _, text: os.write(pipe, text.encode())
            with tbmux.SummaryWriter(run, **options) as writer:
                for step in steps:
                    writer.add_scalar("x", step + offset, step)
                    writer.add_scalars("split", {"a": step + offset}, step)
                    writer.add_image("image", np.zeros((1, 1, 1)), step)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(pipe)
    with open(reader) as warnings:
        assert os.waitpid(pid, 0)[1] == 0
        return warnings.read()


def test_a_colleague_resumes_and_the_run_is_merged(run):
    run.chmod(0o2775)
    assert job(run, OWNER, range(4), 0) == ""
    assert job(run, COLLEAGUE, [2, 3, 4], 10) == ""
    assert job(run, OWNER, [3], 20, purge_step=1) == ""  # images vanish: a new generation
    assert job(run, COLLEAGUE, [4], 30) == ""
    expected = [(0, 0), (3, 23), (4, 34)]
    assert streams.shown(run)["x"] == streams.shown(run / "split_a")["split"] == expected
    assert not any(path.stat().st_mode & stat.S_IWOTH for path in run.rglob("*"))


def test_a_run_that_was_shared_only_later_still_gets_the_colleagues_points(run):
    run.chmod(0o2755)
    job(run, OWNER, range(4), 0)
    assert not any(path.stat().st_mode & stat.S_IWGRP for path in run.rglob("*"))
    run.chmod(0o2775)
    assert f"tbmux merge {run} --out DIR" in job(run, COLLEAGUE, [2, 3], 10)
    job(run, OWNER, [3], 20)
    assert streams.shown(run)["x"] == curve([0, 1]) + curve([2], 10) + curve([3], 20)
