"""`tbmux run`, on scripts that know nothing of tbmux."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import streams
from tests.support.processes import (
    TBMUX,
    background,
    cli,
    eventually,
    execute,
    free_port,
    saved,
    script,
    torchrun,
)
from tests.support.quick import only_long

pytestmark = pytest.mark.slow

RUN = [*TBMUX, "run", "--log-dir", "run", "--"]

JOB = """
import logging, os, subprocess, sys, time
logging.basicConfig(level="INFO", format="%(message)s")
sys.stdout.write(f"before torch {'numpy' in sys.modules}\\n" * (__name__ == "__main__"))
import torch
from torch.utils.tensorboard import SummaryWriter

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        if index == 3 and os.environ.get("CULPRIT") == os.environ["RANK"]:
            raise OSError("no such clip")
        return torch.ones(2)

def train(rank):
    os.environ["RANK"] = str(rank)
    torch.distributed.init_process_group("gloo", rank=rank, world_size=2)
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    writer = SummaryWriter("run") if rank == 0 else None
    for step, batch in enumerate(torch.utils.data.DataLoader(Samples(), num_workers=1)):
        model(batch).sum().backward()
        if writer:
            writer.add_scalar("loss", 1, step)
    logging.info("rank %d is done", rank)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()

if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]))
    else:
        torch.multiprocessing.spawn(train, nprocs=2)
