"""A logger that is passed through mp.spawn neither prints nor saves in the children.

    python examples/logger_through_spawn.py RUN [--stock]

A stock logger is pickled as its name alone, so a child gets one with no handlers.
"""

import logging
import sys

import torch.multiprocessing as mp

import tbmux


def train(rank: int, log: logging.Logger) -> None:
    for epoch in range(2):
        log.info("worker %d finished epoch %d", rank, epoch)


if __name__ == "__main__":
    if "--stock" in sys.argv:
        log = logging.getLogger("train")
        log.setLevel(logging.INFO)
        log.addHandler(logging.StreamHandler(sys.stdout))
        log.addHandler(logging.FileHandler(f"{sys.argv[1]}.log"))
    else:
        log = tbmux.get_logger(sys.argv[1])
    log.info("starting")
    mp.spawn(train, args=(log,), nprocs=2)
