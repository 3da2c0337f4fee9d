"""The one answer to "who is logging?", and the one fork hook that keeps it right in a child."""

import dataclasses
import os
import secrets
import weakref
from dataclasses import dataclass

from tbmux._errors import UsageError
from tbmux._format import names
from tbmux._format.notes import BORROWED_RANK, SCRIPT_LAUNCH
from tbmux._writer.job import family, launchers, ranks, store
from tbmux._writer.job.remembered import Parent, Rank, remembered


@dataclass(frozen=True)
class Hints:
    """What a writer says about itself. They go with the writer into child processes."""

    run: str
    rank: int | None = None
    world_size: int | None = None
    not_before: float = 0.0
    """When the writer was made, if the process was busy with something else until then."""
    made_in: int = dataclasses.field(default_factory=os.getpid)
    sender: Parent | None = None
    """The process that pickled the writer."""

    def __post_init__(self) -> None:
        ranks.requested(self.rank, self.world_size)

    def for_pickle(self) -> "Hints":
        """Return these hints, with what a child needs to know of this process."""
        return dataclasses.replace(self, sender=_as_parent(self))

    def parent(self) -> Parent | None:
        """Return the process whose rank this one takes, if it has none of its own."""
        sent = self.sender and self.sender.pid != os.getpid() and family.is_child()
        return self.sender if sent else remembered.forked_from

    def detect_rank(self) -> Rank:
        """Return the rank as things stand. This asks nobody, and so never waits."""
        return ranks.detect(self.rank, self.world_size, self.parent())


@dataclass(frozen=True)
class Identity:
    """Who is logging: the facts that a rank file's header records."""

    hints: Hints
    rank: Rank
    launch: str | None
    """None for a rank that was started by hand and has no process group."""
    family: str
    worker: bool
    """Whether this process borrows its parent's rank, as a DataLoader worker does."""
    final: bool
    """False as long as a process group may yet start, and know better."""

    def revised(self) -> "Identity":
        """Return this identity, or a better one if a process group has started since."""
        if self.final or not ranks.process_group():
            return self
        try:
            better = identify(self.hints)
        except UsageError:  # TBMUX_RANK has been changed to nonsense
            better = self
        # A first child of mp.spawn cannot know that it is the only one, until its group says so.
        maybe_alone = self.rank.number == 0 and self.rank.source == ranks.SPAWN
        if self.rank.distributed and not maybe_alone and not better.rank.distributed:
            better = self  # a group of one, inside a larger job
        return dataclasses.replace(better, final=True)


def identify(hints: Hints) -> Identity:
    """Work out who is logging. The first time, this may ask the launcher's store."""
    has_group = ranks.process_group() is not None
    rank, parent = hints.detect_rank(), hints.parent()
    script, worker = family.name(parent), _borrows_its_rank(hints, rank, parent)
    if worker and not family.is_loader_worker():
        rank = dataclasses.replace(rank, source=BORROWED_RANK)
    launch = (worker and parent and parent.group_launch) or _launch(hints.run, rank, script)
    return Identity(hints, rank, launch, script, worker, final=has_group or worker)


def _borrows_its_rank(hints: Hints, rank: Rank, parent: Parent | None) -> bool:
    if not family.is_child() or family.spawn_index() is not None:
        return False
    inherited = hints.made_in != os.getpid() and hints.rank is not None
    same_as_parent = inherited or (parent is not None and parent.rank == rank)
    return same_as_parent or rank.source == ranks.NOTHING or family.is_loader_worker()


def _launch(run: str, rank: Rank, script: str) -> str | None:
    if launcher := launchers.launcher():
        named = launcher.launch_in(run)
        return named if launcher.is_certain() else _agreed_in_group(named)
    own = SCRIPT_LAUNCH + names.digest(script)
    if not rank.distributed:
        return own
    return _agreed_in_group(own if family.is_child() or family.is_started_by_lightning() else None)


def _agreed_in_group(own: str | None) -> str | None:
    """The ranks of one process group are one launch, whatever started them.

    Each proposes the id that it would have without the group, and the first proposal wins.
    """
    if (group := ranks.process_group()) is not None:
        world = group.group.WORLD
        if remembered.group_launch is None or remembered.group_launch[0]() is not world:
            proposal = own or f"group-{secrets.token_hex(6)}"
            remembered.group_launch = weakref.ref(world), store.agree("launch", proposal)
    return (remembered.group_launch and remembered.group_launch[1]) or own


def _as_parent(hints: Hints | None = None) -> Parent:
    parent = hints.parent() if hints else remembered.forked_from
    try:
        rank = hints.detect_rank() if hints else ranks.detect(None, None, parent)
    except UsageError:
        rank = ranks.ALONE
    agreed = (
        remembered.group_launch[1] if remembered.group_launch else parent and parent.group_launch
    )
    has_group = ranks.process_group() is not None
    return Parent(os.getpid(), family.name(parent), rank, has_group, agreed or None)


def _before_fork() -> None:
    remembered.about_to_fork = _as_parent()


os.register_at_fork(before=_before_fork, after_in_child=remembered.start_as_child)
