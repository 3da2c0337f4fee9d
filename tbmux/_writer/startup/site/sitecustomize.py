"""Run any other `sitecustomize`, and then start tbmux. This may be any version of Python."""

import os
import sys


def _run_the_other() -> None:
    here, own = os.path.dirname(os.path.abspath(__file__)), sys.modules.pop(__name__)
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    sys.path_importer_cache.pop(here, None)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


def _start_tbmux() -> None:
    try:
        from tbmux._writer.startup import hooks
    except ImportError:  # another interpreter, such as that of a system tool
        if "RANK" in os.environ:
            sys.stderr.write(
                f"tbmux: {sys.executable} cannot import tbmux, so it is not recorded.\n"
            )
    else:
        hooks.begin()


if __name__ == "sitecustomize":
    try:
        _run_the_other()
    finally:
        _start_tbmux()
