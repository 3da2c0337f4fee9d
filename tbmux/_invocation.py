"""The arguments and the working directory when tbmux was imported. Programs change both later."""

import contextlib
import os
import sys

ARGUMENTS = list(getattr(sys, "argv", ()))
DIRECTORY = ""
with contextlib.suppress(OSError):  # it has been deleted
    DIRECTORY = os.getcwd()
