import copy
import json

import numpy as np
import pytest
import torch

import tbmux
from tbmux._writer.api.fingerprints import fingerprint
from tbmux._writer.devices.transfers import Transfer
from tests.support import streams
from tests.support.processes import TRAINING, cli, execute, forking_torchrun, script
from tests.support.versions import needs_fsdp2


def parts(source, expect="same"):
    return fingerprint("tag", source, expect, Transfer())()["parts"]


def log(run, source_of, steps=5, ranks=3, **options):
    for rank in range(ranks):
        with tbmux.SummaryWriter(run, rank=rank, world_size=ranks) as writer:
            for step in range(steps):
                writer.add_fingerprint("f", source_of(rank, step), step * 100, **options)
    result = cli("status", run, "--json", "--check", status=None)
    findings = json.loads(result.stdout)["findings"]
    assert result.returncode == bool(findings)
    return findings


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int8, torch.complex64])
def test_one_changed_element_and_a_swap_are_noticed(dtype):
    tensor = torch.arange(100).to(dtype).view(10, 10)
    seen = {parts(tensor)[""], parts(tensor.flip(0))[""], parts(tensor.view(5, 20))[""]}
    for at in range(100):
        changed = tensor.clone()
        changed.view(-1)[at] += 1
        seen.add(parts(changed)[""])
    assert len(seen) == 103
    assert parts(tensor.t().contiguous().t()) == parts(tensor)


def test_a_batch_may_hold_anything_plain():
    def batch(name):
        odd = torch.empty(0), torch.tensor(True), torch.ones(4)[::3][:1], torch.eye(2).to_sparse()
        return {"x": [torch.ones(2), np.ones(2), *odd], "name": (name, None, 1.5)}

    assert (
        parts(batch("a"), "different")
        == parts(batch("a"), "different")
        != parts(batch("b"), "different")
    )


def test_a_module_names_the_child_that_differs_and_leaves_out_buffers(run):
    model = torch.nn.ModuleDict(
        {"encoder": torch.nn.BatchNorm1d(2), "decoder": torch.nn.Linear(2, 2)}
    )

    def replica(rank, step):
        own = copy.deepcopy(model)
        own["encoder"].running_mean += rank
        own["decoder"].weight.data[1, 1] += 1e-6 * (rank == 1 and step >= 2)
        return torch.nn.DataParallel(own)

    [finding] = log(run, replica)
    assert [*finding.values()][:4] == ["diverged", [1], "f", 200]
    assert finding["message"].startswith("'decoder' of 'f' differs on rank 1 since step 200")
    assert streams.shown(run) == {}
    assert tbmux.read_scalars(run).empty
    assert tbmux.merge(run, plain_tags=True)[0].others == len(streams.shown(run)) == 0


def test_the_beginning_is_found_however_long_ago_it_was(run, monkeypatch):
    monkeypatch.setattr("tbmux._diagnose.observe._FINGERPRINTS", 1)
    [finding] = log(run, lambda rank, step: torch.tensor(rank == 0 and step >= 7), steps=50)
    assert (finding["ranks"], finding["step"]) == ([0], 700)


def test_weights_that_differed_for_a_while(run):
    [finding] = log(run, lambda rank, step: torch.tensor(rank == 2 and step in (1, 2)))
    assert "differed on rank 2 from step 100 to 200" in finding["message"]


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        (lambda rank, step: [step], [([0, 1, 2], 0)]),
        (lambda rank, step: [step, rank > 0, step < 2 and rank], [([1, 2], 200)]),
        (lambda rank, step: [step, step < 4 and rank], []),
    ],
    ids=["always", "two ranks", "once"],
)
def test_batches_have_to_keep_being_the_same(run, batch, expected):
    findings = log(run, lambda *at: torch.tensor(batch(*at)), expect="different")
    assert [(finding["ranks"], finding["step"]) for finding in findings] == expected


def test_mistakes(run, caplog):
    with tbmux.SummaryWriter(run) as writer:
        with pytest.raises(ValueError, match=r"add_fingerprint\('f'\): expect must be"):
            writer.add_fingerprint("f", torch.ones(1), expect="equal")
        with pytest.raises(TypeError, match="not object"):
            writer.add_fingerprint("f", [object()])
        with pytest.raises(TypeError, match="used up"):
            writer.add_fingerprint("f", torch.nn.Linear(1, 1).parameters())
        writer.add_fingerprint("f", torch.nn.ReLU())
    assert "'f' was not logged" in caplog.text


HYBRID = """
import sys, torch, tbmux
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicas", "shards"))
rank = torch.distributed.get_rank()
torch.manual_seed(0)
model = fully_shard(torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 1)), mesh=mesh)
for name in ("healthy", "faulty"):
    with tbmux.SummaryWriter(name) as writer:
        for step in range(3):
            if (name, rank, step) == ("faulty", 3, 1):
                model[0].weight.to_local().data += 1
            writer.add_fingerprint("weights", model, step)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
@needs_fsdp2
def test_a_shard_is_compared_only_with_its_replicas():
    execute(*forking_torchrun(4, imports=[*TRAINING, "torch.distributed.fsdp"]), script(HYBRID)[1])
    assert json.loads(cli("status", "healthy", "--json", "--check").stdout)["findings"] == []
    [finding] = json.loads(cli("status", "faulty", "--json").stdout)["findings"]
    assert (
        finding["message"]
        == "'0' of 'weights' differs on rank 3 since step 1, compared with rank 1."
    )
