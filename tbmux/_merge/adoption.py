"""Save the state that `shortcut` has left out, so that its streams need no rebuild."""

import os

from tbmux._format import names
from tbmux._merge import passes, publish, shortcut
from tbmux._merge.deciding import Leeway
from tbmux._merge.generations import Predecessors
from tbmux._merge.state import Generation
from tbmux._reader.files.inventory import OneFileInventory
from tbmux._reader.files.options import Options
from tbmux._reader.index.indexer import Indexer
from tbmux._storage import local
from tbmux._storage.journal import Commit, Journal


def adopt(run: str) -> None:
    """Do that if the streams are the shortcut's, and whole. Call it only under the lock."""
    present = [name for name in local.names(run) if "tfevents" in name]
    if len(present) != 1 or not (generation := names.generation_of(present[0])):
        return
    if (file := _first_file(run)) is None or (streams := shortcut.streams_of(run, file)) is None:
        return
    for directory, content in streams.items():
        path = os.path.join(run, directory, present[0])
        if local.stat(path) is None or local.read(path, 0, len(content) + 1) != content:
            return

    # A pass over that one file stages other bytes, but the same points.
    indexer, options = Indexer(OneFileInventory(run, f"{run}/{file}")), Options().settled()
    indexer.refresh()
    empty = Generation(generation, options.to_json(), inherited=False)
    try:
        draft = passes.rebuild(indexer, empty, Predecessors(run), Leeway(), lambda *_: None)
    finally:
        publish.discard_staged_files(run)
    files = draft.published.files
    files.sizes, files.steps = {directory: len(data) for directory, data in streams.items()}, []
    draft.state.apply(draft.update())
    Journal(run).replace(Commit(indexer.dump(), draft.state.dump()))


def _first_file(run: str) -> str | None:
    """Return the rank file with which the run began, relative to it."""
    for name in local.names(f"{run}/{shortcut.DIRECTORY}"):
        if (parsed := names.parse_rank_file(name)) and not (parsed.sequence or parsed.part):
            return f"{shortcut.DIRECTORY}/{name}"
    return None
