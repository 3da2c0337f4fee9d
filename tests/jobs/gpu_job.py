"""Train on a GPU in several ways, under torchrun: `gpu_job.py LOOP...`.

Each loop runs on the CPU with a logger, and on the GPU without one and with one. The runs are
`LOOP/cpu` and `LOOP/gpu`, and `waits-RANK.json` says how often each has waited for the GPU.
"""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import tbmux

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.support import devices

STEPS, FORWARD_SECONDS = 4, 0.03
gpu = devices.start(meeting_file="meeting")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Linear(12, 12_000), nn.Linear(12_000, 12)

    def forward(self, x):
        if not x.is_cpu:
            gpu.kernel(FORWARD_SECONDS)
        sound = self.narrow(self.wide(x).tanh()).tanh()
        return {"loss": sound.square().mean(), "sound": sound}


def batches():
    """They are the same on all ranks, because the simulated collectives move no data."""
    return [{"x": torch.linspace(0, 1 + step, 12)} for step in range(STEPS * dist.get_world_size())]


def log_everything(writer, net, outputs, step):
    loss, sound = outputs["loss"], outputs["sound"]
    writer.add_scalar("own/loss", loss, step)
    writer.add_scalar("own/weighted", loss, sound.new_full((), step), weight=sound.abs().sum())
    writer.add_audio("sound", sound, step)
    writer.add_image("picture", sound.view(3, 2, 2).abs(), step)
    for name, parameter in net.named_parameters():
        writer.add_histogram(name, parameter, step)
    writer.add_fingerprint("weights", net, step)


def plain(device, run, wrap):
    writer, net = tbmux.SummaryWriter(run or "nowhere"), Net().to(device)
    model = wrap(net)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, foreach=False)
    for step, batch in enumerate(batches()[:STEPS]):
        x = batch["x"].to(device, non_blocking=True)
        if run:
            with writer.timer("forward", step):
                outputs = model(x)
        else:
            outputs = model(x)
        outputs["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
        if run:
            log_everything(writer, net, outputs, step)
    writer.close()


def ddp(device, run):
    plain(device, run, nn.parallel.DistributedDataParallel)


def fsdp(device, run):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.DeviceMesh.from_group(dist.group.WORLD, device.type)
    plain(device, run, lambda net: fully_shard(net, mesh=mesh))


def in_order():
    return torch.utils.data.DataLoader(batches()[:STEPS])


def lightning(device, run):
    import lightning.pytorch as pl

    from tbmux.integrations import lightning as ours

    class Accelerator(pl.accelerators.CPUAccelerator):
        def setup_device(self, device):
            pass

    class Strategy(pl.strategies.DDPStrategy):
        root_device = property(lambda self: device)

        def determine_ddp_device_ids(self):
            return None

        def broadcast(self, obj, src=0):
            return obj

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            outputs = self.net(**batch)
            self.log("loss", outputs["loss"], on_step=True, on_epoch=True, batch_size=1)
            if run:
                log_everything(self.logger.experiment, self.net, outputs, self.global_step)
            return outputs["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01, foreach=False)

    pl.Trainer(
        accelerator=Accelerator(),
        devices=dist.get_world_size(),
        strategy=Strategy(),
        logger=ours.TensorBoardLogger(run, "", "") if run else False,
        callbacks=[ours.TimingCallback(), ours.ReplicaCheckCallback(2)] if run else [],
        max_epochs=1,
        log_every_n_steps=1,
        use_distributed_sampler=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    ).fit(Module(), in_order())


def fabric(device, run):
    from lightning.fabric import Fabric

    from tbmux.integrations.fabric import TensorBoardLogger

    loggers = [TensorBoardLogger(run, "", "")] if run else []
    made, net = Fabric(accelerator="cpu", loggers=loggers), Net().to(device)
    for step, batch in enumerate(batches()[:STEPS]):
        outputs = net(batch["x"].to(device, non_blocking=True))
        if run:
            made.log("loss", outputs["loss"], step)
            log_everything(made.logger.experiment, net, outputs, step)
    if run:
        made.logger.finalize("success")


def trainer(device, run):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    from tbmux.integrations.transformers import TensorBoardCallback

    class Arguments(TrainingArguments):
        device = property(lambda self: (self._setup_devices, device)[1])

    class Ordered(Trainer):
        def get_train_dataloader(self):
            return in_order()

    class Media(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            log_everything(writer, net, outputs, state.global_step)

    os.environ["ACCELERATE_TORCH_DEVICE"] = str(device)
    options = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "logging_steps": 2}
    arguments = Arguments(
        "out", use_cpu=True, ddp_backend="gloo", optim="sgd", max_steps=STEPS, **options
    )
    writer, net, outputs = tbmux.SummaryWriter(run or "nowhere"), Net(), {}
    net.register_forward_hook(lambda _, __, result: outputs.update(result))
    made = Ordered(net, arguments, callbacks=[TensorBoardCallback(writer), Media()] if run else [])
    made.accelerator.state.device = device
    made.train()


def accelerate(device, run):
    from accelerate import Accelerator

    from tbmux.integrations.accelerate import attach

    made, net = Accelerator(cpu=True), Net().to(device)
    writer = attach(made, run or "nowhere")
    for step, batch in enumerate(batches()[:STEPS]):
        outputs = net(batch["x"].to(device, non_blocking=True))
        if run:
            made.log({"loss": outputs["loss"]}, outputs["loss"].new_full((), step))
            log_everything(writer, net, outputs, step)
    writer.close()


def main():
    dist.init_process_group("simccl" if gpu.backend == "simccl" else "cpu:gloo,cuda:nccl")
    devices.check(gpu)
    waits = {}
    for name in sys.argv[1:]:
        cases = [("cpu", torch.device("cpu")), (None, gpu.device), ("gpu", gpu.device)]
        for run, device in cases:
            torch.manual_seed(0)
            before = gpu.waits()
            globals()[name](device, run and f"{name}/{run}")
            waits.setdefault(name, {})[run or "unlogged"] = gpu.waits() - before
    Path(f"waits-{dist.get_rank()}.json").write_text(json.dumps(waits))
    dist.barrier()


main()
