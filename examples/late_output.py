"""Under SLURM, `print` arrives thousands of lines late, or never.

    python examples/late_output.py RUN [--stock] > job.out

When stdout is a file, Python holds it back in blocks, and SIGTERM loses the block.
"""

import os
import signal
import sys
import time

import tbmux

if "--stock" not in sys.argv:
    tbmux.capture_console(sys.argv[1])

for step in range(3):
    print(f"step {step}")
time.sleep(2)  # training goes on, until the job reaches its time limit
os.kill(os.getpid(), signal.SIGTERM)
