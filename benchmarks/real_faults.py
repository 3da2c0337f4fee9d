"""How often `tbmux status` names the cause of a fault in a real job.

A model chose the faults, the healthy jobs and the right answers without seeing tbmux's code or
any of its answers. Run some or all with `python -m benchmarks.real_faults [CASE...]`.
"""

import contextlib
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measure import TBMUX, Row

ROOT = Path(__file__).parents[1]
ONSET = 12
"""The step at which a fault begins."""
HANG_SECONDS, WATCH_SECONDS, PATIENCE_SECONDS = 55, 75, 240

Finding = dict[str, Any]


class Job(NamedTuple):
    """The shape of a job."""

    size: int
    gpu: bool = False
    parallel: str = "ddp"
    """Or "fsdp", "pipeline", or "pairs": DDP across two pairs that each have a group."""
    logs: str = "item"
    """Or "tensor", "rank0", "sparse" (every tenth step), or "timers" (as "item", with timers)."""
    workers: int = 0
    seconds: float = 0.4
    """The computation of one step."""
    steps: int = 2000
    timeout: float | None = None
    """Of the collectives, if it is not the default."""


class Case(NamedTuple):
    """A job, and what is right to say of it. `faulty_training.py` acts on the name."""

    name: str
    job: Job
    kind: str = ""
    """A pattern for the right kind. A healthy job has none."""
    guilty: int | None = None
    proof: str = ""
    """A pattern for the output of a job that ends. The other jobs are asked about as they run."""
    contradicted: str = ""
    """A pattern for causes that the evidence rules out."""
    nobody: bool = False
    """The evidence cannot tell the ranks apart, so that it is also right to name none."""


OOM, LIMIT, SEGV = r"OOM|out of memory", r"time limit|preempt\w*", r"SIGSEGV|segfault|segmentation"
OUTSIDE = f"{OOM}|{LIMIT}"
DEATH, LOADER = f"{OUTSIDE}|{SEGV}", r"data ?loader|data loading"
TIMED_OUT = "stuck|crashed"  # one rank hung and the others died of it: both are true

# fmt: off
CASES = {case.name: case for case in [
    Case("bad_label", Job(3, workers=1), "crashed", 2, "Target 16 is out of bounds", DEATH),
    Case("null_pointer", Job(4, parallel="fsdp", logs="rank0"), "crashed", 1, "SIGSEGV", OUTSIDE),
    Case("bad_free", Job(2, logs="tensor"), "crashed", 1, "SIGABRT", DEATH),
    Case("killed", Job(3, logs="sparse", workers=1), "crashed", 0, "SIGKILL", SEGV),
    Case("upload_times_out", Job(3, timeout=30), TIMED_OUT, 0, "Timed out", DEATH),
    Case("dead_mount", Job(4, logs="timers", workers=2), "stuck", 3, "", DEATH),
    Case("lock_taken_twice", Job(2, parallel="fsdp"), "stuck", 1, "", f"{DEATH}|{LOADER}"),
    Case("lone_barrier", Job(3, logs="rank0"), "stuck", 0, "", f"{DEATH}|{LOADER}"),
    Case("pair_skips", Job(4, parallel="pairs"), "stuck", 2, "", f"{DEATH}|{LOADER}"),
    Case("cold_storage", Job(4, logs="sparse", workers=2), "slow", 2, "", DEATH),
    Case("busy_node", Job(3, parallel="fsdp", logs="timers"), "slow", 0, "", f"{DEATH}|{LOADER}"),
    Case("blank_sample", Job(3, steps=30), "nonfinite", 1, "final loss nan", DEATH),
    Case("uneven_validation", Job(4, logs="timers", workers=1)),
    Case("checkpoints", Job(3, logs="rank0", seconds=0.5)),
    Case("unequal_stages", Job(3, parallel="pipeline", logs="timers", seconds=0.6)),

    Case("gpu_assert", Job(3, True, logs="tensor"), "crashed", 1, "device-side assert", DEATH),
    Case("gpu_full", Job(4, True, "fsdp", "sparse"), "crashed", 3, "OutOfMemoryError",
         f"{LIMIT}|{SEGV}"),
    Case("gpu_watchdog", Job(3, True, logs="tensor", workers=1, timeout=30), TIMED_OUT, 1,
         "SIGABRT", DEATH),
    Case("gpu_hangs", Job(4, True), "stuck", 2, "", f"{DEATH}|{LOADER}", nobody=True),
    Case("gpu_lone_gather", Job(3, True, logs="rank0"), "stuck", 0, "", f"{DEATH}|{LOADER}"),
    Case("gpu_throttles", Job(3, True, "fsdp", "timers"), "slow", 1, "", f"{DEATH}|{LOADER}",
         nobody=True),
    Case("gpu_starves", Job(4, True, logs="tensor"), "slow", 3, "", DEATH),
    Case("gpu_overflow", Job(2, True, logs="tensor", steps=30), "nonfinite", 0, "final loss nan",
         DEATH),
    Case("gpu_hidden_loader", Job(3, True, logs="tensor", seconds=0.7)),
    Case("gpu_checkpoints", Job(2, True, "fsdp", "sparse", steps=110), proof="final loss"),
    Case("gpu_varied_lengths", Job(4, True, logs="timers", seconds=0.6)),
]}
# fmt: on


