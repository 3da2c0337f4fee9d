"""The answers of the Media view: every rank's clips or images at a step."""

import hashlib
from collections import defaultdict
from typing import Any, Literal

import numpy as np

from tbmux._board.questions import Count, NotFoundError, Question, Step
from tbmux._board.runs import OpenRun
from tbmux._format.ranks import RankSet, describe_ranks
from tbmux._reader.model.points import ALWAYS, NEVER
from tbmux._reader.query.query import Query

PAGE = 12

MediaKind = Literal["audio", "images"]

_ENTRY = np.dtype([("step", "i8"), ("segment", "i4"), ("position", "i8")])
_MAX_FILES, _MAX_HOSTS = 16, 2


class MediaQuestion(Question):
    """One or two tags, and a step by its number or by its place on the slider. Else the last."""

    kind: MediaKind
    tag: str
    other_kind: MediaKind = "audio"
    other_tag: str | None = None
    step: Step | None = None
    place: Count | None = None
    ranks: str = "all"
    page: Count = 0


class FileQuestion(Question):
    """One clip or image."""

    kind: MediaKind
    tag: str
    step: Step
    rank: Count
    digest: str


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


class _Listing:
    """Where one tag's items are, by step and rank. As the run grows, only the new are read."""

    def __init__(self) -> None:
        self._query: Query | None = None
        self._entries = np.zeros(0, _ENTRY)
        self._digests: dict[tuple[int, int], tuple[str, ...]] = {}  # of the step last asked for

    def update(self, query: Query) -> "_Listing":
        since = ALWAYS if self._query is None else query.changed_since(self._query)
        if since != NEVER:
            found = [self._entries[self._entries["step"] < since]]
            for batch in query.batches(since):
                found.append(np.rec.fromarrays([batch.step, batch.segment, batch.position], _ENTRY))
            self._entries, self._digests = np.concatenate(found), {}
        self._query = query
        return self

    @property
    def query(self) -> Query:
        assert self._query is not None
        return self._query

    def steps(self) -> Any:
        return np.unique(self._entries["step"])

    def at(self, step: int, ranks: RankSet) -> list[tuple[int, int]]:
        """Return the segment and the position of each of some ranks' items at a step."""
        entries = self._entries[self._entries["step"] == step]
        entries = entries[ranks.holds(self.query.rank[entries["segment"]])]
        return list(zip(entries["segment"].tolist(), entries["position"].tolist(), strict=True))

    def files(self, segment: int, position: int) -> list[bytes]:
        """Read an item. TensorFlow logs several files as one."""
        return self.query.item(segment, position).files()[:_MAX_FILES]

    def folded(self, step: int, ranks: RankSet) -> dict[tuple[str, ...], list[int]]:
        """Return the segments that have each distinct content at a step, by its files' digests."""
        self._digests = {
            item: self._digests.get(item) or tuple(map(_digest, self.files(*item)))
            for item in self.at(step, ranks)
        }
        groups = defaultdict(list)
        for (segment, _), digests in self._digests.items():
            groups[digests].append(segment)
        return groups


def _listing(opened: OpenRun, kind: str, tag: str) -> _Listing:
    return opened.kept(("media", kind, tag), _Listing).update(opened.select(kind, tag))


def _pane(listing: _Listing, step: int, ranks: RankSet, page: int) -> dict[str, Any]:
    """Show a tag at a step or, if no rank logged it there, at the latest one before."""
    query, steps = listing.query, listing.steps()
    shown = int(steps[steps <= step][-1]) if (steps <= step).any() else None
    groups = {} if shown is None else listing.folded(shown, ranks)

    def card(digests: tuple[str, ...], segments: list[int]) -> dict[str, Any]:
        own = sorted(query.rank[segments].tolist())
        hosts = set(query.host[segments])
        return {
            "ranks": describe_ranks(own),
            "firstRank": own[0],
            "count": len(own),
            "hosts": ", ".join(sorted(hosts))
            if len(hosts) <= _MAX_HOSTS
            else f"{len(hosts)} hosts",
            "digests": digests,
        }

    present = query.rank[[segment for segments in groups.values() for segment in segments]]
    absent = np.setdiff1d(query.rank[ranks.holds(query.rank)], present)
    page = min(page, max(len(groups) - 1, 0) // PAGE)
    return {
        "step": shown,
        "cards": [card(*group) for group in list(groups.items())[page * PAGE :][:PAGE]],
        "absent": describe_ranks(absent.tolist()),
        "page": {"number": page, "size": PAGE, "total": len(groups)},
    }


def media(opened: OpenRun, asked: MediaQuestion) -> dict[str, Any]:
    """Return the slider, and a pane for each tag in which identical items are one card."""
    ranks, tags = RankSet(asked.ranks), [(asked.kind, asked.tag)]
    if asked.other_tag is not None:
        tags.append((asked.other_kind, asked.other_tag))
    with opened.lock:
        listings = [_listing(opened, kind, tag) for kind, tag in tags]
        steps = np.unique(np.concatenate([listing.steps() for listing in listings]))
        if not len(steps):
            return {"steps": 0, "panes": []}
        place = len(steps) - 1
        if asked.place is not None:
            place = min(asked.place, place)
        elif asked.step is not None:
            place = max(int(steps.searchsorted(asked.step, side="right")) - 1, 0)
        step = int(steps[place])
        panes = [
            {"kind": kind, "tag": tag, **_pane(listing, step, ranks, asked.page)}
            for (kind, tag), listing in zip(tags, listings, strict=True)
        ]
    return {"steps": len(steps), "place": place, "step": step, "panes": panes}


def media_file(opened: OpenRun, asked: FileQuestion) -> bytes:
    """Return a file's content."""
    with opened.lock:
        listing = _listing(opened, asked.kind, asked.tag)
        for item in listing.at(asked.step, RankSet(str(asked.rank))):
            for content in listing.files(*item):
                if _digest(content) == asked.digest:
                    return content
    raise NotFoundError(f"Rank {asked.rank} has no such file at step {asked.step} any more.")
