"""A real disk that is full."""

import contextlib
import shutil


@contextlib.contextmanager
def filled(disk, leave=0):
    ballast = disk / "ballast"
    ballast.write_bytes(bytes(max(shutil.disk_usage(disk).free - leave, 0)))
    try:
        yield
    finally:
        ballast.unlink()
