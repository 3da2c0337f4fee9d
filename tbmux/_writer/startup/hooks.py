"""Decide whether a Python process of the job is a rank, and record it from the moment that it is.

Launchers, DataLoader workers and a rank's helpers start in the same way as ranks, so this waits for
a sign. It imports neither numpy nor torch before then: the script may still set their variables.

| The process | Is a rank |
|---|---|
| starts a process group, or is a child of `mp.spawn` | at once |
| has a rank from its launcher, which its parent has not | once it has imported torch, or fails |
| is the job's own script | once it makes an optimizer, or else at its end |

At its end, a script is left out if others have been recorded: it has launched them, or tidies up
after them. But one that fails is recorded if all those have ended well.
"""

import concurrent.futures.thread  # noqa: F401 - `at_exit` needs it, and could not import it
import contextlib
import functools
import glob
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

import tbmux
from tbmux._errors import TbmuxError
from tbmux._warnings import warn_once
from tbmux._writer.health import exits
from tbmux._writer.process import switches
from tbmux._writer.startup import A_RANK, BEGAN_VARIABLE, DIRECTORY_VARIABLE, PARENT_VARIABLE
from tbmux._writer.startup.backlog import Backlog

# Not SLURM_PROCID: a task of srun is as often a launcher as a rank.
_RANK_VARIABLES = "TBMUX_RANK", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK"
_LAUNCHER = re.compile(
    r"(.*/)?(torchrun|accelerate(-launch)?|deepspeed|tbmux|tensorboard)"
    r"|torch\.distributed\.(run|launch)|(accelerate\.commands|deepspeed\.launcher|tbmux)\..*"
)


def _program() -> str:
    """Return the script or module that Python was asked to run."""
    return next((word for word in sys.orig_argv[1:] if not word.startswith("-")), "")


class _Candidate:
    """This process, which may turn out to be a rank."""

    def __init__(self, run: str, *, is_the_script: bool) -> None:
        self._run, self._began = run, time.time()
        self._script = os.getpid() if is_the_script else None
        self._rank: int | None = None
        """The id of the process that is being recorded. A fork inherits this object."""
        # A child of mp.spawn imports the script, and so may make a logger, before it is a rank.
        self._backlog = Backlog() if is_the_script or "spawn_main" in _program() else None

    def record(self) -> None:
        """Take this process for a rank."""
        if self._rank == os.getpid():
            return
        self._rank, os.environ[PARENT_VARIABLE] = os.getpid(), A_RANK
        try:
            from tbmux._writer.startup import rank

            backlog, self._backlog = self._backlog, None
            rank.record(self._run, backlog)
        except Exception as error:  # noqa: BLE001 - this must never end the job
            warn_once(f"this process is not recorded in {self._run}: {error!r}")

    def record_the_script(self) -> None:
        if self._script == os.getpid():
            self.record()

    def becomes_a_launcher(self) -> None:
        self._script = None
        if self._backlog:
            self._backlog.stop()

    def at_exit(self) -> None:
        """Record a script that has given no sign, unless that would hide the job's own ending."""
        if self._script != os.getpid() or self._rank == os.getpid():
            return
        with contextlib.suppress(OSError, KeyError, ValueError, TbmuxError):
            has_written = "tbmux._writer.core.lifetime" in sys.modules
            is_first = not self._has_a_file("*", float(os.environ[BEGAN_VARIABLE]))
            if has_written or is_first or self._is_the_first_failure():
                self.record()

    def _has_a_file(self, rank: str, since: float) -> bool:
        files = glob.iglob(f"{glob.escape(self._run)}/ranks/*/rank{rank}-*.tbmux")
        return any(os.path.getmtime(file) >= since for file in files)

    def _is_the_first_failure(self) -> bool:
        if exits.printed() is None and exits.failure() is None:
            return False
        if rank := next(filter(None, map(os.environ.get, _RANK_VARIABLES)), None):
            return not self._has_a_file(rank, self._began)  # it may only wrap the real rank
        from tbmux._reader.query.run import Run

        return Run(self._run).launch().has_finished


def _around(
    module: str,
    name: str,
    *,
    before: Callable[[], None] | None = None,
    after: Callable[[], None] | None = None,
) -> None:
    """Have something done at each call of a function, in a module that may be imported later."""

    def wrap(found: ModuleType) -> None:
        *owners, attribute = name.split(".")
        owner = functools.reduce(getattr, owners, found)
        if (original := getattr(owner, attribute, None)) is None:
            return

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if before:
                before()
            result = original(*args, **kwargs)
            if after:
                after()
            return result

        setattr(owner, attribute, wrapped)

    wrapt.register_post_import_hook(wrap, module)


def _watch_workers(_: ModuleType) -> None:
    from tbmux._writer.health import loaders

    loaders.prepare()


def _switch_on_the_flight_recorder(torch: ModuleType) -> None:
    """Newer torch has it on, and warns of its older variable.

    TORCH_NCCL_ENABLE_TIMING would tell more, but torch warns that it can hang NCCL's watchdog.
    """
    older, newer = "TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE"
    if switches.records_health() and older not in os.environ:
        os.environ.setdefault(older if torch.__version__ < "2.9" else newer, "2000")


def begin() -> None:
    """Set up a process that is just starting."""
    run, program = os.environ.get(DIRECTORY_VARIABLE), _program()
    if not run or _LAUNCHER.fullmatch(program):
        return
    variables = ",".join(os.environ.get(name, "") for name in _RANK_VARIABLES)
    is_a_helper = os.environ.get(PARENT_VARIABLE) in (variables, A_RANK)
    is_a_helper |= program.startswith("from multiprocessing")
    process = _Candidate(run, is_the_script=not is_a_helper)

    exits.watch()
    tbmux.patch()
    wrapt.register_post_import_hook(_switch_on_the_flight_recorder, "torch")
    wrapt.register_post_import_hook(_watch_workers, "torch.utils.data")
    # Each of these modules takes the name from the one before, and so gets it wrapped.
    _around("torch.distributed.distributed_c10d", "init_process_group", after=process.record)
    _around("torch.multiprocessing.spawn", "_wrap", before=process.record)
    _around("torch.multiprocessing.spawn", "start_processes", before=process.becomes_a_launcher)
    if is_a_helper:
        return
    os.environ[PARENT_VARIABLE] = variables
    if variables.strip(","):
        wrapt.register_post_import_hook(lambda _: process.record_the_script(), "torch")
    _around("torch.optim.optimizer", "Optimizer.__init__", before=process.record_the_script)
    # Unlike atexit's hooks, these run while threads can still start, and before tbmux's own.
    threading._register_atexit(process.at_exit)  # type: ignore[attr-defined]  # noqa: SLF001
