"""Publish a short trial by copying its events, since a sweep makes hundreds of them.

A pass costs about 15 ms however little there is to merge, mostly for the index and the state. But
when one process has logged a few rising series, there is nothing to rename, reduce or replace, and
each event only has to go to its sub-run. `publish` does just that, and saves no state. If the run
is ever merged again, `adoption` makes up for the state, and appending goes on as usual.
"""

import itertools
import os
import time

from tensorboard.compat.proto.event_pb2 import Event

from tbmux._format import events, frames, names, notes
from tbmux._kinds.once import LAYOUT
from tbmux._kinds.registry import kind_named
from tbmux._reader.model.series import kind_of
from tbmux._storage import local

_MAX_BYTES, _MAX_RECORDS = 2**22, 1000
_NOTES_FOR_STATUS = {"header", "program", "end", "error", "health", "idle", "still", "total_steps"}
DIRECTORY = names.rank_directory(0)


class RacedError(Exception):
    """A merge began while the streams were being written, so only a rebuild is sure to be right."""


def publish(run: str) -> bool:
    """Give a run its first streams if it is that simple, and tell whether it was.

    This takes no lock. A merge makes `.tbmux` before it looks for streams, so if that is still
    missing afterwards, any merge will find them whole. If not, raises RacedError.
    """
    files = [name for name in local.names(f"{run}/{DIRECTORY}") if not name.startswith(".")]
    if len(files) != 1 or len(local.names(f"{run}/{names.RANKS}")) != 1:
        return False
    present = local.names(run)
    if names.STATE in present or any("tfevents" in n or names.is_rank_file(n) for n in present):
        return False
    streams = streams_of(run, f"{DIRECTORY}/{files[0]}")
    if streams is None or any(sub_run.partition("/")[0] in present for sub_run in streams):
        return False
    name = names.stream(int(time.time()))
    for directory, content in streams.items():
        local.make_inside(run, directory)
        path = os.path.join(run, directory, name)
        local.create(path, content)  # no sync: `adoption` finds out if it is not whole
        local.share(path)
    if local.stat(f"{run}/{names.STATE}"):
        raise RacedError
    return True


def streams_of(run: str, file: str) -> dict[str, bytes] | None:
    """Return the content of each sub-run's stream, or None if the rank file needs a real merge."""
    entry, data = local.peek(f"{run}/{file}", 0, _MAX_BYTES)
    bounds = frames.intact_records(data).tolist()
    if bounds[-1] != entry.size or len(bounds) > _MAX_RECORDS:
        return None
    said: notes.Note = {}
    records: dict[str, list[bytes]] = {"": []}
    latest: dict[tuple[str, str], tuple[str | None, int]] = {}  # each series' kind and step
    for start, end in itertools.pairwise(bounds[1:]):  # the first is the file's version
        payload = data[start + frames.HEAD : end - frames.TAIL]
        event = Event.FromString(payload)
        event.DiscardUnknownFields()
        note = {} if event.ByteSize() == len(payload) else notes.extras_of(payload).note
        if event.WhichOneof("what") is None and note.keys() <= _NOTES_FOR_STATUS:
            said |= note
            continue
        if not event.summary.value or note.keys() - {"run"}:
            return None
        sub_run = names.sub_run("", note.get("run", ""))
        for value in event.summary.value:
            value.tag = events.logged_tag(note.get("run", ""), value.tag)
            kind, before = kind_of(value, None), latest.get((sub_run, value.tag))
            if kind is None or not _can_follow(kind, event.step, before):
                return None
            if value.HasField("simple_value") and value.HasField("metadata"):
                return None
            latest[sub_run, value.tag] = kind, event.step
        record = frames.frame(event.SerializeToString()) if note else data[start:end]
        records.setdefault(sub_run, []).append(record)
    if "end" not in said or (header := said.get("header")) is None or header.distributed:
        return None
    inputs = {"inputs": {f"{header.id}-{header.part}": file}}
    records[""].insert(0, events.note_record(header.started, inputs))
    version = events.version_record(header.started, 1)
    return {sub_run: b"".join([version, *own]) for sub_run, own in records.items()}


def _can_follow(name: str, step: int, before: tuple[str | None, int] | None) -> bool:
    kind = kind_named(name)
    if kind.in_side_files or kind is LAYOUT:
        return False
    return before is None or (kind.replaceable and before[0] == name and before[1] < step)
