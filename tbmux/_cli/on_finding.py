"""`--on-finding`: run the user's command once for each finding."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tbmux._diagnose.findings import Finding
from tbmux._diagnose.status import Status
from tbmux._warnings import warn

_PATIENCE_SECONDS = 60.0
_RETRY_SECONDS = 5.0, 30.0, 120.0, 600.0
"""The pauses between the tries. The last one is repeated."""
_AT_ONCE = 8


@dataclass(eq=False)
class _Delivery:
    """One finding, on its way to the command."""

    finding: dict[str, Any]
    due: float = 0.0
    """When to start the command or, while that runs, to stop it."""
    failures: int = 0
    process: subprocess.Popen[bytes] | None = None


class Notifier:
    """Runs the commands beside the watch, which calls `notice` and `advance` and never waits."""

    def __init__(self, command: str) -> None:
        self._command, self._deliveries = command, deque[_Delivery]()
        self._told: dict[tuple[object, ...], set[int]] = {}
        """For each sort of finding in each launch, the ranks that it has named."""
        self._hung_at: dict[tuple[str, int], int] = {}

    def notice(self, statuses: Mapping[str, Status]) -> None:
        """Take the findings of some runs, by their paths, and queue those that are new."""
        for run, status in statuses.items():
            launch, step = (run, status.launch), status.step or 0
            if any(finding.kind == "stuck" for finding in status.findings):
                self._hung_at[launch] = step
            elif step > self._hung_at.get(launch, step):  # the next hang is another
                del self._hung_at[launch]
                self._told.pop((*launch, "stuck", None), None)
            for finding in status.findings:
                if self._is_new(launch, finding):
                    fields = {**finding.to_json(), "run": run, "launch": status.launch}
                    self._deliveries.append(_Delivery(fields))

    def _is_new(self, launch: tuple[object, ...], finding: Finding) -> bool:
        """Its words may change, and ranks may join it. For other ranks only, it is another."""
        about: object = finding.tag
        if finding.kind in ("stuck", "slow", "nonfinite"):  # any tag only shows it best for now
            about = None
        elif "spiked" in finding.message:  # the step of a drift moves on, with what is compared
            about = finding.tag, finding.step
        key = *launch, finding.kind, about
        is_first, known = key not in self._told, self._told.setdefault(key, set())
        is_new = is_first or bool(known and finding.ranks and known.isdisjoint(finding.ranks))
        known.update(finding.ranks)
        return is_new

    def advance(self) -> None:
        """See what has become of the commands, and start those that are due."""
        for delivery in [each for each in self._deliveries if each.process]:
            self._look_at(delivery)
        free = _AT_ONCE - sum(bool(each.process) for each in self._deliveries)
        due = [d for d in self._deliveries if not d.process and d.due <= time.monotonic()]
        for delivery in due[:free]:
            self._start(delivery)

    def finish(self) -> None:
        """Wait until each finding has had one try, as before `--check` ends the watch."""
        while any(each.process or not each.failures for each in self._deliveries):
            for failed in (each for each in self._deliveries if each.failures and not each.process):
                failed.due = float("inf")
            self.advance()
            time.sleep(0.05)

    def close(self) -> None:
        """Say what has not been delivered. Commands that run are left to end."""
        for delivery in self._deliveries:
            if not delivery.process:
                warn(f"--on-finding has not delivered {json.dumps(delivery.finding)}")

    def _start(self, delivery: _Delivery) -> None:
        try:
            # A file, since a pipe would block us if the command does not read it.
            with tempfile.TemporaryFile() as file:
                file.write(f"{json.dumps(delivery.finding)}\n".encode())
                file.seek(0)
                # What it prints must not end up among the lines of --json.
                delivery.process = subprocess.Popen(
                    self._command, shell=True, stdin=file, stdout=2, start_new_session=True
                )
            delivery.due = time.monotonic() + _PATIENCE_SECONDS
        except OSError as error:
            self._try_later(delivery, f"could not be started ({error})")

    def _look_at(self, delivery: _Delivery) -> None:
        assert delivery.process
        if (status := delivery.process.poll()) == 0:
            self._deliveries.remove(delivery)
        elif status is not None:
            self._try_later(delivery, f"ended with status {status}")
        elif time.monotonic() > delivery.due:
            with contextlib.suppress(OSError):
                os.killpg(delivery.process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                delivery.process.wait(1)
            self._try_later(delivery, f"was stopped after {_PATIENCE_SECONDS:.0f} s")

    def _try_later(self, delivery: _Delivery, what: str) -> None:
        pause = _RETRY_SECONDS[min(delivery.failures, len(_RETRY_SECONDS) - 1)]
        delivery.process, delivery.due = None, time.monotonic() + pause
        delivery.failures += 1
        kind, run = delivery.finding["kind"], delivery.finding["run"]
        warn(f"the command for '{kind}' in {run} {what}. The next try is in {pause:.0f} s.")
