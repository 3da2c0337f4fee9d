import gc
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import tensorboard
from tests.support.quick import LONG, QUICK, by_length
from tests.support.simulated_gpu import build

EXAMPLES = by_length(quick=20, usual=50, long=100)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=EXAMPLES
)
settings.load_profile("seeded")

LAUNCHER_VARIABLES = ("TBMUX_", "TORCHELASTIC_", "SLURM_", "OMPI_", "PMI", "MV2_", "MASTER_")
RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "NODE_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")
SITE = Path(__file__).parent / "support" / "site"
SERVERS = {"on_gpu", "serve", "s3", "slurm"}
"""A test that uses one of these fixtures needs no mark to count as slow."""


def is_left_out(item):
    is_slow, is_long = (bool(item.get_closest_marker(name)) for name in ("slow", "long"))
    return (QUICK and is_slow) or (is_long and not LONG)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SERVERS & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]
    items.sort(key=lambda item: not item.get_closest_marker("slow"))  # so all workers end together


def pytest_collection_finish():
    gc.freeze()  # no collection has to walk the imported modules again


@pytest.fixture(autouse=True)
def clean_environment(request, monkeypatch, tmp_path):
    """Each test starts in its own directory, outside any job, with Python's usual buffering."""
    for name in list(os.environ):
        if name.startswith(LAUNCHER_VARIABLES) or name in (*RANK_VARIABLES, "PYTHONUNBUFFERED"):
            monkeypatch.delenv(name)
    # From 3.12, Python warns a script that forks beside any thread, as many of the tests' do.
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:This process (pid=:DeprecationWarning")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if os.path.exists("/proc") else "lo0")
    if not LONG and not request.node.get_closest_marker("usual_gc"):
        monkeypatch.setenv("PYTHONPATH", str(SITE), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def serve():
    """Start real TensorBoard servers: `serve(logdir)` gives one for each loader."""
    started = []

    def start(logdir, loaders=tensorboard.LOADERS, *flags):
        servers = [tensorboard.Server(logdir, loader, *flags) for loader in loaders]
        started.extend(servers)
        return servers

    yield start
    for server in started:
        server.stop()


@pytest.fixture(scope="session")
def simulated_gpu():
    """Build the simulated GPU, or skip."""
    if reason := build.obstacle():
        pytest.skip(reason)
    build.library()


@pytest.fixture(scope="session")
def on_gpu(request):
    """`on_gpu(program)` runs `program(gpu)` in a process of its own."""
    from tests.support import devices  # it imports torch

    if not devices.cuda_gpus():
        request.getfixturevalue("simulated_gpu")
    with devices.launcher() as launcher:
        yield launcher


@pytest.fixture(scope="session")
def real_runs():
    path = Path(__file__).parents[2] / "shared" / "real-runs"
    if not path.is_dir():
        pytest.skip("the event files from public projects are not in ../shared/real-runs")
    return path


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 2 MB."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tbmux-test", disk]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("mounting a small file system takes root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)
