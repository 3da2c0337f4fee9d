"""Record the console and the health of a process that has turned out to be a rank."""

import sys

from tbmux._writer.capture import console
from tbmux._writer.core.handle import LoggerHandle
from tbmux._writer.startup.backlog import Backlog


def record(run: str, backlog: Backlog | None) -> None:
    """Begin a rank file, which lasts until the process ends."""
    printed, stand_ins = (backlog.stop(), backlog.streams) if backlog else ([], {})
    recorder = LoggerHandle(run).open()
    recorder.heartbeat.collectives_are_activity = True
    recorder.begin()
    # The capture goes beneath the stand-ins, which others may have kept or wrapped by now.
    current = {name: getattr(sys, name) for name in stand_ins}
    for name, stand_in in stand_ins.items():
        setattr(sys, name, stand_in.target)
    try:
        console.capture_console(run)
        console.save_earlier(run, printed)
    finally:
        for name, stand_in in stand_ins.items():
            stand_in.target = getattr(sys, name)
            if current[name] is not stand_in:
                setattr(sys, name, current[name])
