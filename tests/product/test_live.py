"""Both loaders are left running while a job starts, lags, is killed, resumes and is renamed."""

import signal

from tbmux._format import names
from tests.support import streams
from tests.support.processes import background, cli, eventually, execute, script

RANK = """
    import os, sys, time, torch, tbmux

    first, last, offset = map(int, sys.argv[2:5])
    rank = int(os.environ["RANK"])
    writer = tbmux.SummaryWriter(sys.argv[1])
    for step in range(first, last):
        writer.add_scalar("loss", float(step + offset + 2 * rank), step)
        if step % 5 == 0:
            writer.add_audio("clip", torch.full((80,), step / 100), step)
            writer.add_image("plot", torch.full((3, 4, 4), step / 100), step)
            writer.add_histogram("weights", torch.arange(step + 2), step)
            writer.add_text("note", str(offset), step)
    if sys.argv[5:] == ["hang"]:
        time.sleep(600)
"""


def curves(launches, name="workers/loss/rank{}"):
    """Work out every scalar series from each rank's points."""
    steps = sorted({step for points in launches for step in points})
    values = [[points[step] for points in launches if step in points] for step in steps]
    return {
        **{name.format(rank): sorted(points.items()) for rank, points in enumerate(launches)},
        "loss": [(step, sum(v) / len(v)) for step, v in zip(steps, values, strict=True)],
        "workers/loss/min": list(zip(steps, map(min, values), strict=True)),
        "workers/loss/max": list(zip(steps, map(max, values), strict=True)),
    }


def test_running_servers_stay_right_with_no_merge_command(run, serve):
    run.mkdir()
    servers, rank = serve(run), script(RANK)

    def expect(scalars):
        def check(server):
            assert server.all_scalars() == scalars
            assert server.everything()  # no dashboard answers with an error

        for server in servers:
            eventually(lambda: check(server))

    def start(number):
        env = {"RANK": number, "WORLD_SIZE": 2, "TBMUX_LAUNCH": "first"}
        return background(*rank, run, 0, 30, 0, "hang", env=env)

    points = [{step: step + 2 * number for step in range(30)} for number in range(2)]
    with start(0) as early:
        expect(curves(points[:1]))
        with start(1) as late:
            expect(curves(points))
            early.send_signal(signal.SIGKILL)
            late.send_signal(signal.SIGKILL)
    eventually(lambda: not (run / names.HELPER_LOCK).exists())

    execute(*rank, run, 10, 18, 100, env={"RANK": 0, "WORLD_SIZE": 2, "TBMUX_LAUNCH": "second"})
    points = [{step: value for step, value in old.items() if step < 10} for old in points]
    points[0] |= {step: step + 100 for step in range(10, 18)}
    expect(curves(points))

    cli("merge", run, "--tag-format", "gpu{rank}/{tag}")
    expect(curves(points, "gpu{}/loss"))
    cli("merge", run, "--tag-format", "default")
    expect(curves(points))

    def fresh_servers_agree():
        rust, python = (server.everything() for server in fresh)
        assert {key: [p[:2] for p in v] for key, v in rust.items()} == {
            key: [p[:2] for p in v] for key, v in python.items()
        }
        assert {tag for _, _, tag in rust} == set(streams.shown(run))
        assert [point[1] for point in rust[".", "images", "plot/rank1"]] == [0, 5]
        assert [point[1] for point in rust[".", "audio", "clip/rank0"]] == [0, 5, 10, 15]

    fresh = serve(run)
    eventually(fresh_servers_agree)
