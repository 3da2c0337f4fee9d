"""DTensors are logged with no collective, or refused."""

import json
from pathlib import Path

import pytest

from tests.support import streams
from tests.support.processes import (
    TRAINING,
    eventually,
    execute,
    forking_torchrun,
    script,
)
from tests.support.versions import needs_fsdp2

FSDP2 = """
    import json, sys, torch, tbmux
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor, Replicate

    torch.distributed.init_process_group("gloo")
    rank, mesh = torch.distributed.get_rank(), init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 1))
    fully_shard(model, mesh=mesh)
    optimizer, facts = torch.optim.SGD(model.parameters(), 0.1), {"loss": [], "norm": []}
    writer = tbmux.SummaryWriter(sys.argv[1])
    for step in range(3):
        optimizer.zero_grad()
        loss = model(torch.full((2, 4), rank + 1.0)).square().mean()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        assert isinstance(norm, DTensor)
        writer.add_scalar("loss", loss, step)
        writer.add_scalar("grad_norm", norm, step)
        for name, parameter in model.named_parameters():
            writer.add_histogram(name, parameter, step)
        facts["loss"].append(loss.item())
        facts["norm"].append(norm.full_tensor().item())
    weight = model[0].weight
    facts["shard"] = weight.to_local().min().item(), weight.to_local().max().item()

    if rank == 1:  # a collective here would leave rank 0 out of step
        same = DTensor.from_local(torch.ones(1, 2, 2), mesh, [Replicate()], run_check=False)
        writer.add_image("image", same, same[0, 0, 0])
        writer.add_tensor("tensor", same)
        writer.add_hparams({"norm": norm}, {"norm": norm}, run_name="session")
        facts["errors"] = []
        for call in [
            lambda: writer.add_scalar("partial", weight.sum(), 1),
            lambda: writer.add_histogram("partial", weight.sum(0), 1),
            lambda: writer.add_scalar("partial", 1.0, weight.sum()),
            lambda: writer.add_image("sharded", weight, 1, dataformats="HW"),
            lambda: writer.add_tensor("sharded", weight),
        ]:
            try:
                call()
            except ValueError as error:
                facts["errors"].append(str(error))
    ranks = torch.tensor(1)
    torch.distributed.all_reduce(ranks)
    assert ranks == 2
    writer.close()
    json.dump(facts, open(f"facts{rank}.json", "w"))
    torch.distributed.destroy_process_group()
"""


@needs_fsdp2
def test_an_fsdp2_job_logs_its_loss_its_gradient_norm_and_its_shards(run, serve):
    launcher = forking_torchrun(2, imports=[*TRAINING, "torch.distributed.fsdp"])
    assert "tbmux:" not in execute(*launcher, script(FSDP2)[1], run).stderr
    facts = [json.loads(Path(f"facts{rank}.json").read_text()) for rank in range(2)]
    losses = [(a + b) / 2 for a, b in zip(*(own["loss"] for own in facts), strict=True)]

    def check(server):
        assert [value for _, value in server.scalars("loss")] == pytest.approx(losses)
        assert [value for _, value in server.scalars("grad_norm")] == facts[0]["norm"]
        assert server.tags("images") == {"image/rank1"}
        # The last layer has one row, so rank 1 holds none of it.
        assert server.tags("histograms") == {
            f"{layer}.{name}/rank{rank}"
            for layer, rank in [(0, 0), (0, 1), (1, 0)]
            for name in ("weight", "bias")
        }

    for server in serve(run):
        eventually(lambda: check(server))
    for rank, own in enumerate(facts):
        _, histogram = streams.shown(run)[f"0.weight/rank{rank}"][-1]
        assert [histogram.min, histogram.max, histogram.num] == [*own["shard"], 12]
    kinds = ["partial"] * 3 + ["sharded"] * 2
    for kind, error in zip(kinds, facts[1]["errors"], strict=True):
        assert (f"('{kind}')" in error, error.count(kind), ".full_tensor()" in error) == (
            True,
            2,
            True,
        )
