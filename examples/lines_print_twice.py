"""Every line prints twice, the second time as `INFO:name:...`.

    python examples/lines_print_twice.py RUN [--stock]

One call of `logging.info`, in any library, gives the root logger a handler of its own.
"""

import logging
import sys

import tbmux

if "--stock" in sys.argv:
    log = logging.getLogger("train")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler(sys.stdout))
else:
    log = tbmux.get_logger(sys.argv[1])

logging.info("some library says something")
log.info("epoch 1 done")
