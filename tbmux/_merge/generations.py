"""Take over from the streams that are already in a run, without upsetting a running TensorBoard.

Each stream names its inputs and the tags that it has cut, so all this works with no state.
"""

import os
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tbmux import _storage as storage
from tbmux._errors import TbmuxError
from tbmux._format import events, names
from tbmux._format.arrays import least_by
from tbmux._format.notes import Header
from tbmux._merge import publish, render
from tbmux._merge.ledger import Ledger
from tbmux._merge.naming import Naming
from tbmux._merge.publish import Batch
from tbmux._storage import Entry, local
from tbmux._store import series, slices
from tbmux._store.decode import Decoder, Piece
from tbmux._store.index import Index
from tbmux._store.points import NEVER
from tbmux._store.series import Catalog
from tbmux._store.sources import File, Source

_SLICE_BYTES = 2**21


def _input_key(source: Source, file: File) -> str:
    return f"{source.header.id}-{file.part}"


@dataclass
class Predecessors:
    """What a running TensorBoard may have loaded from a run's directory."""

    generation: int = 0
    has_stock_files: bool = False
    streams: list[str] = field(default_factory=list)
    """Those that are not empty, relative to the run."""
    scalars: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    """For each directory and scalar tag, its lowest step."""
    inputs: dict[str, str] = field(default_factory=dict)

    @classmethod
    def find(cls, out: str) -> "Predecessors":
        """Read the streams of a run and its sub-runs."""

        def enter(directory: str) -> bool:
            own = os.path.basename(directory) in (names.RANKS, names.STATE)
            return not own and not os.path.islink(directory) and not publish.is_run(directory)

        found = cls()
        for entry in local.walk(out, enter):
            found.has_stock_files |= names.is_stock_file(entry.name)
            if generation := names.generation_of(entry.name):
                found.generation = max(found.generation, generation)
                if entry.size:
                    found.streams.append(entry.path[len(out) + 1 :])
                    found._read(entry, found.scalars[os.path.dirname(found.streams[-1])])
        return found

    def _read(self, stream: Entry, lows: dict[str, int]) -> None:
        catalog = Catalog()
        decoder = Decoder(catalog, [Source(Header("", 0), "")])
        walk = slices.walk_file(stream.path, 0, stream.size, _SLICE_BYTES)
        for decoded in decoder.decode(Piece(0, 0, s) for s in walk if isinstance(s, slices.Slice)):
            least = least_by(decoded.points.row, decoded.points.step, len(catalog.series), NEVER)
            steps = [
                (logged.tag, step)
                for logged, step in zip(catalog.series, least.tolist(), strict=True)
                if logged.kind == series.SCALARS and step != NEVER
            ]
            for *_, note in decoded.notes:
                self.inputs.update(note.get("inputs", {}))
                steps += note.get("cut", {}).items()
            for tag, step in steps:
                lows[tag] = min(step, lows.get(tag, NEVER))

    def next_generation(self, current: int) -> int:
        """Count by the clock: TensorBoard never reopens a name, even if its file was deleted."""
        return max(self.generation + 1, current + 1, int(time.time()))

    def check_inputs(self, out: str, index: Index) -> None:
        """Refuse to replace streams that hold the only copy of something."""
        present = {_input_key(s, file) for s in index.sources for file in s.files if not file.gone}
        gone = [p for key, p in self.inputs.items() if key not in present and not storage.stat(p)]
        if gone:
            raise TbmuxError(
                f"{out} has to be rebuilt, but {len(gone)} of the files that it was merged from "
                f"are gone, such as {gone[0]}. The merged stream is unchanged. Put them back, or "
                "give up their data by deleting the events.out.tfevents.tbmux.* files there."
            )

    def hand_over(self, ledger: Ledger, naming: Naming, batch: Batch) -> None:
        """Cut the scalars that the new generation lacks, and empty the old streams."""
        firsts = {
            (batch.relative_directory(logged.sub_run), tag): first
            for logged, tag, first, shown in zip(
                naming.series, naming.tags, ledger.outputs.first, naming.shown, strict=True
            )
            if shown and first != NEVER
        }
        for directory, lows in self.scalars.items():
            retired = {tag: step for tag, step in lows.items() if (directory, tag) not in firsts}
            by_step = defaultdict(list)
            for tag, step in retired.items():
                by_step[step].append(tag)
            for step, tags in sorted(by_step.items()):
                batch.write_in(directory, render.cut(time.time(), step, tags))
            ledger.retired[directory] = list(retired)
            # A server may sleep through this generation, so the next has to repeat its cuts.
            if cuts := {t: s for t, s in lows.items() if s < firsts.get((directory, t), NEVER)}:
                batch.write_in(directory, events.note_record(time.time(), {"cut": cuts}))
        for stream in self.streams:
            batch.retire(stream)


def note_inputs(index: Index, ledger: Ledger, batch: Batch) -> None:
    """Name in the streams the input files that they have not named yet."""
    ledger.noted += [0] * (len(index.sources) - len(ledger.noted))
    new: dict[str, dict[str, str]] = defaultdict(dict)
    for number, source in enumerate(index.sources):
        if batch.is_new(source.sub_run):
            batch.write(source.sub_run, b"")
        if source.last_point >= 0:
            for file in source.files[ledger.noted[number] :]:
                new[source.sub_run][_input_key(source, file)] = file.path
            ledger.noted[number] = len(source.files)
    for run, inputs in new.items():
        batch.write(run, events.note_record(time.time(), {"inputs": inputs}))
