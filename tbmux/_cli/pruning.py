"""What `tbmux prune` says and asks."""

import contextlib
import sys
from collections.abc import Collection, Iterator

import click
from rich.filesize import decimal

from tbmux._cli.merging import ProgressBar
from tbmux._cli.text import counted, short
from tbmux._errors import TbmuxError, readable
from tbmux._format.arrays import reuse_freed_memory
from tbmux._format.text import printable
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._merge.pruning.pruner import Pruner
from tbmux._merge.rebuilds import NoRoomError
from tbmux._reader.files.discover import listed
from tbmux._warnings import warn

_SPARED = {
    "growing": "in files that may still grow. Prune again once their launch has ended.",
    "protected": "in files that are write-protected.",
    "elsewhere": "in files that were merged or linked into this run, which are never changed.",
}


def _lines(pruner: Pruner) -> Iterator[str]:
    kinds = {"clip": pruner.dropped[CLIPS.name], "image": pruner.dropped[IMAGES.name]}
    dropped = " and ".join(counted(count, noun) for noun, count in kinds.items() if count)
    run, kept = short(pruner.run), pruner.choice.kept
    if dropped:
        yield f"Pruning {run} deletes {dropped}, and keeps {kept:,} others."
        if pruner.replaced:
            yield (
                f"Of those that go, {pruner.replaced:,} were replaced by later ones, and go "
                "whatever --keep is. `tbmux export --all --media` still has them."
            )
        stream = ", and about as much in the merged stream" * pruner.has_streams
        yield f"That frees {decimal(max(pruner.freed, 0))} in the rank files{stream}."
    elif kept or pruner.choice.spared:
        yield f"{run} has nothing to prune: no tag has more steps that could go."
    else:
        yield f"{run} has no clip or image that matches."
    for reason, count in pruner.choice.spared.items():
        yield f"Another {count:,} {'stays' if count == 1 else 'stay'} {_SPARED[reason]}"
    if places := pruner.places_outside():
        yield f"A link leads out of the run, so this changes files in {listed(places)}."
    if pruner.nested_runs:
        yield f"Runs inside it are not pruned with it: {listed([*map(short, pruner.nested_runs)])}"


def prune(path: str, keep: int, globs: Collection[str], *, asks: bool) -> None:
    """Say what would go, ask, and do it."""
    reuse_freed_memory()
    bar = ProgressBar(shown=sys.stderr.isatty())
    with readable(path), contextlib.closing(bar):
        pruner = Pruner(path, keep, globs, bar.update)
    for problem in pruner.problems():
        warn(problem)
    click.echo("\n".join(map(printable, _lines(pruner))))
    if pruner.dropped and asks:
        if not (sys.stdin and sys.stdin.isatty()):
            raise TbmuxError("nothing was deleted, since there is no terminal to ask. Add --yes.")
        click.confirm("Delete them for good?", abort=True)
    try:
        with contextlib.closing(bar):
            pruner.prune()
    except (OSError, NoRoomError) as error:
        message = (
            f"cannot finish pruning {pruner.run}: {str(error).rstrip('.')}. Mend that and prune "
            "again; on a full disk, a lower --keep needs less room."
        )
        if pruner.has_emptied_the_streams:
            message += " The merged stream was emptied to make room, and comes back then."
        raise TbmuxError(message) from error
    if pruner.dropped:
        click.echo("Done.")
