"""The rank files of a job on GPUs, in which one rank runs hot and another leaks memory."""

from tests.support.ranks import RankFile
from tests.support.simulated_jobs import FORWARD, health

STARTED, HOT, LEAKING = 1000.0, 1, 2


def machine(rank, second, *, has_gpu=True):
    is_hot, wobble = rank == HOT and second > 300, (rank * 7 + int(second)) % 5
    leak = int(second * 10**6) if rank == LEAKING else 0
    found = {"cpu_percent": 98.0 + wobble, "memory_bytes": 9 * 10**9 + leak}
    gpu = {
        "name": "NVIDIA H100 80GB HBM3",
        "uuid": f"GPU-{rank:08x}-0000-0000-0000-000000000000",
        "utilization_percent": 99 if is_hot else 90 + wobble,
        "temperature_celsius": 88 if is_hot else 60 + wobble,
        "clock_mhz": 1100 if is_hot else 1980,
        "throttled": ["thermal"] * is_hot,
        "ecc_errors": 0,
    }
    more = {"gpu_memory_bytes": 61 * 10**9, "gpu": gpu} if has_gpu else {"gpu_memory_bytes": None}
    return found | more


def note(file, second, figures):
    file.note(STARTED + second, idle=0, health=health(FORWARD) | {"machine": figures}).write()
    file.data, file.written = b"", 0  # or a long run's notes would be copied again and again


def gpu_job(run, ranks, seconds, *, is_silent=lambda rank, second: False, **options):
    """Write a note every 15 s, and return the files, which are still open."""
    files = [RankFile(run, rank, world_size=ranks, host=f"n{rank // 8}") for rank in range(ranks)]
    for rank, file in enumerate(files):
        for second in range(1, seconds, 15):
            if not is_silent(rank, second):
                note(file, second, machine(rank, second, **options))
    return files
