"""Jobs that are easy to mistake for one another, or to take for two."""

import os
import time
from collections import Counter
from pathlib import Path

import pytest
import torch

import tbmux
from tbmux._reader.query.run import Run
from tbmux._storage import processes
from tbmux._writer.job import family, launchers
from tbmux._writer.job.directories import default_directory
from tbmux._writer.job.identity import Hints, identify
from tbmux._writer.job.remembered import Remembered, remembered
from tbmux.integrations import _versions
from tests.support import streams
from tests.support.processes import (
    background,
    execute,
    forking_torchrun,
    free_port,
    python,
    script,
    torchrun,
)
from tests.support.quick import only_long
from tests.support.ranks import curve
from tests.support.versions import needs_the_agents_store


def together(*commands):
    with background(*commands[0]) as first:
        for command in commands[1:]:
            execute(*command)
        assert first.wait(120) == 0


SPAWN = """
    import os, sys, torch, tbmux

    def work(index, node, nodes, first, value, early):
        rank, writer = 2 * node + index, tbmux.SummaryWriter("run", auto_merge=False)
        if early:
            writer = tbmux.SummaryWriter("run", rank=rank, auto_merge=False)
            writer.add_scalar("early", float(rank), first)
            writer.flush()
        store = f"file://{os.getcwd()}/store{nodes}"
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2 * nodes)
        for step in range(first, 6):
            writer.add_scalar("loss", float(value), step)
        writer.close()
        torch.distributed.barrier()

    torch.multiprocessing.start_processes(
        work, tuple(map(int, sys.argv[1:])), 2, start_method="fork"
    )
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "early", [only_long(0), 1], ids=["after the group starts", "before it too"]
)
def test_mp_spawn_on_two_nodes_is_one_launch(run, early):
    job = script(SPAWN)
    together([*job, 0, 2, 0, 10, early], [*job, 1, 2, 0, 10, early])
    execute(*job, 0, 1, 3, 0, early)
    assert tbmux.merge(run)[0].warnings == ()
    shown = streams.shown(run)
    assert [value for _, value in shown["loss"]] == [10, 10, 10, 0, 0, 0]
    assert shown.get("early") == ([(0, 1.5), (3, 0.5)] if early else None)


@pytest.mark.parametrize(
    "attempts",
    [
        ["0:0 1:0", "1:0 0:0 0:0", "0:0 2:0"],
        ["0:0 1:0", "0:1 1:0", "1:0 0:2", "1:1 0:2"],
        ["0:0", "1:1 0:0"],
        ["", "0:0 1:1"],
        ["0:0 1:0", "0:1", "1:2 0:2", "1:3 0:3"],
    ],
    ids=["not counted", "counted on one node", "rank 1 never signed", "nobody signed", "later"],
)
def test_each_attempt_under_torchrun_has_one_id(monkeypatch, attempts):
    """An attempt lists its ranks in the order in which they come, as RANK:RESTART_COUNT."""
    store, found = torch.distributed.HashStore(), []
    for number, attempt in enumerate(attempts):
        ids = set()
        monkeypatch.setattr(time, "time", lambda: 100.0 * number + 5)
        monkeypatch.setattr(processes, "start_time", lambda _: 100.0 * number)
        for rank, restarts in (worker.split(":") for worker in attempt.split()):
            monkeypatch.setenv("RANK", rank)
            monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", restarts)
            monkeypatch.setattr(processes, "token", lambda _: f"{number}-{rank}")
            ids.add(launchers._sign_up_for_attempt(store))
        found += ids
    assert len(set(found)) == len(found) == len(list(filter(None, attempts)))


@pytest.mark.slow
@needs_the_agents_store
def test_a_restart_that_only_one_node_counts_is_one_launch(run):
    source = """
        import os, pathlib, sys, time, tbmux

        node = sys.argv[1]
        first = not os.path.exists(f"ran-{node}")
        with tbmux.SummaryWriter("run") as writer:
            writer.add_scalar("x", 1.0, 1)
        pathlib.Path(f"ran-{node}").write_text(os.environ["TORCHELASTIC_RESTART_COUNT"])
        while first and (node == "B" or not os.path.exists("ran-B")):
            time.sleep(0.1)
        sys.exit(first)
    """
    rendezvous = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--rdzv-id=j"]
    node = torchrun(1, "--nnodes=2", "--max-restarts=2", "--local-addr=127.0.0.1", *rendezvous)
    together(*([*node, script(source)[1], name] for name in "AB"))
    assert Path("ran-A").read_text() != Path("ran-B").read_text()
    launches = [header.launch for header in streams.headers(run)]
    assert sorted(map(launches.count, set(launches))) == [2, 2]


@pytest.mark.slow
def test_nodes_whose_torchrun_shares_no_store_agree_in_their_group(run, monkeypatch):
    source = """
        import torch, tbmux

        with tbmux.SummaryWriter("run", auto_merge=False) as writer:
            writer.add_scalar("x", 1.0, 0)
            writer.flush()
            torch.distributed.init_process_group("gloo")
            writer.add_scalar("x", 1.0, 1)
        torch.distributed.barrier()
    """
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")  # torch 2.4 never shares it
    rendezvous = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--rdzv-id=j"]
    node = [*torchrun(1, "--nnodes=2", "--local-addr=127.0.0.1", *rendezvous), script(source)[1]]
    together(node, node)
    assert (
        len({s.header.launch for s in Run(run)._indexer.sources}) == len(Run(run).launches()) == 1
    )
    assert tbmux.merge(run)[0].warnings == ()


@pytest.fixture
def new_process(monkeypatch):
    """Make this process look like one that has just started, with some variables."""

    def start(name, **variables):
        for field, fresh in vars(Remembered()).items():
            monkeypatch.setattr(remembered, field, fresh)
        monkeypatch.setattr(family, "name", lambda parent=None: name)
        monkeypatch.setenv("TBMUX_DEFAULT_DIRECTORIES", "{}")
        for variable, value in variables.items():
            monkeypatch.setenv(variable, str(value))

    return start


MPI_RANKS = {
    "Open MPI 5": lambda rank, size: {
        "OMPI_COMM_WORLD_RANK": rank,
        "OMPI_COMM_WORLD_SIZE": size,
        "PMIX_NAMESPACE": "prterun-launcher-1@1",
    },
    "MPICH": lambda rank, size: {"PMI_RANK": rank, "PMI_SIZE": size},
}


@pytest.mark.parametrize("mpi", MPI_RANKS)
def test_mpi_jobs_on_many_hosts_that_look_alike_are_told_apart(run, new_process, mpi):
    found = []
    for number, order in enumerate([(0, 1), (1, 0), (0, 1), (3, 0, 1, 2)]):
        answers = set()
        for rank in order:
            new_process(f"{number}-{rank}", **MPI_RANKS[mpi](rank, len(order)))
            answers.add((identify(Hints(str(run))).launch, default_directory("runs", "-note")))
        found += answers
    launches, directories = map(set, zip(*found, strict=True))
    assert len(found) == len(launches) == len(directories) == 4
    assert set(map(str, Path("runs").iterdir())) == directories


STARTED_AS = {
    **MPI_RANKS,
    "ranks by hand": lambda rank, size: {"RANK": rank, "WORLD_SIZE": size, "MASTER_PORT": 1234},
    "nodes by hand": lambda node, size: {"NODE_RANK": node, "WORLD_SIZE": size, "MASTER_PORT": 1},
}


@pytest.mark.parametrize("start", STARTED_AS)
def test_each_job_gets_one_version_also_when_it_has_grown(run, new_process, start):
    jobs, versions = [(0, 1), (1, 0), (3, 2, 1, 0), (2, 0, 1, 3), (1, 0)], []
    run.mkdir()
    for number, order in enumerate(jobs):
        for rank in order * 2:  # asking again gives the same
            new_process(f"{number}-{rank}", **STARTED_AS[start](rank, len(order)))
            versions.append(_versions.claim(str(run), "ticket", len(os.listdir(run))))
    assert versions == [number for number, order in enumerate(jobs) for _ in order * 2]


def test_nodes_whose_torchrun_shares_no_store_get_one_version(run, new_process):
    run.mkdir()
    job = {"TORCHELASTIC_RUN_ID": "j", "TORCHELASTIC_USE_AGENT_STORE": False, "WORLD_SIZE": 4}
    for number, order in enumerate([(0, 1, 2, 3), (3, 0, 2, 1)]):
        for rank in order * 2:
            error_file = f"job{number}-node{rank // 2}/attempt_0/{rank % 2}/error.json"
            own = {"RANK": rank, "TORCHELASTIC_ERROR_FILE": error_file}
            new_process(f"{number}-{rank}", MASTER_PORT=1234, **job, **own)
            assert _versions.claim(str(run), "ticket", len(os.listdir(run))) == number


def test_experiments_in_an_interactive_slurm_step_get_a_version_each(run, new_process):
    step = {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2, "SLURM_PTY_PORT": 1}
    for number in range(2):
        new_process(str(number), **step)
        assert _versions.claim(str(run), "ticket", number) == number


@pytest.mark.slow
def test_a_lone_child_of_mp_spawn_that_logs_before_its_group_keeps_its_tags():
    source = """
        import os, torch, tbmux

        def work(index, run):
            writer = tbmux.SummaryWriter(run)
            writer.add_scalar("x", 0.0, 0)
            writer.flush()
            if run == "merged meanwhile":
                tbmux.merge(run)
            store = f"file://{os.getcwd()}/store{len(run)}"
            torch.distributed.init_process_group("gloo", store, rank=0, world_size=1)
            writer.add_scalar("x", 1.0, 1)
            torch.distributed.destroy_process_group()
            writer.close()

        for run in ("plain", "merged meanwhile"):
            torch.multiprocessing.start_processes(work, (run,), 1, start_method="fork")
    """
    python(source)
    for run in ("plain", "merged meanwhile"):
        assert streams.shown(run) == {"x": curve([0, 1])}


@pytest.mark.slow
def test_a_process_pool_has_ranks_or_gets_a_warning():
    source = """
        import concurrent.futures, multiprocessing, os, sys, tbmux
        from tbmux import SummaryWriter

        def work(run, rank):
            if run == "xla":
                os.environ["PJRT_LOCAL_PROCESS_RANK"] = str(rank)
            with SummaryWriter(run) as writer:
                writer.add_scalar("x", float(rank), 1)
                everyone.wait()

        context = multiprocessing.get_context("fork")
        everyone = context.Barrier(3)
        for run in ("xla", "unknown"):
            print(run, file=sys.stderr)
            with concurrent.futures.ProcessPoolExecutor(3, context) as pool:
                list(pool.map(work, [run] * 3, range(3)))
    """
    first, second, warning, *_ = python(source).stderr.splitlines()
    assert [streams.shown("xla")[f"workers/x/rank{r}"] for r in range(3)] == [
        [(1, rank)] for rank in range(3)
    ]
    assert (first, second, "rank= or TBMUX_RANK" in warning) == ("xla", "unknown", True)


MISSES_AN_ATTEMPT = """
import os, pathlib, time, tbmux

rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.05)

if (rank, attempt) == (1, 1):
    wait_for("signed0-1")
    time.sleep(1.5)  # a process's start is known only to the second
    raise SystemExit(1)
if (rank, attempt) == (0, 2):
    wait_for("signed1-2")
with tbmux.SummaryWriter("run") as writer:
    writer.add_scalar("x", attempt, attempt)
pathlib.Path(f"signed{rank}-{attempt}").touch()
if (rank, attempt) == (1, 0):
    wait_for("signed0-0")
    raise SystemExit(1)
"""


@pytest.mark.slow
@pytest.mark.long
def test_a_rank_that_misses_a_later_attempt_is_with_its_peers_in_the_next(run):
    options = "--master-addr=127.0.0.1", f"--master-port={free_port()}", "--max-restarts=2"
    execute(*forking_torchrun(2, *options), script(MISSES_AN_ATTEMPT)[1])
    launches = Counter(header.launch for header in streams.headers("run"))
    assert sorted(launches.values()) == [1, 2, 2]
    assert [rank.state for rank in Run("run").attempts(Run("run").launch(), 600)] == [
        "finished"
    ] * 2
    assert Run("run").launch().number == 3
