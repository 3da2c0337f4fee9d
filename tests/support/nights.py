"""A job that is launched again and again, as the rank files that it would leave."""

import os

from tbmux._format import events
from tests.support.ranks import RankFile

ECC = "CUDA error: uncorrectable ECC error encountered"
EVENING = 1_798_320_000.0
STARTING, DOWN = 60, 30


def error(message, kind="RuntimeError"):
    return {"type": kind, "message": message, "traceback": "Traceback", "line": "train.py:88"}


class Night:
    """Steps take ten seconds. Ranks 0 and 1 are on gpu-a, 2 and 3 on gpu-b, and so on."""

    def __init__(self, run):
        self.run, self.clock, self.files, self.launches = run, EVENING, {}, 0

    def launch(self, steps, fate="finish", *, culprit=3, ranks=4, tag="loss", **program):
        """The `fate` is "finish", "kill", or the text of the culprit's error."""
        self.launches += 1
        first, latest = self.clock + STARTING, []
        ended = first + 10 * max(len(steps) - 1, 0)
        program = {"command": ["train.py"], "commit": None, "versions": {}} | program
        for rank in range(ranks):
            earlier = self.files.setdefault(rank, [])
            header = {"launch": f"launch{self.launches}", "host": f"gpu-{chr(97 + rank // 2)}"}
            file = RankFile(
                self.run, rank, after=earlier[-1:], world_size=ranks, started=first, **header
            )
            file.note(first, program={"started": self.clock, **program})
            line = [first, 20, "job", f"launch {self.launches}"]
            file.data += events.note_record(first, {"lines": [line]}, int(first))
            for place, step in enumerate(steps):
                file.scalars({tag: 1 / (step + 1)}, step, time=first + 10 * place)
            if fate == "finish":
                file.note(ended, end="closed")
            elif fate != "kill":
                text = fate if rank == culprit else "Connection closed by peer"
                file.note(ended, end="crashed", error=error(text))
            os.utime(file.write().path, (ended, ended))
            earlier.append(file)
            latest.append(file)
        self.clock = ended + DOWN
        return latest


def bad_night(run):
    night = Night(run)
    night.launch(range(301), ECC, commit="a" * 40)
    night.launch(range(201, 701), "kill", commit="a" * 40)
    night.launch(range(601, 901), ECC, commit="a" * 40)
    night.launch(range(801, 1001), "shard 7 is unreadable", culprit=0, commit="b" * 40)
    night.launch([], "kill", commit="b" * 40)
    night.launch(range(1001, 3001), ranks=2, commit="b" * 40)
    return night
