"""The package, installed outside the checkout."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import streams
from tests.support.processes import ROOT, execute, python
from tests.support.quick import only_long

USE = """
    import pathlib, sys, tbmux

    assert pathlib.Path(tbmux.__file__).is_relative_to(sys.argv[1])
    assert pathlib.Path(tbmux.__file__).with_name("py.typed").exists()
    assert (pathlib.Path(tbmux.__file__).parent / "_board/static/style.css").exists()
    with tbmux.SummaryWriter("run", rank=1, auto_merge=False) as writer:
        writer.add_scalar("x", 1, 1)
"""


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", only_long("git")])
def test_it_writes_and_merges_a_run(tmp_path, source):
    if source == "wheel":
        execute(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        [package] = Path("dist").glob("*.whl")
    elif (ROOT / ".git").exists() and shutil.which("git"):
        package = f"git+file://{ROOT}"
    else:
        pytest.skip("this is not a git checkout")
    site = tmp_path / "site"
    execute(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, package)
    python(USE, site, env={"PYTHONPATH": site})
    [entry_points] = site.glob("tbmux-*/entry_points.txt")
    assert "[tensorboard_plugins]" in entry_points.read_text()
    execute(site / "bin" / "tbmux", "merge", "run", env={"PYTHONPATH": site})
    assert streams.shown("run")["workers/x/rank1"] == [(1, 1)]
