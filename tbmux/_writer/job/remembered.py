"""All that this package remembers, and what a forked child keeps of it."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rank:
    """A process's place in its job, and where that was learnt."""

    number: int
    world_size: int | None
    source: str = field(compare=False)

    @property
    def distributed(self) -> bool:
        """Whether this is a rank of a larger job, even one of a size yet unknown."""
        return self.number > 0 or self.world_size != 1


@dataclass(frozen=True)
class Parent:
    """What a process leaves to the children that it forks, or hands a writer to."""

    pid: int
    family: str
    rank: Rank
    had_group: bool
    group_launch: str | None


class Remembered:
    """Answers that cost a request, or that cannot be worked out again later."""

    def __init__(self) -> None:
        self.launches: dict[tuple[object, ...], str] = {}
        """Ids that the ranks have agreed on, by what the launcher said. They hold in a child."""
        self.about_to_fork: Parent | None = None
        self.start_as_child()

    def start_as_child(self) -> None:
        """Forget what was true of the parent alone."""
        self.forked_from = self.about_to_fork
        self.last_group: Rank | None = None
        """The rank in the latest process group, which outlives `destroy_process_group`."""
        self.group_launch: tuple[weakref.ref[object], str | None] | None = None
        """The latest process group, and the launch that its ranks agreed on."""
        self.default_writers: defaultdict[object, Iterator[int]] = defaultdict(itertools.count)
        self.default_directories: dict[str, str] = {}


remembered = Remembered()
