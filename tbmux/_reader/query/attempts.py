"""What each rank of a launch is doing, or how it has ended."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from tbmux import _storage as storage
from tbmux._format import names, tracebacks
from tbmux._format.notes import HEARTBEAT_SECONDS, MAX_WORLD_SIZE
from tbmux._reader.files.items import note_at
from tbmux._reader.files.sources import Source, file_time
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.launches import DEAD, FINISHED, RUNNING, STALLED, Attempt, Launch
from tbmux._reader.model.points import ALWAYS
from tbmux._reader.query.launches import main_sources
from tbmux._reader.query.progress import step_counters
from tbmux._storage import local, processes

_HALTED_SECONDS, _HALTED_POINTS = 30.0, 10
"""A rank has no rate once it has logged nothing for this long, and missed this many points."""
_SURVIVED_SECONDS = 300.0
"""A rank that has gone on for this long after a SIGTERM has not ended by that."""
_MAX_SIGNAL_BYTES = 2**20


def attempts_of(
    launch: Launch, sources: Sequence[Source], stall_after: float, *, with_health: bool
) -> list[Attempt]:
    """Describe each rank from what a launch's sources say of themselves."""
    now, idle = file_time(sources), defaultdict(list)
    for source in sources:
        if not source.end:
            idle[source.header.rank].append(_idle(source, now))
    found = {rank: Attempt(rank) for rank in range(min(launch.world_size or 0, MAX_WORLD_SIZE))}
    for rank, main in (mains := main_sources(sources)).items():
        attempt = found[rank] = Attempt(rank, FINISHED, host=main.header.host or None)
        attempt.elapsed = max(main.last_time - main.header.started, 0.0)
        attempt.silence, attempt.has_said_goodbye = now - main.files[-1].mtime, bool(main.end)
        attempt.health = note_at(main, main.health_at).get("health") if with_health else None
        if main.has_finished:
            attempt.has_closed_early = main.health_at == main.last_note  # see `add_progress`
            continue
        attempt.state, attempt.error = DEAD, note_at(main, main.error_at).get("error")
        attempt.is_elsewhere = not main.end and processes.is_alive(main.header.process) is None
        attempt.still = main.still
        if main.open_timers and main.last_note > main.last_point:
            attempt.open_timer = main.open_timers[-1]
        # Damage may heal, and until then nothing is known of what follows it.
        if launch.is_latest and (main.is_alive(now) or main.files[-1].is_held_up):
            attempt.state = STALLED if min(idle[rank]) >= stall_after else RUNNING
            attempt.idle_seconds = round(min(idle[rank]), 1)
            attempt.elapsed += attempt.silence
            attempt.still += min(attempt.silence, HEARTBEAT_SECONDS) if main.still else 0
        elif not (main.end or attempt.error):
            _add_signal(attempt, main)
    attempts = [found[rank] for rank in sorted(found)]
    silent = [
        r for r in mains if found[r].state == DEAD and not (found[r].error or found[r].signal)
    ]
    if not with_health and silent and (len(silent) < len(mains) or len(mains) == 1):
        for rank, main in mains.items():  # their memory may tell why
            found[rank].health = note_at(main, main.health_at).get("health")
    # A file whose end is damaged has lost its goodbye. If all others have finished, so has it.
    damaged = {rank for rank, main in mains.items() if main.has_a_damaged_end}
    if {attempt.state for attempt in attempts if attempt.rank not in damaged} == {FINISHED}:
        for rank in damaged:
            found[rank].state = FINISHED if found[rank].state == DEAD else found[rank].state
    return attempts


def _add_signal(attempt: Attempt, source: Source) -> None:
    if storage.is_url(path := source.files[-1].path):
        return
    with contextlib.suppress(OSError):
        dump = storage.read(names.signal_file(path), 0, _MAX_SIGNAL_BYTES).decode(errors="replace")
        attempt.signal, attempt.error = tracebacks.signal_in(dump)
        if attempt.signal and not attempt.error:
            outlived = source.files[-1].mtime - local.fresh_stat(names.signal_file(path)).mtime
            attempt.signal = attempt.signal if outlived < _SURVIVED_SECONDS else None
        attempt.shows_sigterm = tracebacks.MISSES_SIGTERM not in dump
        attempt.shows_fatal_signals = tracebacks.MISSES_FATAL_SIGNALS not in dump


def _idle(source: Source, now: float) -> float:
    """Return the seconds since it last logged anything."""
    silence = now - source.files[-1].mtime
    return silence + (source.idle if source.last_note > source.last_point else 0)


def add_progress(attempts: list[Attempt], selection: Selection, total_steps: int | None) -> None:
    """Fill in each rank's step and rate, given the launch's segments that follow training."""
    selection = selection.take(selection.segments.max_step() != ALWAYS)
    segments, by_rank = selection.segments, {attempt.rank: attempt for attempt in attempts}
    for rank, row in step_counters(selection, selection.rank, total_steps).items():
        attempt = by_rank[rank]
        attempt.step = int(segments.last_step[row])
        steps = attempt.step - int(segments.since_step[row])
        seconds = float(segments.last_time[row] - segments.since_time[row])
        attempt.elapsed = max(attempt.elapsed, seconds)
        point_seconds = seconds / max(int(segments.count[row]) - 1, 1)
        is_moving = (attempt.idle_seconds or 0) < max(
            _HALTED_SECONDS, _HALTED_POINTS * point_seconds
        )
        if seconds > 0 and steps > 0 and is_moving and attempt.state in (RUNNING, FINISHED):
            attempt.steps_per_second = float(f"{steps / seconds:.4g}")
    for attempt in attempts:
        attempt.has_closed_early &= (attempt.step or 0) + 1 < (total_steps or 0)
