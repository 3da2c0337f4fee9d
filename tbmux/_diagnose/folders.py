"""The status of a PATH, which is one run or a folder of several."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tbmux import _storage as storage
from tbmux._diagnose.status import Status
from tbmux._errors import TbmuxError, readable
from tbmux._reader.files.discover import SeveralRunsError, listed, only_run_in, relative
from tbmux._reader.query.run import Run
from tbmux._warnings import Warnings


class Folder(NamedTuple):
    """Several runs."""

    runs: dict[str, Status]
    """By their paths relative to the folder."""

    def is_healthy(self) -> bool:
        """Tell whether every run is."""
        return all(status.is_healthy() for status in self.runs.values())

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        return {"runs": [{"run": run, **status.to_json()} for run, status in self.runs.items()]}


class Monitor:
    """Looks at a PATH, as often as asked. Each time it reads only what is new."""

    def __init__(self, path: str, take: Callable[[Run], Status], *, repeated: bool) -> None:
        self.path = path
        """The run or the folder that was last looked at."""
        self._given, self._take, self._repeated = path, take, repeated
        self._open: dict[str, Run] = {}
        self._warnings = Warnings()

    def look(self) -> Status | Folder:
        """Describe the run, or each of the runs. Raises TbmuxError if none can be read."""
        try:
            return self._status(self._run())
        except SeveralRunsError as several:
            runs, self.path = several.runs, storage.locate(self._given)
            if archives := [relative(run, self.path) for run in several.archives]:
                self._warnings.once(f"these runs have no rank files any more: {listed(archives)}.")
        found = {}
        for run in runs:
            try:
                found[relative(run, self.path)] = self._status(run)
            except TbmuxError as error:
                self._warnings.once(f"{run} was left out: {error}")
        if not found:
            raise TbmuxError(f"none of the {len(runs)} runs in {self.path} can be read.")
        return Folder(found)

    def by_path(self, report: Status | Folder) -> dict[str, Status]:
        """Return each run of the latest look by its whole path, which stays if it gets siblings."""
        if isinstance(report, Status):
            return {self.path: report}
        paths = {relative(run, self.path): run for run in self._open}
        return {paths[name]: status for name, status in report.runs.items()}

    def _run(self) -> str:
        """Return the one run that the PATH stands for. A folder may gain more at any time."""
        with readable(self._given):
            if not self._open:
                run = Run(self._given)
                self._open[run.path], self.path = run, run.path
            elif self.path != storage.locate(self._given) or self.path not in self._open:
                self.path = only_run_in(storage.locate(self._given))
        return self.path

    def _status(self, run: str) -> Status:
        with readable(run):
            if run not in self._open:
                self._open[run] = Run(run)
            elif self._repeated:
                self._open[run].refresh()
            return self._take(self._open[run])
