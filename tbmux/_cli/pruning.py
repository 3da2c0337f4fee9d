"""What `tbmux prune` says and asks."""

import contextlib
import sys
from collections.abc import Collection, Iterator

import click

from tbmux._cli.merging import ProgressBar
from tbmux._cli.text import counted, short
from tbmux._errors import TbmuxError, readable
from tbmux._format.arrays import reuse_freed_memory
from tbmux._format.text import printable
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._merge.pruning.pruner import Pruner
from tbmux._warnings import warn

_SPARED = {
    "growing": "in files that may still grow. Prune again once their launch has ended.",
    "elsewhere": "in files that were merged into this run with --out, which are never changed.",
}


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count, 0) / 1e6:,.1f} MB"


def _lines(pruner: Pruner) -> Iterator[str]:
    kinds = {"clip": pruner.dropped[CLIPS.name], "image": pruner.dropped[IMAGES.name]}
    dropped = " and ".join(counted(count, noun) for noun, count in kinds.items() if count)
    run, kept = printable(short(pruner.run)), pruner.choice.kept
    if dropped:
        yield f"Pruning {run} deletes {dropped}, and keeps {kept:,}."
        stream = ", and about as much in the merged stream" * pruner.has_streams
        yield f"That frees {_size(pruner.freed)} in the rank files{stream}."
    elif kept or pruner.choice.spared:
        yield f"{run} has nothing to prune."
    else:
        yield f"{run} has no clip or image that matches. Give --tag the tags as they were logged."
    for reason, count in pruner.choice.spared.items():
        yield f"Another {count:,} {'stays' if count == 1 else 'stay'} {_SPARED[reason]}"


def prune(path: str, keep: int, globs: Collection[str], *, asks: bool) -> None:
    """Say what would go, ask, and do it."""
    reuse_freed_memory()
    bar = ProgressBar(shown=sys.stderr.isatty())
    with readable(path), contextlib.closing(bar):
        pruner = Pruner(path, keep, globs, bar.update)
    for problem in pruner.problems():
        warn(problem)
    click.echo("\n".join(_lines(pruner)))
    if pruner.dropped and asks:
        if not (sys.stdin and sys.stdin.isatty()):
            raise TbmuxError("nothing was deleted, since there is no terminal to ask. Add --yes.")
        click.confirm("Delete them for good?", abort=True)
    try:
        with contextlib.closing(bar):
            pruner.prune()
    except OSError as error:
        raise TbmuxError(
            f"cannot finish pruning {pruner.run}: {error}. Nothing else is lost. Make room or mend "
            "the permissions, and prune again."
        ) from error
    if pruner.dropped:
        click.echo("Done.")
