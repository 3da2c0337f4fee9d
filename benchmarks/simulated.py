"""Rank files as real writers leave them, made in far less time than a real job would take."""

import socket
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np

from tbmux._format import events, names
from tbmux._format.notes import Header
from tbmux._kinds.scalars import ScalarEncoder

TAGS = [f"train/metric_{number}" for number in range(10)]

_encoder = ScalarEncoder()


def scalars(steps: Iterable[int], tags: Sequence[str] = TAGS) -> bytes:
    now = time.time()
    queue = [x for n in steps for tag in tags for x in (tag, 1 / (n + 1), n, now)]
    return bytes(_encoder.encode(queue).data)


def noisy_scalars(steps: Sequence[int], seed: int, spike_at: int | None = None) -> bytes:
    now, values = time.time(), np.random.default_rng(seed).normal(1, 0.1, (len(steps), len(TAGS)))
    values[np.array(steps) == spike_at] *= 100
    rows = zip(steps, values.tolist(), strict=True)
    queue = [x for n, row in rows for pair in zip(TAGS, row, strict=True) for x in (*pair, n, now)]
    return bytes(_encoder.encode(queue).data)


class Writer:
    """A process on another host. It has found the files of the `earlier` ones of its rank."""

    def __init__(
        self,
        run: Path,
        rank: int,
        world_size: int,
        launch: str = "last",
        earlier: Sequence["Writer"] = (),
        *,
        worker: bool = False,
    ) -> None:
        self._run, self._size, source_id = run, 0, names.new_source_id(len(earlier))
        self.header = Header(
            source_id,
            rank,
            world_size=world_size,
            launch=launch,
            family=f"{launch}-{rank}",
            worker=worker,
            host=f"node{rank // 8}" if rank >= 8 else socket.gethostname(),
            process=f"elsewhere-{source_id}",
            started=time.time(),
            sequence=len(earlier),
            seen={writer.header.id: (writer._size, 0) for writer in earlier[-16:]},  # noqa: SLF001
        )

    def write(self, records: bytes) -> "Writer":
        path = self._run / names.rank_file(self.header.rank, self.header.id, self.header.part)
        if not self._size:
            path.parent.mkdir(parents=True, exist_ok=True)
            records = self.header.records(time.time()) + records
        with path.open("ab") as file:
            self._size += file.write(records)
        return self

    def close(self) -> "Writer":
        return self.write(events.note_record(time.time(), {"end": "closed"}))

    def reopen(self) -> "Writer":
        self.header = msgspec.structs.replace(self.header, part=self.header.part + 1)
        self._size = 0
        return self
