"""A real job that is killed, resumed and evaluated again keeps its whole history."""

import io
import sys

import soundfile

from tests.support.processes import JOBS, TRAINING, eventually, execute, forking_torchrun


def test_tensorboard_shows_every_step_and_every_ranks_clips(run, serve):
    job, left_running = [JOBS / "speech_job.py", run], serve(run)
    execute(*forking_torchrun(4, imports=TRAINING), *job, "first", status=1)
    assert "tbmux:" not in execute(*forking_torchrun(4, imports=TRAINING), *job, "resume").stderr
    assert execute(sys.executable, *job, "evaluate").stderr == ""

    def clips(server, tag):
        found = server.media("audio", tag)
        return [(step, soundfile.info(io.BytesIO(clip)).frames // 100) for step, clip in found]

    def shows_it_all(server):
        assert server.scalars("train/launch") == [(s, 1 + (s > 20)) for s in range(1, 41)]
        assert [step for step, _ in server.scalars("workers/train/loss/rank3")] == [*range(1, 41)]
        assert server.scalars("val/launch") == [(0, 2), (10, 1), (20, 3), (30, 2), (40, 2)]
        for rank in range(4):
            expected = [(0, 2), (10, 1), (20, 1), (30, 2), (40, 2)]
            assert clips(server, f"val/speech/rank{rank}") == expected
        assert clips(server, "val/speech") == [(20, 3)]

    for server in [*left_running, *serve(run)]:
        eventually(lambda: shows_it_all(server))
