"""`python forking_torchrun.py MODULE,... ARGUMENTS`: import modules, and then be torchrun.

It has torchrun fork its ranks, which so find torch and those modules imported.
"""

import importlib
import os
import sys

from torch.distributed import run

for module in sys.argv[1].split(","):
    importlib.import_module(module)
options = run.parse_args(["--run-path", "--start-method=fork", *sys.argv[2:]])
sys.path[0] = os.path.dirname(options.training_script)  # as `python SCRIPT` has it
run.run(options)
