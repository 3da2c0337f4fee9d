"""Spare the tests' processes the garbage collections that take a quarter of torch's import.

conftest.py puts this directory on their PYTHONPATH.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)  # or the exit would walk all that has been imported, several times