"""


def status():
    return json.loads(cli("status", "run", "--json").stdout)


@pytest.mark.parametrize(
    ("launcher", "culprit"),
    [("torchrun", None), only_long("torchrun", 1), only_long("spawn", None), ("spawn", 1)],
)
def test_a_framework_that_logs_on_rank_0_alone(launcher, culprit):
    start = torchrun(2) if launcher == "torchrun" else [sys.executable]
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "CULPRIT": culprit}
    result = execute(*RUN, *start, script(JOB)[1], env=env, status=int(bool(culprit)))
    assert "tbmux:" not in result.stderr
    assert result.stdout == "before torch False\n" * (2 if launcher == "torchrun" else 1)
    headers = {header.id: header for header in streams.headers("run") if not header.worker}
    assert sorted((h.rank, h.distributed) for h in headers.values()) == [(0, True), (1, True)]
    report = status()
    if culprit:
        [finding] = report["findings"]
        assert finding["ranks"] == [1]
        assert "failed first: OSError: no such clip (script0.py:14)" in finding["message"]
        assert any("no such clip" in line for line in saved("run", "--rank", "1"))
        return
    assert ([rank["state"] for rank in report["ranks"]], report["findings"]) == (
        ["finished"] * 2,
        [],
    )
    assert all(rank["machine"]["memory_bytes"] for rank in report["ranks"])
    assert streams.steps("run", "loss") == [0, 1, 2, 3]
    for rank in range(2):
        early = [f"[rank {rank}] stdout before torch False"] * (launcher == "torchrun")
        lines = [
            line for line in saved("run", "--rank", rank) if "before" in line or "done" in line
        ]
        assert lines == [*early, f"[rank {rank}] stderr rank {rank} is done"]


def test_a_lone_script_keeps_its_output_environment_status_and_sitecustomize():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("GREETING = 'hello'")
    source = """
        import os, sys, sitecustomize; OURS = "TBMUX_RUN", "PYTHONPATH"
        print(sitecustomize.GREETING, sys.argv[1:], sys.path, input())
        print([e for e in os.environ.items() if not e[0].startswith(OURS)])
        print("bad news", file=sys.stderr)
        sys.exit(7)
    """
    command, results = [*script(source), "--help", "--", "-x"], []
    Path("input").write_text("typed\n")
    for prefix in ([], RUN):
        with open("input") as typed:
            done = execute(*prefix, *command, env={"PYTHONPATH": "own"}, stdin=typed, status=7)
        results.append((done.stdout, done.stderr))
    assert results[0] == results[1]
    assert "exit status 7 (script0.py:6)" in status()["findings"][0]["message"]
    assert saved("run")[-1] == "[rank 0] stderr bad news"


def test_signals_reach_a_script_that_is_recorded_from_its_optimizer_on():
    source = """
        import time, torch
        torch.optim.SGD([torch.ones(1)])
        print("training", flush=True)
        time.sleep(600)
    """
    with background(*RUN, *script(source), stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == "training\n"
        eventually(lambda: status()["ranks"][0]["stack"] == ["script0.py:5 in <module>"])
        os.kill(job.pid, signal.SIGUSR1)
        assert job.wait(30) == -signal.SIGUSR1


def test_a_script_that_only_launches_ranks_is_none_itself():
    rank = script("import torch; print('hello')")[1]
    source = f"""
        import os, subprocess, sys
        for rank in "01":
            env = {{**os.environ, "RANK": rank, "WORLD_SIZE": "2"}}
            subprocess.run([sys.executable, "{rank}"], env=env)
        print("launched")
    """
    execute(*RUN, *script(source))
    assert saved("run") == ["[rank 0] stdout hello", "[rank 1] stdout hello"]


def test_what_cannot_start():
    assert "cannot start 'no-such-program'" in execute(*RUN, "no-such-program", status=1).stderr
    assert "Missing" in cli("run", "--log-dir", "run", status=2).stderr
    Path("file").touch()
    assert "--log-dir" in execute(*TBMUX, "run", "--log-dir", "file/x", "true", status=1).stderr


def test_a_step_after_the_job_does_not_hide_its_crash():
    job = " ".join(map(str, script("import torch; raise KeyError")))
    execute(*RUN, "sh", "-c", f"RANK=0 WORLD_SIZE=1 {job}; {sys.executable} -c 'print(1)'")
    assert [finding["kind"] for finding in status()["findings"]] == ["crashed"]


def test_a_step_before_the_job_does_not_hide_its_crash():
    steps = [" ".join(map(str, script(source))) for source in ("print(1)", "raise SystemExit(3)")]
    execute(*RUN, "sh", "-c", "; ".join(steps), status=3)
    assert "exit status 3" in status()["findings"][0]["message"]


def test_a_rank_that_fails_before_it_imports_torch_and_a_launcher_that_fails_with_it():
    rank = script("import os\nif os.environ['RANK'] == '1':\n    import no_such_package")[1]
    source = f"""
        import os, subprocess, sys
        for rank in "01":
            env = {{**os.environ, "RANK": rank, "WORLD_SIZE": "2"}}
            subprocess.run([sys.executable, "{rank}"], env=env, check=True)
    """
    execute(*RUN, *script(source), status=1)
    [finding] = status()["findings"]
    assert (finding["ranks"], "ModuleNotFoundError" in finding["message"]) == ([1], True)


def test_ctrl_c_still_ends_a_script_by_sigint():
    source = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.raise_signal(signal.SIGINT)
    """
    execute(*RUN, *script(source), status=-signal.SIGINT)
    assert "was interrupted" in status()["findings"][0]["message"]


def test_a_script_may_wrap_stdout_before_it_is_known_to_be_a_rank():
    source = """
        import io, sys
        sys.stdout.buffer.write(b"bytes\\n")
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
        print("café")
    """
    assert execute(*RUN, *script(source)).stdout == "bytes\ncafé\n"
    assert saved("run") == ["[rank 0] stdout bytes", "[rank 0] stdout café"]


@pytest.mark.parametrize("chosen", [False, only_long(True)])
def test_the_flight_recorder_is_on_without_a_warning_unless_the_user_has_chosen(chosen):
    source = """
        import os, torch
        torch.distributed.init_process_group("gloo", "file:store", rank=0, world_size=1)
        torch.distributed.barrier()
        print(*(size for name, size in os.environ.items() if name.endswith("_BUFFER_SIZE")))
    """
    env = {"TORCH_NCCL_TRACE_BUFFER_SIZE": 0} if chosen else {}
    result = execute(*RUN, *script(source), env=env)
    assert result.stdout.split()[-1:] == ["0" if chosen else "2000"]
    assert chosen or "deprecated" not in result.stderr
