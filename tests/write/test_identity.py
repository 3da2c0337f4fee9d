"""Ranks, launches and the default directory."""

from pathlib import Path

import pytest

import tbmux
from tbmux._writer.job.identity import Hints, identify
from tests.support import streams
from tests.support.processes import background, execute, python, script, torchrun
from tests.support.ranks import curve
from tests.support.versions import needs_the_agents_store

SRUN = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_JOB_ID=77 SLURM_STEP_ID=1"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (0, 1, "script-")),
        ("RANK=0 WORLD_SIZE=1", (0, 1, "script-")),
        ("RANK=junk LOCAL_RANK=-1", (0, 1, "script-")),
        ("TBMUX_RANK=2 TBMUX_WORLD_SIZE=3 RANK=7 WORLD_SIZE=9", (2, 3, None)),
        ("RANK=3 WORLD_SIZE=4 LOCAL_RANK=1", (3, 4, None)),
        ("RANK=3 TBMUX_LAUNCH=mine", (3, None, "mine")),
        (f"RANK=3 WORLD_SIZE=16 TORCHELASTIC_RUN_ID=none {SRUN}", (3, 16, "torchrun-")),
        ("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2 MASTER_PORT=1", (1, 2, "script-")),
        ("LOCAL_RANK=1 NODE_RANK=2 LOCAL_WORLD_SIZE=4 WORLD_SIZE=16", (9, 16, None)),
        (f"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=9 {SRUN}", (2, 4, "mpi-")),
        ("PMI_RANK=2 PMI_SIZE=4", (2, 4, "mpi-")),
        (f"PMI_RANK=5 PMI_SIZE=8 {SRUN}", (5, 8, "slurm-77.0.1")),
        ("PJRT_LOCAL_PROCESS_RANK=1 PJRT_LOCAL_PROCESS_COUNT=4", (1, 4, None)),
        ("PJRT_LOCAL_PROCESS_RANK=0 CLOUD_TPU_TASK_ID=2 TPU_PROCESS_ADDRESSES=a,b,c", (2, 3, None)),
        ("MV2_COMM_WORLD_RANK=2 MV2_COMM_WORLD_SIZE=4", (2, 4, "mpi-")),
        (f"{SRUN} SLURM_RESTART_COUNT=2", (5, 8, "slurm-77.2.1")),
        (f"{SRUN} SLURM_PROCID=0 SLURM_PTY_PORT=4000", (0, 1, "script-")),
        ("SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_JOB_ID=77", (0, 1, "script-")),
    ],
)
def test_the_environment_of_each_launcher(run, monkeypatch, variables, expected):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    who = identify(Hints(str(run)))
    launch = who.launch and who.launch[: len(expected[2] or "?")]
    assert (who.rank.number, who.rank.world_size, launch) == expected


def test_arguments_beat_the_environment_and_a_bad_variable_is_named(run, monkeypatch):
    monkeypatch.setenv("TBMUX_RANK", "1")
    assert identify(Hints(str(run), 4, 5)).rank.number == 4
    monkeypatch.setenv("TBMUX_RANK", "first")
    with pytest.raises(ValueError, match="TBMUX_RANK='first'"):
        tbmux.SummaryWriter(run)


LOG = """
    import os, sys, time, torch, tbmux

    def log(index, directory, first, last):
        time.sleep(1.1 * int(os.environ.get("RANK", index)))  # so that time-based names differ
        with tbmux.SummaryWriter(directory or None, comment="-note") as writer:
            for step in range(first, last):
                writer.add_scalar("x", float(step + 100 * first), step)

    if __name__ == "__main__":
        arguments = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
        if sys.argv[4:]:
            ranks = int(sys.argv[4])
            torch.multiprocessing.start_processes(log, arguments, ranks, start_method="fork")
        else:
            log(0, *arguments)
"""


def launch_with(launcher, ranks, *arguments):
    program = script(LOG)
    if launcher == "torchrun":
        return execute(*torchrun(ranks), program[1], *arguments)
    return execute(*program, *arguments, ranks)


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "mp.spawn"])
def test_all_ranks_share_the_default_directory_and_a_resume_replaces_the_overlap(launcher):
    launch_with(launcher, 3, "", 0, 6)
    [run] = Path("runs").iterdir()
    assert run.name.endswith("-note")
    launch_with(launcher, 2, run, 3, 5)
    shown = streams.shown(run)
    assert shown["x"] == shown["workers/x/rank1"] == curve(range(3)) + curve([3, 4], 300)
    assert shown["workers/x/rank2"] == curve(range(3))


@pytest.mark.slow
def test_ranks_from_a_shell_loop_never_erase_each_other(run):
    for rank, first in [(0, 0), (1, 0), (0, 2)]:
        python(LOG, run, first, 4, env={"RANK": rank, "WORLD_SIZE": 2})
    assert streams.shown(run)["workers/x/rank0"] == curve([0, 1]) + curve([2, 3], 200)
    assert streams.shown(run)["workers/x/rank1"] == curve(range(4))


@pytest.mark.slow
@needs_the_agents_store
def test_an_elastic_restart_is_a_new_launch_in_the_same_directory():
    source = """
        import os, pathlib, time, tbmux

        rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        writer = tbmux.SummaryWriter()
        for step in ([], [3, 4])[rank == 0] if attempt else range(6):
            writer.add_scalar("x", float(step + 100 * attempt), step)
        writer.flush()
        pathlib.Path(f"flushed{rank}").touch()
        while not attempt:
            assert rank == 0 or not os.path.exists("flushed0")
            time.sleep(0.05)
    """
    execute(
        *torchrun(2, "--standalone", "--local-addr=127.0.0.1", "--max-restarts=1"),
        script(source)[1],
    )
    [run] = Path("runs").iterdir()
    assert streams.shown(run)["workers/x/rank0"] == curve(range(3)) + curve([3, 4], 100)
    assert streams.shown(run)["workers/x/rank1"] == curve(range(3))


@pytest.mark.slow
def test_a_process_group_that_starts_after_the_first_write_corrects_the_guess(run):
    source = """
        import os, sys, torch, tbmux

        rank, writer = int(sys.argv[2]), tbmux.SummaryWriter(sys.argv[1])
        writer.add_text(f"early{rank}", "")
        writer.flush()
        store = f"file://{os.getcwd()}/store"
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
        writer.add_scalar("x", rank, 1)
        writer.close()
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
        with tbmux.SummaryWriter(sys.argv[1]) as late:
            late.add_scalar("y", rank, 1)
    """
    program = script(source)
    with background(*program, run, 1) as other:
        execute(*program, run, 0)
        assert other.wait(60) == 0
    shown = streams.shown(run)
    assert [shown[f"workers/{tag}/rank{rank}"] for tag in "xy" for rank in (0, 1)] == [
        [(1, 0)],
        [(1, 1)],
    ] * 2
    assert "early0/text_summary/rank0" in shown
