"""Mark the tests that the oldest supported releases of a dependency cannot run."""

from importlib.metadata import version

import pytest


def is_before(package, *release):
    return tuple(map(int, version(package).split(".")[: len(release)])) < release


needs_fsdp2 = pytest.mark.skipif(
    is_before("torch", 2, 6), reason="torch.distributed.fsdp has fully_shard from torch 2.6"
)
needs_the_agents_store = pytest.mark.skipif(
    is_before("torch", 2, 5),
    reason="with the c10d rendezvous, torchrun shares its store with the ranks from torch 2.5",
)
