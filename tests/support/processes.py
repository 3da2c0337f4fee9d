"""Start real programs, and wait for what they do."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from click.testing import CliRunner

from tbmux._cli.main import main
from tests.support.quick import LONG

ROOT = Path(__file__).parents[2]
JOBS, EXAMPLES = ROOT / "tests" / "jobs", ROOT / "examples"
TBMUX = [sys.executable, "-m", "tbmux"]
TRAINING = ["torch._dynamo"]
"""What torch imports for the first optimizer or DistributedDataParallel."""


# A port may be bound only seconds after it was chosen. So these lie below the ones that the system
# hands out, and each of pytest's workers has its own.
_ports = itertools.count(10_000 + os.getpid() % 100 * 200)


def free_port():
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", next(_ports)))
            return probe.getsockname()[1]


def eventually(check, seconds=45, pause=0.1):
    """Call `check` until it passes: until it neither fails an assertion nor returns False."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result is not False
            return result
        except (AssertionError, OSError, KeyError):
            if time.monotonic() > deadline:
                raise
            time.sleep(pause)


def side_by_side(*functions):
    """Call functions that mostly wait, all at once, and return their results."""
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result() for future in [pool.submit(function) for function in functions]]


@contextlib.contextmanager
def background(*command, env=None, **options):
    """Run a program in a process group of its own, and end that group afterwards."""
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    options = {"text": True, "stdin": subprocess.DEVNULL, **options}
    with subprocess.Popen(
        list(map(str, command)), env=environment, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)  # lets a launcher stop its workers
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def execute(*command, status=0, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    with background(*command, **options) as process:
        out, err = process.communicate(timeout=240)
    assert status is None or process.returncode == status, f"{process.returncode}\n{out}\n{err}"
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def script(source):
    """Save a program in the test's directory, and return the command that runs it."""
    path = Path(f"script{len(list(Path().glob('script*.py')))}.py").absolute()
    path.write_text(textwrap.dedent(source))
    return [sys.executable, path]


def python(source, *arguments, **options):
    return execute(*script(source), *arguments, **options)


def torchrun(ranks, *options):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    return [*launcher, *(options or ["--master-addr=127.0.0.1", f"--master-port={free_port()}"])]


def forking_torchrun(ranks, *options, imports=()):
    """Like `torchrun`, but torch and `imports` are imported once, and not by each rank.

    This is for tests that need ranks and are not about how those start. Under `--long` it is the
    usual torchrun.
    """
    usual = torchrun(ranks, *options)
    modules = ",".join(["torch.utils.tensorboard", *imports])
    return usual if LONG else [sys.executable, JOBS / "forking_torchrun.py", modules, *usual[3:]]


def cli(*arguments, status=0, **options):
    """Run a `tbmux` command. Unless it needs a process or the run is long, do so in this one."""
    if LONG or options:
        return cli_process(*arguments, status=status, **options)
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, done.exit_code), done.output
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


def cli_process(*arguments, status=0, **options):
    result = execute(*TBMUX, *arguments, status=status, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def saved(run, *options):
    """Return what `tbmux logs` prints, without the times."""
    return [line[20:] for line in cli("logs", run, *options).stdout.splitlines()]
