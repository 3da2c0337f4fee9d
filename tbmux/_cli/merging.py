"""What `tbmux merge` shows: a progress bar, and a summary."""

import os
import shlex
from typing import TYPE_CHECKING

from tbmux._cli.text import counted, short
from tbmux._format.ranks import describe_ranks
from tbmux._format.text import printable
from tbmux._merge.summary import MergeSummary

if TYPE_CHECKING:
    from rich.progress import Progress

_SAMPLING = "scalars=10000,images=100,audio=100"


class ProgressBar:
    """A bar on stderr that appears with the first progress and leaves nothing behind."""

    def __init__(self, *, shown: bool) -> None:
        self._shown = shown
        self._bar: Progress | None = None
        self._phase = ""

    def update(self, phase: str, done: int, total: int) -> None:
        """Show how far a phase has come."""
        if not self._shown:
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress

            self._bar = Progress(console=Console(stderr=True), transient=True)
            self._bar.add_task(phase)
            self._bar.start()
        task = self._bar.task_ids[0]
        if phase != self._phase:
            self._phase = phase
            self._bar.reset(task, description=phase)
        self._bar.update(task, completed=done, total=total or None)

    def close(self) -> None:
        """Take the bar away."""
        if self._bar:
            self._bar.stop()
        self._bar, self._phase = None, ""


def describe(summaries: list[MergeSummary], *, has_new_tags: bool) -> str:
    """Sum up the merged runs, and say what to run next."""
    lines = []
    for summary in summaries:
        counts = [
            counted(len(summary.ranks), "rank"),
            counted(summary.points, "scalar point"),
            counted(summary.clips, "clip"),
            counted(summary.images, "image"),
            *[counted(summary.others, "other item")] * bool(summary.others),
        ]
        lines += [f"Merged {short(summary.run)}", f"  {', '.join(counts)}"]
        lines += [f"  {note}" for note in summary.notes]
        if summary.replaced:
            lines.append(
                f"  {counted(summary.replaced, 'point')} replaced; `tbmux export --all` has them"
            )
        if summary.missing_ranks:
            missing = describe_ranks(list(summary.missing_ranks))
            lines.append(f"  missing ranks, which have written nothing: {missing}")
        if summary.warnings:
            lines.append(
                f"  {counted(len(summary.warnings), 'warning')} above, naming anything skipped"
            )
    if summaries:
        directory = shlex.quote(short(os.path.commonpath([summary.run for summary in summaries])))
        lines += [
            "",
            f"Next: tensorboard --logdir {directory}",
            *["If it is running, restart it: it keeps cards of the old tags."] * has_new_tags,
            "TensorBoard shows a sample of 1,000 points and 10 clips or images for each tag.",
            f"For more, add --samples_per_plugin {_SAMPLING}",
        ]
    return printable("".join(f"{line}\n" for line in lines))
