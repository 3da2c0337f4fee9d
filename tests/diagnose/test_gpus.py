"""What status says of the GPUs."""

import json

from tests.support.gpu_jobs import gpu_job, machine, note
from tests.support.processes import cli


def troubled(run, ranks):
    files = gpu_job(run, ranks, 320, is_silent=lambda rank, second: second < 310)
    damaged, mute = machine(0, 320), machine(3, 320)
    damaged["gpu"]["ecc_errors"] = 2
    mute["gpu"] = {key: v if key in ("name", "uuid") else None for key, v in mute["gpu"].items()}
    note(files[0], 320, damaged), note(files[3], 320, mute)
    for file in files:
        file.close()
    text = cli("status", run, "--check").stdout
    assert max(map(len, text.splitlines()[1:])) <= 80
    return text.split("\n\n")[-1].splitlines()


REMARKS = [
    "No answer from NVML: rank 3.",
    "Throttled (thermal): rank 1.",
    "Uncorrected ECC errors: rank 0.",
]


def test_a_small_job_has_a_row_for_each_gpu(run):
    assert troubled(run, 4) == [
        "rank  GPU memory  busy  temperature      clock",
        "   0     61.0 GB   90%         60 C  1,980 MHz",
        "   1     61.0 GB   99%         88 C  1,100 MHz",
        "   2     61.0 GB   90%         60 C  1,980 MHz",
        "   3     61.0 GB     -            -          -",
        "GPUs: 4 x NVIDIA H100 80GB HBM3.",
        *REMARKS,
    ]
    report = json.loads(cli("status", run, "--json").stdout)
    assert report["ranks"][1]["machine"] == machine(1, 316)
    assert [(finding["kind"], finding["ranks"]) for finding in report["findings"]] == [
        ("slow", [1])
    ]


def test_a_large_job_has_the_range_of_each_figure(run):
    assert troubled(run, 40) == [
        "                lowest        on     median    highest        on",
        "GPU memory     61.0 GB  40 ranks    61.0 GB    61.0 GB  40 ranks",
        "busy               90%   9 ranks        92%        99%    rank 1",
        "temperature       60 C   9 ranks       62 C       88 C    rank 1",
        "clock        1,100 MHz    rank 1  1,980 MHz  1,980 MHz  38 ranks",
        "GPUs: 40 x NVIDIA H100 80GB HBM3.",
        *REMARKS,
    ]


def test_a_job_without_gpus_hears_nothing_of_them(run):
    gpu_job(run, 2, 20, has_gpu=False)
    assert "GPU" not in cli("status", run).stdout
    assert json.loads(cli("status", run, "--json").stdout)["ranks"][0]["machine"]["gpu"] is None
