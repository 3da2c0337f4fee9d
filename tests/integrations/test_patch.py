"""`tbmux.patch()` changes a whole process, so each test starts its own."""

import sys
from pathlib import Path

import pytest

from tests.support import streams
from tests.support.processes import execute, forking_torchrun, python, script

pytestmark = pytest.mark.slow

LIBRARY = """
import tensorboardX
import torch.utils.tensorboard
from tensorboardX import SummaryWriter as X
from torch.utils.tensorboard.writer import SummaryWriter as Torch

def log(value):
    kinds = [Torch, torch.utils.tensorboard.SummaryWriter, X, tensorboardX.SummaryWriter]
    for number, kind in enumerate(kinds):
        with kind(log_dir=f"run{number}") as writer:
            writer.add_scalar("a b", value, 1)
        assert isinstance(writer, Torch) and isinstance(writer, kinds[number | 1])
"""


def assert_that_it_gets_ours(launcher, start, value):
    Path("library.py").write_text(LIBRARY)
    source = f"""
        import os, pickle, sys, tbmux
        {start}
        tbmux.patch()
        assert library.torch.utils.tensorboard.SummaryWriter is tbmux.SummaryWriter
        library.log({value})
        assert type(pickle.loads(pickle.dumps(library.X("other")))).__module__.startswith("tbmux")
    """
    assert "tbmux:" not in execute(*launcher, script(source)[1]).stderr
    for number, tag in enumerate(["a b", "a b", "a_b", "a_b"]):
        assert streams.shown(f"run{number}")[tag] == [(1, 0.5)]
        assert sorted(Path(f"run{number}").glob("*tfevents*")) == streams.streams(f"run{number}")


@pytest.mark.parametrize(
    "start",
    [
        "tbmux.patch(); assert 'torch' not in sys.modules; import library",
        "tbmux.patch(); tbmux.SummaryWriter; import library",
        "tbmux.patch(); import tbmux.integrations.tensorboardx, library",
    ],
)
def test_a_library_that_makes_its_own_writers_gets_ours(start):
    assert_that_it_gets_ours([sys.executable], start, "0.5")


def test_a_library_logs_from_every_rank():
    value = "int(os.environ['RANK'])"
    assert_that_it_gets_ours(forking_torchrun(2), "import library; tbmux.patch()", value)


def test_what_was_made_before_keeps_working_and_a_subclass_is_named():
    source = """
        import sys, tbmux, torch.utils.tensorboard as stock
        sys.modules["tensorboardX"] = None

        class Early(stock.SummaryWriter): ...
        before = stock.SummaryWriter("before")
        tbmux.patch()
        class Late(stock.SummaryWriter): ...

        for writer in (before, Early("early"), Late("late")):
            writer.add_scalar("x", 1, 1)
            writer.close()
    """
    [warning] = python(source).stderr.splitlines()
    assert "__main__.Early writes stock event files" in warning
    for name, is_ours in [("before", False), ("early", False), ("late", True)]:
        [file] = Path(name).glob("*tfevents*")
        assert ("tbmux" in file.name) == is_ours
        assert [v.tag for event in streams.events(file) for v in event.summary.value] == ["x"]
