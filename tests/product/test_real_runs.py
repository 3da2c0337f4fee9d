"""Event files that public projects wrote, merged and compared with the originals."""

import os

import pytest
import tensorboard_reducer

import tbmux
from tests.support import streams
from tests.support.processes import cli, eventually


def test_every_set_shows_what_the_default_loader_shows_for_the_input(real_runs, tmp_path, serve):
    sets = sorted(path for path in real_runs.iterdir() if path.is_dir())
    for path in sets:
        tbmux.merge(path, out=tmp_path / "merged" / path.name)
    [original] = serve(real_runs, ["rust"])
    merged = serve(tmp_path / "merged")

    def same():
        expected = original.everything()
        assert {run.split("/")[0] for run, _, _ in expected} == {path.name for path in sets}
        graphs = original.get("graphs/info")
        for server in merged:
            actual = server.everything()
            assert actual.keys() == expected.keys()
            for key, points in expected.items():
                if server.loader == "python" and key[1] != "mesh":  # it has a step's repeats too
                    actual[key] = [*{point[1]: point for point in actual[key]}.values()]
                if key[1] == "histograms" and server.loader == "python":  # it rounds differently
                    assert [point[:2] for point in actual[key]] == [point[:2] for point in points]
                else:
                    assert actual[key] == points, (server, key)
            assert server.get("graphs/info") == graphs
        assert len(merged[0].sessions()) == len(original.sessions()) > 0

    eventually(same, 120)


def test_embeddings_come_along(real_runs, run, serve):
    source = real_runs / "torch-prcurves-29-files" / "fashion_mnist_experiment_1"
    tbmux.merge(source, out=run, tag_format="default")
    original, merged = serve(source, ["rust"])[0], serve(run, ["rust"])[0]
    for info in eventually(lambda: original.get("projector/info", run="."))["embeddings"]:
        for route in ("tensor", "metadata", "sprite_image"):
            request = f"projector/{route}", f"run=.&name={info['tensorName']}"
            assert eventually(lambda: merged.fetch(*request)) == original.fetch(*request)


def test_means_equal_tensorboard_reducers(real_runs, run):
    inputs = sorted((real_runs / "peer-reducer-runs" / "strict").iterdir())
    output = cli("merge", *inputs, "--out", run).stdout
    assert f"rank 3: {inputs[2]}" in output
    loaded = tensorboard_reducer.load_tb_events(list(map(str, inputs)))
    means = tensorboard_reducer.reduce_events(loaded, ["mean"])["mean"]
    assert means
    for tag, expected in means.items():
        steps, values = zip(*streams.shown(run)[tag], strict=True)
        assert list(steps) == list(expected.index)
        assert values == pytest.approx(list(expected), rel=1e-7)


@pytest.mark.parametrize("name", ["lax", "duplicate_steps"])
def test_runs_that_the_reducer_rejects_are_reduced(name, real_runs, run):
    [summary] = tbmux.merge(*(real_runs / "peer-reducer-runs" / name).iterdir(), out=run)
    shown = streams.shown(run)
    assert summary.ranks == (1, 2, 3)
    for tag in (tag for tag in shown if not tag.startswith("workers/")):
        ranks = [dict(shown.get(f"workers/{tag}/rank{rank}", ())) for rank in summary.ranks]
        for step, mean in shown[tag]:
            values = [rank[step] for rank in ranks if step in rank]
            assert mean == pytest.approx(sum(values) / len(values))


def test_torn_and_empty_files_are_named(real_runs, run):
    [torn] = tbmux.merge(real_runs / "tf1-truncated", out=run / "torn")
    assert ["cut off" in warning for warning in torn.warnings] == [True, True]
    [shared] = tbmux.merge(real_runs / "mp-a3c-shared-files", out=run / "shared", each_file=True)
    assert shared.ranks == (0, 1)
    assert [os.path.basename(w.split()[0]) for w in shared.warnings] == [
        "events.out.tfevents.1616402221.hosta"
    ]
