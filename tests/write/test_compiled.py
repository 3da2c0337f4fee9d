"""A call inside `torch.compile`."""

import json

import pytest

from tests.support import streams
from tests.support.processes import python
from tests.support.versions import is_before


@pytest.mark.slow
@pytest.mark.skipif(is_before("torch", 2, 8), reason="an older torch traces into the writer")
def test_a_call_breaks_the_graph_no_more_often_than_torchs_and_none_of_it_is_compiled():
    done = python("""
        import json, torch, torch._dynamo, torch.utils.tensorboard, tbmux
        from tbmux.integrations import tensorboardx
        from torch._dynamo.utils import counters

        CALLS = {
            "scalar": lambda writer, y, step: writer.add_scalar("scalar", y.mean(), step),
            "histogram": lambda writer, y, step: writer.add_histogram("histogram", y, step),
        }

        def count(call, writer):
            def forward(x, step):
                y = x.sin()
                call(writer, y, step)
                return y.cos()

            torch._dynamo.reset()
            counters.clear()
            compiled = torch.compile(forward, backend="eager")
            for step in range(3):
                compiled(torch.zeros(4), step)
            return sum(counters["graph_break"].values()), counters["frames"]["total"]

        counts, stock = {}, torch.utils.tensorboard
        for name, module in ("torch", stock), ("ours", tbmux), ("x", tensorboardx):
            with module.SummaryWriter(name) as writer:
                counts[name] = [count(call, writer) for call in CALLS.values()]
        print(json.dumps(counts))
    """)
    counts = json.loads(done.stdout)
    assert counts["ours"] == counts["x"]
    for (breaks, frames), (its_breaks, its_frames) in zip(
        counts["ours"], counts["torch"], strict=True
    ):
        assert 0 < breaks <= its_breaks
        assert frames < its_frames
    assert streams.shown("ours")["scalar"] == [(0, 0), (1, 0), (2, 0)]
