"""Real launchers, with no rank= anywhere, read through a real TensorBoard."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support import slurm as slurm_support
from tests.support import streams
from tests.support.ledgers import assert_times_are_right
from tests.support.processes import (
    EXAMPLES,
    JOBS,
    TBMUX,
    background,
    cli,
    eventually,
    execute,
    forking_torchrun,
    free_port,
    script,
    torchrun,
)
from tests.support.ranks import curve

JOB = """
    import os, socket, sys, time

    if skew := float(os.environ.get("SKEW", 0)):  # another host, with another clock
        real = time.time
        time.time, socket.gethostname = lambda: real() + skew, lambda: f"host{skew}"
    import tbmux

    first = int(sys.argv[1])
    with tbmux.SummaryWriter(*sys.argv[2:]) as writer:
        for step in range(first, first + 4):
            writer.add_scalar("x", step + 100 * first, step)
"""


def needs(*programs):
    path = f"{os.environ['PATH']}:/usr/sbin"
    if missing := [program for program in programs if not shutil.which(program, path=path)]:
        pytest.skip(f"{', '.join(missing)} not installed")


def assert_one_run(serve, ranks, run=None):
    if run is None:
        [run] = Path("runs").iterdir()
    names = [f"rank{rank}" for rank in range(ranks)] + ["min", "max"] if ranks > 1 else []
    expected = {tag: curve(range(4)) for tag in ["x", *(f"workers/x/{name}" for name in names)]}
    [server] = serve(run, ["rust"])
    eventually(lambda: server.all_scalars() == expected)
    assert json.loads(cli("status", run, "--json", "--check").stdout)["world_size"] == ranks
    return run


def two_nodes(first, directories, skews=(0, 0), launcher=forking_torchrun):
    program, port = script(JOB)[1], free_port()
    commands = [
        [
            *launcher(
                2,
                "--nnodes=2",
                f"--node-rank={node}",
                "--master-addr=127.0.0.1",
                f"--master-port={port}",
            ),
            program,
            first,
            *directories[node : node + 1],
        ]
        for node in range(2)
    ]
    with background(*commands[0], env={"SKEW": skews[0]}) as first_node:
        execute(*commands[1], env={"SKEW": skews[1]})
        assert first_node.wait(120) == 0


def test_two_torchrun_nodes(serve):
    two_nodes(0, [], launcher=torchrun)
    assert_one_run(serve, 4)


def test_nodes_without_a_shared_disk_or_a_shared_clock(tmp_path, run, serve):
    needs("rsync")
    two_nodes(0, ["node0", "node1"], skews=(300, -300))
    warning = cli("merge", "node0").stderr
    cli(*shlex.split(warning.partition("Join them with: tbmux ")[2]))
    assert_one_run(serve, 4, tmp_path / "node0-joined")

    def copy():
        execute("rsync", "--archive", "node0", "node1", "copies")

    copy()
    with background(*TBMUX, "merge", "copies/node0", "copies/node1", "--out", run, "--follow"):
        eventually(lambda: streams.shown(run)["workers/x/rank3"] == curve(range(4)))
        two_nodes(2, ["node1", "node0"], skews=(-300, 300))  # the hosts have swapped ranks
        copy()
        resumed = curve(range(2)) + curve(range(2, 6), 200)
        eventually(lambda: list(streams.shown(run).values()) == [resumed] * 7)


def test_mpirun(serve):
    needs("mpirun")
    mpirun = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "oob_tcp_if_include",
        "lo",
        "-n",
    ]
    execute(*mpirun, 3, *script(JOB), 0)
    run = assert_one_run(serve, 3)
    execute(*mpirun, 2, *script(JOB), 2, run)
    assert streams.shown(run)["workers/x/rank2"] == curve(range(2))


@pytest.mark.slow
def test_mpich_gives_lightning_one_version_and_a_resume_one_launch():
    needs("mpirun.mpich")
    source = """
        from tbmux.integrations.fabric import TensorBoardLogger

        logger = TensorBoardLogger("logs")
        for step in range(4):
            logger.log_metrics({"x": step}, step)
    """
    mpirun = ["mpirun.mpich", "-iface", "lo", "-n", 2]
    execute(*mpirun, *script(source))
    [run] = Path("logs/lightning_logs").iterdir()
    execute(*mpirun, *script(JOB), 2, run)
    shown, resumed = streams.shown(run), curve([0, 1]) + curve(range(2, 6), 200)
    assert [shown[tag] for tag in ("x", "workers/x/rank0", "workers/x/rank1")] == [resumed] * 3
    ranks = {(header.launch, header.rank) for header in streams.headers(run)}
    assert list(Counter(launch for launch, _ in ranks).values()) == [2, 2]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    needs("slurmctld", "slurmd", "sbatch", "ip", "unshare", "nsenter")
    if os.geteuid() or subprocess.run(["unshare", "--net", "true"], check=False).returncode:
        pytest.skip("starting a SLURM cluster in its own network name space takes root")
    with slurm_support.cluster(tmp_path_factory.mktemp("slurm")) as command:
        yield command


@pytest.mark.parametrize(
    ("tasks", "launcher", "ranks"),
    [(3, "srun {python}", 3), (2, "{python}", 1), (2, "srun bash -c '{torchrun} \"$@\"' -", 4)],
    ids=["srun", "a lone process", "torchrun inside srun"],
)
def test_sbatch(slurm, serve, tasks, launcher, ranks):
    options = "--nnodes=2", "--master-addr=127.0.0.1", "--master-port=29400"
    node = shlex.join(map(str, forking_torchrun(2, *options)))
    command = launcher.format(python=sys.executable, torchrun=f"{node} --node-rank=$SLURM_PROCID")
    wrapped = f"--wrap={command} {script(JOB)[1]} 0"
    job = slurm("sbatch", "--parsable", f"--ntasks={tasks}", wrapped)
    eventually(lambda: not slurm("squeue", "--noheader"), 240, pause=0.5)  # --wait naps for 32 s
    assert "JobState=COMPLETED" in slurm("scontrol", "show", "job", job)
    assert_one_run(serve, ranks)


def test_experiments_in_a_shell_from_srun_are_jobs_of_their_own(slurm):
    job = shlex.join(map(str, script(JOB)))
    typed = f"{job} 0; {job} 0; srun --overlap -n 2 {job} 0 nested </dev/null; exit\n"
    Path("typed").write_text(typed)
    with open("typed") as keyboard:
        slurm("script", "-qec", "srun -n 2 --pty bash --norc", "/dev/null", stdin=keyboard)
    assert [streams.shown(run) for run in Path("runs").iterdir()] == [{"x": curve(range(4))}] * 2
    assert {"workers/x/rank0", "workers/x/rank1"} <= set(streams.shown("nested"))
    assert len({header.launch for header in streams.headers("nested")}) == 1


def test_the_example_is_requeued_resumes_and_is_cancelled(slurm, serve):
    Path("examples").symlink_to(EXAMPLES)
    sbatch = ["sbatch", "--parsable", "--ntasks-per-node=2", "examples/slurm.sbatch"]
    arguments = ["--steps", 100_000, "--validate-every", 20, "--workers", 1]
    job = slurm(*sbatch, *arguments, env={"PYTHON": sys.executable})
    run, output = Path(f"runs/slurm-{job}"), Path(f"slurm-{job}.out")

    # A few short lines would stay in the buffer of a plain print for good.
    eventually(lambda: "[rank 1] INFO step 40 of" in output.read_text(), 120)
    # SLURM pauses before the next start. Do not hurry it with StartTime=now: a job that starts in
    # the second in which it was killed is taken for the killed one, and dropped.
    slurm("scontrol", "requeue", job)
    resumed = int(
        eventually(
            lambda: re.findall(r"resuming after step (\d+)", output.read_text()) or False, 180
        )[0]
    )
    eventually(
        lambda: output.read_text().partition("resuming")[2].count(f"step {resumed + 40} of") == 2,
        120,
    )
    slurm("scancel", job)
    eventually(lambda: not slurm("squeue", "--noheader"))

    cli("merge", run)
    report = json.loads(cli("status", run, "--json", "--check", status=1).stdout)
    assert [rank["state"] for rank in report["ranks"]] == ["dead"] * 2
    assert len(streams.rank_files(run)) == 4
    [server] = serve(run, ["rust"])
    for rank in range(2):
        steps = [
            step for step, _ in eventually(lambda: server.scalars(f"workers/train/loss/rank{rank}"))
        ]
        assert steps == list(range(1, len(steps) + 1))
        assert len(steps) >= resumed + 20
    launches = json.loads(cli("history", run, "--json").stdout)["launches"]
    assert [(launch["first_step"], launch["world_size"]) for launch in launches] == [
        (1, 2),
        (resumed + 1, 2),
    ]


@pytest.mark.long
def test_the_history_of_a_requeue(slurm):
    command = f"srun {sys.executable} {JOBS / 'restarted_job.py'} run hang@17 finish@24"
    job = slurm("sbatch", "--parsable", "--ntasks=2", f"--wrap={command}")
    eventually(lambda: "waiting" in Path("run.ledger").read_text(), 120)
    slurm("scontrol", "requeue", job)
    eventually(lambda: not slurm("squeue", "--noheader"), 240, pause=0.5)
    history = json.loads(cli("history", "run", "--json").stdout)
    assert [launch["outcome"] for launch in history["launches"]] == ["killed", "finished"]
    assert (history["launches"][1]["first_step"], history["hosts"]) == (11, [])
    assert_times_are_right(history, "run")
