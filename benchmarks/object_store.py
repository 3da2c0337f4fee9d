"""How many requests a pass over an object store makes, after a day.

The store is a dict behind fsspec's interface, which counts a listing as S3 bills it: a request for
each thousand names. A real server would take hours to be filled. The tests use one, with less.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import fsspec
import msgspec

import tbmux
from benchmarks.measure import Row, events, merged_files
from benchmarks.simulated import TAGS, Writer, scalars
from tbmux._format import names
from tbmux._merge.merger import Merger

RANKS, UPLOADS_A_DAY = 64, 8640


class CountingStore(fsspec.AbstractFileSystem):
    """Answers `counted://` URLs."""

    protocol = "counted"
    requests: ClassVar[Counter[str]] = Counter()
    objects: ClassVar[dict[str, bytes]] = {}
    children: ClassVar[dict[str, set[str]]] = defaultdict(set)

    def pipe_file(self, path: str, value: bytes, **_: Any) -> None:
        self.objects[path] = value
        while "/" in path:
            self.children[path.rpartition("/")[0]].add(path)
            path = path.rpartition("/")[0]

    def _describe(self, path: str) -> dict[str, Any]:
        if path not in self.objects and path not in self.children:
            raise FileNotFoundError(path)
        kind = "file" if path in self.objects else "directory"
        return {"name": path, "size": len(self.objects.get(path, b"")), "type": kind}

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        self.requests["head"] += 1
        return self._describe(path)

    def ls(self, path: str, **_: Any) -> list[dict[str, Any]]:
        found = self.children.get(path, ())
        self.requests["list"] += max(math.ceil(len(found) / 1000), 1)
        return list(map(self._describe, found))

    def cat_file(self, path: str, start: int, end: int, **_: Any) -> bytes:
        self.requests["get"] += 1
        return self.objects[path][start:end]


def requests_of_passes(out: Path, uploads: int) -> tuple[int, int, int]:
    """Count for a follower's pass after an upload by each rank, an idle pass, and a command."""
    store, url = CountingStore(), f"counted://bucket/{out.name}"
    headers = [Writer(out, rank, RANKS).header for rank in range(RANKS)]

    def upload(part: int) -> None:
        records = scalars([part], TAGS[:1])
        for header in headers:
            start = msgspec.structs.replace(header, part=part).records(time.time())
            path = names.uploaded_file(header.rank, header.id, part)
            store.pipe_file(f"bucket/{out.name}/{path}", start + records)

    def count(action: Any) -> int:
        store.requests.clear()
        action()
        return store.requests.total()

    for part in range(uploads):
        upload(part)
    tbmux.merge(url, out=out)
    follower = Merger(str(out))
    upload(uploads)
    follower.merge(live=True)
    upload(uploads + 1)
    busy, idle = (count(lambda: follower.merge(live=True)) for _ in range(2))
    upload(uploads + 2)
    once = count(lambda: tbmux.merge(url, out=out))
    if max(event.step for event in events(merged_files(out))) != uploads + 2:
        raise SystemExit(f"{out} lacks the last step")
    return busy, idle, once


def a_day(scratch: Path) -> Iterator[Row]:
    fsspec.register_implementation("counted", CountingStore)
    young, old = (requests_of_passes(scratch / f"after{n}", n) for n in (40, UPLOADS_A_DAY))
    works = (
        "A pass on an object store after a day of 64 ranks, with 64 new files",
        "… with none",
        "… `tbmux merge`, with 64",
    )
    for work, early, late in zip(works, young, old, strict=True):
        cells = f"{late} requests", f"after 7 minutes {early}", f"{late / early:.2f} times"
        yield Row(work, *cells, "no more", late <= early)
