"""Tell whether one process had ended when another began, without trusting two hosts' clocks.

The evidence, from the best to the worst:

1. The later one found the earlier one's file, and noted its size in its own header.
2. Both ran on one host, whose clock orders them. Or their launches shared some host.
3. SLURM's restart count.
4. The clocks of two hosts. That is enough to replace a rank's own points, but no other rank's.
"""

import enum
import functools
from collections import defaultdict
from collections.abc import Sequence

from tbmux._format import names, notes
from tbmux._reader.files.sources import Source

_SIMULTANEOUS_SECONDS = 2.0

LaunchId = tuple[str, str, int]
"""A sub-run, a launch id and a `Source.path_number`."""


class Evidence(enum.IntEnum):
    """What is known of a source, compared with one that began later."""

    OVERLAPPED = 0
    CLOCKS_SAY_EARLIER = 1
    EARLIER = 2


def launch_of(source: Source) -> LaunchId | None:
    """Return a source's launch, if it has one."""
    launch = source.header.launch
    return (source.sub_run, launch, source.path_number) if launch else None


def job_of(source: Source) -> str:
    """Name the start of the job to which a source belongs, with or without a launch id."""
    header = source.header
    if header.launch and not header.launch.startswith(notes.SCRIPT_LAUNCH):
        return header.launch
    return header.family or header.id


def _named_apart(a: Source, b: Source) -> bool:
    """Tell whether launchers, or the user, gave two sources different launch ids."""
    ids = a.header.launch, b.header.launch
    return ids[0] != ids[1] and all(i and not i.startswith(notes.SCRIPT_LAUNCH) for i in ids)


class Judge:
    """Weighs the evidence on pairs of sources."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources

    @functools.cached_property
    def _spans(self) -> dict[LaunchId | None, dict[str, tuple[float, float]]]:
        """When each launch began and ended on each host, on that host's own clock."""
        launches: dict[LaunchId | None, dict[str, tuple[float, float]]] = defaultdict(dict)
        for source in self._sources:
            spans, header = launches[launch_of(source)], source.header
            start, end = spans.get(header.host, (header.started, source.last_time))
            spans[header.host] = min(start, header.started), max(end, source.last_time)
        return launches

    def _launch_is_earlier(self, a: Source, b: Source) -> bool:
        first, second = launch_of(a), launch_of(b)
        if first is None or second is None or first == second:
            return False
        if first[1].startswith("slurm-") and first[1].split(".")[0] == second[1].split(".")[0]:
            # One job: its restart count says which came first. Its steps may overlap.
            restarts = [
                names.natural_key(launch[1].rpartition(".")[0]) for launch in (first, second)
            ]
            if restarts[0] != restarts[1]:
                return restarts[0] < restarts[1]
        earlier, later = self._spans[first], self._spans[second]
        return any(end <= later[host][0] for host, (_, end) in earlier.items() if host in later)

    def begins_first(self, a: Source, b: Source) -> bool:
        """Tell whether `a` began before `b`, by the best evidence there is."""
        if a.foreign or b.foreign:
            return a.precedence < b.precedence
        if a.saw(b):
            return False
        if b.saw(a):
            return True
        if self._launch_is_earlier(a, b) != self._launch_is_earlier(b, a):
            return self._launch_is_earlier(a, b)
        return (a.header.started, a.header.id) < (b.header.started, b.header.id)

    def evidence(self, a: Source, b: Source) -> Evidence:
        """Tell whether `a`, which began first, had ended when `b` began."""
        if a.foreign:
            return Evidence.CLOCKS_SAY_EARLIER
        if seen := b.saw(a):
            end, alive = seen
            outlived = a.outlived(b, end)
            lingered = outlived.has_records or (alive and not a.end)
            ended = not outlived.has_points and (not lingered or _named_apart(a, b))
        elif a.header.host == b.header.host:
            together = b.header.started - a.header.started < _SIMULTANEOUS_SECONDS
            ended = a.last_time <= b.header.started
            ended &= bool(a.end) or not together or _named_apart(a, b)
        elif self._launch_is_earlier(a, b):
            ended = True
        elif job_of(a) != job_of(b) and a.last_time <= b.header.started:
            return Evidence.CLOCKS_SAY_EARLIER
        else:
            ended = False
        return Evidence.EARLIER if ended else Evidence.OVERLAPPED