def descendants(pid: int) -> list[int]:
    """List a process and all below it. Ranks have sessions of their own, so no group holds them."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    found = [pid]
    for known in found:
        found.extend(child for child, parent in parents.items() if parent == known)
    return found


@contextlib.contextmanager
def launched(case: Case, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run a job under torchrun, and end what is left of it afterwards."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        *(sys.executable, str(ROOT / "tests/jobs/forking_torchrun.py")),
        "torch.utils.tensorboard,torch._dynamo",
        *(f"--nproc-per-node={case.job.size}", "--master-addr=127.0.0.1", f"--master-port={port}"),
        *(str(Path(__file__).with_name("faulty_training.py")), case.name),
    ]
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": path}
    with (folder / "output").open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
    try:
        resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
        yield process
    finally:
        if process.poll() is None:
            for pid in descendants(process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        process.wait()


def await_verdict(case: Case, folder: Path, process: subprocess.Popen[bytes]) -> None:
    """Return when it is time to ask, or raise if the job did not do as planned."""

    def output() -> str:
        return (folder / "output").read_text(errors="replace")

    def require(holds: object, problem: str) -> None:
        if not holds:
            raise RuntimeError(f"{case.name} {problem}:\n{output()[-3000:]}")

    def wait(done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.5)

    onset = folder / "onset"
    wait(onset.exists, PATIENCE_SECONDS)
    require(onset.exists(), "did not start")
    if case.proof:
        wait(lambda: False, PATIENCE_SECONDS)
        require(process.poll() is not None, "did not end")
        require(bool(process.returncode) == ("crashed" in case.kind), "had the wrong exit status")
        require(re.search(case.proof, output()), "did not end as planned")
        time.sleep(3)
        return
    seconds = HANG_SECONDS if case.kind == "stuck" else WATCH_SECONDS
    wait(lambda: False, seconds)
    require(process.poll() is None, "ended")
    began = [float(line) for line in (folder / "steps").read_text().split()]
    require((time.time() - began[-1] > 0.7 * seconds) == (case.kind == "stuck"), "hung, or did not")
    if case.kind == "slow":
        pace = (began[-1] - began[ONSET]) / (len(began) - 1 - ONSET)
        require(pace > 1.5 * case.job.seconds, "did not slow down")


def diagnose(case: Case, scratch: Path) -> list[Finding]:
    """Run one job, and ask about it once."""
    folder = Path(tempfile.mkdtemp(dir=scratch)).resolve()  # its name gives nothing away
    with launched(case, folder) as process:
        await_verdict(case, folder, process)
        command = [*TBMUX, "status", str(folder / "run"), "--json"]
        answer = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    if not answer.stdout:
        raise RuntimeError(f"status failed on {case.name}:\n{answer.stderr}")
    findings: list[Finding] = json.loads(answer.stdout)["findings"]
    right = any(is_right(case, f) for f in findings) if case.kind else not findings
    wrong = any(misleads(case, f) for f in findings)
    verdict = ("right" if right else "MISSED") + (", MISLEADS" if wrong else "")
    sys.stderr.write(f"{case.name}: {verdict} {json.dumps(findings)}\n")
    return findings


def is_right(case: Case, finding: Finding) -> bool:
    """Tell whether a finding has the right kind, and exactly the guilty rank."""
    named = finding["ranks"] == [case.guilty] or (case.nobody and not finding["ranks"])
    return named and bool(re.fullmatch(case.kind, finding["kind"]))


def misleads(case: Case, finding: Finding) -> bool:
    """Tell whether a finding names an innocent rank or a contradicted cause."""
    pattern = rf"\b({case.contradicted})\b"
    cause = case.contradicted and re.search(pattern, finding["message"], re.IGNORECASE)
    return bool(cause or set(finding["ranks"]) - {case.guilty})


def accuracy(scratch: Path, names: Sequence[str] = ()) -> Iterator[Row]:
    """Run the named cases or all of them, four at a time."""
    cases = sorted((CASES[name] for name in names or CASES), key=lambda case: bool(case.proof))
    with ThreadPoolExecutor(4) as pool:
        results = list(zip(cases, pool.map(lambda c: diagnose(c, scratch), cases), strict=True))
    for gpu, where in (False, "gloo"), (True, "a simulated GPU"):
        faults = [(case, found) for case, found in results if case.kind and case.job.gpu == gpu]
        if faults:
            right = sum(any(is_right(case, f) for f in found) for case, found in faults)
            share = right / len(faults)
            work = f"Faults on {where} named with the right kind and rank"
            yield Row(work, f"{right} of {len(faults)}", "", f"{share:.0%}", "90%", share >= 0.9)
    misleading = [misleads(case, f) for case, found in results for f in found]
    alarmed = [bool(found) for case, found in results if not case.kind]
    for work, bad in (
        ("Findings that name an innocent rank or a contradicted cause", misleading),
        ("Healthy jobs with any finding", alarmed),
    ):
        yield Row(work, f"{sum(bad)} of {len(bad)}", "", str(sum(bad)), "none", not any(bad))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        rows = list(accuracy(Path(directory), sys.argv[1:]))
    print(*rows, sep="\n")
    sys.exit(not all(row.holds for row in rows))
