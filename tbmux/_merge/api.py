"""`tbmux.merge`: from PATHs and options to mergers."""

import contextlib
import os
import shlex
from typing import Any

from tbmux import _storage as storage
from tbmux._errors import TbmuxError, UsageError
from tbmux._format.arrays import reuse_freed_memory
from tbmux._merge.follow import Follower
from tbmux._merge.merger import Merger, Progress
from tbmux._merge.summary import MergeSummary
from tbmux._reader.files.discover import find_runs, nothing_in
from tbmux._reader.files.options import DEFAULT, Options

PathLike = str | os.PathLike[str]


def merge(
    *paths: PathLike,
    out: PathLike | None = None,
    follow: bool = False,
    rebuild: bool = False,
    tag_format: str | None = None,
    ranks: str | None = None,
    each_file: bool = False,
    plain_tags: bool | None = None,
    successive: bool = False,
) -> list[MergeSummary]:
    """Merge the ranks of each run into one stream that TensorBoard shows, as `tbmux merge` does.

    Args:
        *paths: Runs, or directories with runs under them. With `out`, also URLs and other
            writers' directories.
        out: Make one run here from all the paths. Without it, each run is merged in place.
        follow: Keep merging until KeyboardInterrupt.
        rebuild: Write the stream again from the rank files.
        tag_format: How to name each rank's series, such as `"rank{rank}/{tag}"`, or `"default"`.
        ranks: The ranks that get scalar series of their own, such as `"0-7,12"`, `"none"` or
            `"all"`, or `"default"`. This and `tag_format` are saved with the run.
        each_file: Take each of the other writers' files for a rank.
        plain_tags: Show the tags that the script would have on one GPU, or go back. This is saved
            with the run, and wins over what the writers ask for.
        successive: Take each path for a later launch of one job, and not for a rank.

    Returns:
        A summary for each run. Its warnings have also been logged.

    Raises:
        TbmuxError: There is nothing to merge, an option is wrong, or a run cannot be written.
    """
    call = MergeCall(paths, out, rebuild, tag_format, ranks, each_file, plain_tags, successive)
    return call.run(follow=follow)


class MergeCall:
    """One call of the merge."""

    def __init__(
        self,
        paths: tuple[PathLike, ...],
        out: PathLike | None,
        rebuild: bool,
        tag_format: str | None,
        ranks: str | None,
        each_file: bool,
        plain_tags: bool | None,
        successive: bool,
        progress: Progress | None = None,
    ) -> None:
        if not paths or not all(map(os.fspath, paths)) or (out is not None and not os.fspath(out)):
            raise UsageError("a path is missing or empty. Name the run to merge.")
        if each_file and out is None:
            raise UsageError("--each-file reads other writers' files, so it needs --out DIR.")
        if successive and out is None:
            raise UsageError("--successive makes one run from all PATHs, so it needs --out DIR.")
        self._paths = list(dict.fromkeys(map(storage.locate, paths)))
        self._out = None if out is None else storage.locate(out)
        if successive and self._out in self._paths[:-1]:
            raise UsageError(
                f"--out {self._out} can be one of the launches only if it is the last."
            )
        if self._out and storage.is_url(self._out):
            raise UsageError(f"--out {self._out} is a URL. The merged run needs a local directory.")
        given = {"tag_format": tag_format, "ranks": ranks}
        self._changes: dict[str, Any] = {k: str(v) for k, v in given.items() if v is not None}
        if ranks == DEFAULT:
            self._changes["ranks"] = None
        if plain_tags is not None:
            self._changes["plain_tags"] = bool(plain_tags)
        if self._out:
            self._changes.update(
                inputs=tuple(self._paths), each_file=bool(each_file), successive=bool(successive)
            )
        Options(**self._changes)
        self._rebuild, self._progress = rebuild, progress
        self._mergers: dict[str, Merger] = {}
        self._follower = Follower(self._find)
        self.summaries: list[MergeSummary] = []

    def run(self, *, follow: bool) -> list[MergeSummary]:
        """Merge every run. One that fails does not keep the others from being merged."""
        reuse_freed_memory()
        try:
            self._check_paths(follow=follow)
            if follow:
                with contextlib.suppress(KeyboardInterrupt):
                    self._follower.run()
            mergers = self._find()
        except OSError as error:
            raise TbmuxError(f"cannot read the input: {error}.") from error
        failures = []
        for merger in mergers:
            try:
                self._finish(merger, follow=follow)
            except OSError as error:
                failures.append(_explain(merger.out, error))
            except TbmuxError as error:
                failures.append(str(error))
        if failures:
            raise TbmuxError("\n".join(failures))
        return self.summaries

    def _finish(self, merger: Merger, *, follow: bool) -> None:
        merger.merge()
        summary = merger.summary()
        for problem in summary.warnings if summary else merger.problems():
            self._follower.warnings.once(problem)
        if summary:
            self.summaries.append(summary)
        elif not follow:
            cause = "".join(f" {problem}" for problem in merger.problems()[:1])
            raise TbmuxError(
                f"nothing to merge into {merger.out}: no input holds a readable record. "
                f"Any merged stream there is unchanged.{cause}"
            )

    def _find(self) -> list[Merger]:
        runs = [self._out] if self._out else [r for p in self._paths for r in find_runs(p).runs]
        for run in runs:
            if run not in self._mergers:
                self._mergers[run] = Merger(
                    run, self._changes, rebuild=self._rebuild, progress=self._progress
                )
        return [self._mergers[run] for run in dict.fromkeys(runs)]

    def _check_paths(self, *, follow: bool) -> None:
        command = f"tbmux merge {shlex.join(self._paths)} --out DIR"
        for path in self._paths:
            if storage.is_url(path) and not self._out:
                raise TbmuxError(f"{path} cannot be merged in place. Run: {command}")
            found = find_runs(path)
            if found.stock and not found.runs and not self._out:
                raise TbmuxError(
                    f"{path} holds only other writers' event files, which are never merged in "
                    f"place. Run: {command} (add --each-file if several ranks shared a directory)"
                )
            if found.stock and not found.runs and path == self._out:
                raise TbmuxError(
                    f"--out {path} is also the input, so TensorBoard would mix the two. "
                    "Choose another directory."
                )
            if not (found.runs or found.stock):
                if not follow:
                    raise TbmuxError(nothing_in(path, foreign=bool(self._out)))
                self._follower.warnings.once(f"{path} has no rank files yet; waiting for them.")


def _explain(out: str, error: OSError) -> str:
    if isinstance(error, ConnectionError):
        return f"cannot read the input: {error}."
    return (
        f"cannot merge into {out}: {error}. Nothing is lost. Make room or mend the permissions "
        f"and merge again, or merge to a writable place with --out DIR."
    )
