"""Take over from the streams that are already in a run, without upsetting a running TensorBoard.

Each stream names its inputs and the tags that it has cut, so all this works with no state.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable

from tbmux import _storage as storage
from tbmux._errors import TbmuxError
from tbmux._format import events, names
from tbmux._merge import archives, publish, rewinds
from tbmux._merge.draft import Draft
from tbmux._reader.files.sources import File
from tbmux._reader.files.streams import Survey, survey
from tbmux._reader.index.indexer import Indexer
from tbmux._reader.model.points import NEVER
from tbmux._storage import Entry, local


def _input_key(indexer: Indexer, file: File) -> str:
    return f"{indexer.sources[file.source].header.id}-{file.part}"


def name_inputs(draft: Draft, files: Iterable[File]) -> None:
    """Say in the streams that they have points from some files. The run's own path is left out."""
    indexer, inputs = draft.indexer, defaultdict[str, dict[str, str]](dict)
    for file in files:
        path = file.path.removeprefix(f"{indexer.run}/")
        inputs[indexer.sources[file.source].sub_run][_input_key(indexer, file)] = path
    for sub_run, paths in inputs.items():
        draft.batch.write(sub_run, events.note_record(time.time(), {"inputs": paths}))


def brings_back_a_tag(draft: Draft) -> bool:
    """Tell whether a retired tag, which this generation began by cutting, has a point again.

    A running TensorBoard shows it. One that is started later hides it, until a rebuild.
    """
    retired = draft.state.generation.retired
    if not any(retired.values()):
        return False
    places = draft.places(draft.outputs.has_appeared() & ~draft.before.has_appeared())
    return any(tag in retired.get(directory, ()) for directory, tag in places.values())


class Predecessors:
    """What a running TensorBoard may have loaded from a run's directory."""

    def __init__(self, out: str) -> None:
        """List the streams of a run and its sub-runs. Call it only under the lock."""

        def enter(directory: str) -> bool:
            own = os.path.basename(directory) in (names.RANKS, names.STATE)
            return not own and not os.path.islink(directory) and not publish.is_run(directory)

        self._out = out
        archives.put_back(out)
        entries = list(local.walk(out, enter))
        self._latest = max((names.generation_of(entry.name) or 0 for entry in entries), default=0)
        self.exist = bool(self._latest) or any(names.is_stock_file(e.name) for e in entries)
        streams = (local.fresh_stat(e.path) for e in entries if names.generation_of(e.name))
        self.streams: list[Entry] = [stream for stream in streams if stream.size]
        self.archives: list[str] = []
        """The streams that stay, relative to the run. `read` takes them out of `streams`."""
        self.scalars: dict[str, dict[str, int]] = defaultdict(dict)
        """For each directory and scalar tag, its lowest step. `read` fills this in."""

    def next_generation(self, current: int) -> int:
        """Count by the clock: TensorBoard never reopens a name, even if its file was deleted."""
        return max(self._latest + 1, current + 1, int(time.time()))

    def read(self, indexer: Indexer) -> None:
        """Read the streams. Raises TbmuxError if they hold the only copy of a part of the run.

        A generation of which no input is left is an *archive*: someone has kept only the merged
        stream. It stays as it is, like a stock writer's file, and the new one continues it.
        """
        files = (file for source in indexer.sources for file in source.files)
        present = {_input_key(indexer, file) for file in files if not file.gone}
        in_place = indexer.inventory.is_in_place()

        def is_lost(key: str, path: str) -> bool:
            # An older stream has whole paths. In a copy they name the original, which is no input.
            elsewhere = in_place and not path.startswith(f"{self._out}/")
            return key not in present and (elsewhere or not storage.stat(path))

        generations: dict[str, dict[Entry, Survey]] = defaultdict(dict)
        for stream in self.streams:
            generations[stream.name][stream] = survey(stream)
        for surveys in generations.values():
            inputs = {key: path for found in surveys.values() for key, path in found.inputs.items()}
            paths = (
                p if storage.is_url(p) else os.path.join(self._out, p) for p in inputs.values()
            )
            lost = [path for key, path in zip(inputs, paths, strict=True) if is_lost(key, path)]
            if in_place and 0 < len(lost) == len(inputs):
                self.streams = [stream for stream in self.streams if stream not in surveys]
                self.archives += map(self._relative, surveys)
            elif lost:
                raise TbmuxError(
                    f"{self._out} has to be rebuilt, but {len(lost)} of the files that it was "
                    f"merged from are gone, such as {lost[0]}. The merged stream is kept. Put them "
                    "back, or give up their data by deleting the events.out.tfevents.tbmux.* files."
                )
            else:
                for stream, (scalars, _) in surveys.items():
                    lowest = self.scalars[os.path.dirname(self._relative(stream))]
                    lowest |= {tag: min(s, lowest.get(tag, NEVER)) for tag, s in scalars.items()}
        archives.keep(self._out, self.archives)

    def lowest_steps(self, draft: Draft) -> dict[int, int]:
        """Return by row the step from which the old streams have each of a draft's scalars."""
        if not self.scalars:
            return {}
        places = draft.places(draft.naming.are_scalars(draft.outputs))
        return {
            row: self.scalars[directory][tag]
            for row, (directory, tag) in places.items()
            if tag in self.scalars.get(directory, ())
        }

    def hand_over(self, draft: Draft) -> dict[str, set[str]]:
        """Cut the scalars that the new generation lacks, and empty the old streams.

        Returns the tags that were cut in each directory.
        """
        batch, outputs, retired = draft.batch, draft.outputs, {}
        places = draft.places(~outputs.is_empty()) if self.scalars else {}
        first_steps = {place: int(outputs.first_step[row]) for row, place in places.items()}
        for directory, lowest in self.scalars.items():
            retired[directory] = {tag for tag in lowest if (directory, tag) not in first_steps}
            by_step = defaultdict(list)
            for tag in sorted(retired[directory]):
                by_step[lowest[tag]].append(tag)
            for step, tags in sorted(by_step.items()):
                batch.write_in(directory, rewinds.cut(step, tags))
            # A server may sleep through this generation, so the next has to repeat its cuts.
            cuts = {t: s for t, s in lowest.items() if s < first_steps.get((directory, t), NEVER)}
            if cuts:
                batch.write_in(directory, events.note_record(time.time(), {"cut": cuts}))
        for stream in self.streams:
            batch.retire(self._relative(stream))
        return retired

    def _relative(self, stream: Entry) -> str:
        return stream.path[len(self._out) + 1 :]
