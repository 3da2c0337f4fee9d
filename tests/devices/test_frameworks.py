"""Real training loops on two ranks log all kinds of data from a GPU, and wait no more for it."""

import json
from pathlib import Path

import pytest

from tests.support import devices, streams
from tests.support.processes import JOBS, TRAINING, execute, forking_torchrun

FORWARD_SECONDS = 0.03
TIMES = "time/", "train/train_"
EVERYTHING = {"own/loss", "own/weighted", "sound", "picture", "wide.weight", "narrow.bias"}
OWN_TAGS = {
    "ddp": {"time/forward"},
    "fsdp": {"time/forward"},
    "lightning": {"loss_step", "loss_epoch", "time/data", "time/forward", "time/epoch"},
    "fabric": {"loss"},
    "trainer": {"train/loss", "train/local_loss"},
    "accelerate": {"loss"},
}


def comparable(run):
    """The simulated GPU computes as the CPU does. A real one rounds otherwise."""

    def numbers(value):
        histogram = value.histo
        content = (
            value.audio.encoded_audio_string,
            value.image.encoded_image_string,
            histogram.bucket,
        )
        exact = not devices.cuda_gpus() and content
        return (value.simple_value, histogram.num, histogram.sum_squares), exact

    values = streams.logged_values(run).items()
    return {
        tag: [(step, *numbers(value)) for step, value in points]
        for tag, points in values
        if not tag.startswith(TIMES)
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loops", "imports"),
    [
        (["ddp", "fsdp", "lightning", "fabric"], ["torch.distributed.fsdp", "lightning"]),
        (["accelerate", "trainer"], ["transformers.trainer"]),
    ],
)
def test_a_loop_waits_as_it_does_unlogged_and_logs_as_on_the_cpu(simulated_gpu, loops, imports):
    execute(*forking_torchrun(2, imports=[*TRAINING, *imports]), JOBS / "gpu_job.py", *loops)
    for loop in loops:
        for rank in range(2):
            waits = json.loads(Path(f"waits-{rank}.json").read_text())[loop]
            assert waits["gpu"] == waits["unlogged"], (loop, waits)
        logged = streams.logged_scalars(f"{loop}/gpu")
        assert logged.keys() >= EVERYTHING | OWN_TAGS[loop]
        assert all(seconds >= FORWARD_SECONDS for _, seconds in logged.get("time/forward", []))
        expected, found = comparable(f"{loop}/cpu"), comparable(f"{loop}/gpu")
        assert found == {
            tag: [(step, pytest.approx(numbers, 1e-3), exact) for step, numbers, exact in points]
            for tag, points in expected.items()
        }
        prints = [streams.notes(f"{loop}/{run}", "fingerprint") for run in ("cpu", "gpu")]
        assert len(prints[0]) == len(prints[1]) >= 8
