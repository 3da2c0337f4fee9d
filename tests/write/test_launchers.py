"""Jobs that are easy to mistake for one another, or to take for two."""

import pytest

import tbmux
from tests.support import streams
from tests.support.processes import background, execute, script


def together(*commands):
    with background(*commands[0]) as first:
        for command in commands[1:]:
            execute(*command)
        assert first.wait(120) == 0


SPAWN = """
    import os, sys, torch, tbmux

    def work(index, node, nodes, first, value, early):
        rank, writer = 2 * node + index, tbmux.SummaryWriter("run", auto_merge=False)
        if early:
            writer = tbmux.SummaryWriter("run", rank=rank, auto_merge=False)
            writer.add_scalar("early", float(rank), first)
            writer.flush()
        store = f"file://{os.getcwd()}/store{nodes}"
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2 * nodes)
        for step in range(first, 6):
            writer.add_scalar("loss", float(value), step)
        writer.close()
        torch.distributed.barrier()

    torch.multiprocessing.start_processes(
        work, tuple(map(int, sys.argv[1:])), 2, start_method="fork"
    )
"""


@pytest.mark.slow
@pytest.mark.parametrize("early", [0, 1], ids=["after the group starts", "before it too"])
def test_mp_spawn_on_two_nodes_is_one_launch(run, early):
    job = script(SPAWN)
    together([*job, 0, 2, 0, 10, early], [*job, 1, 2, 0, 10, early])
    execute(*job, 0, 1, 3, 0, early)
    assert tbmux.merge(run)[0].warnings == ()
    shown = streams.shown(run)
    assert [value for _, value in shown["loss"]] == [10, 10, 10, 0, 0, 0]
    assert shown.get("early") == ([(0, 1.5), (3, 0.5)] if early else None)
