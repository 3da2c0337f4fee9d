"""Call every method of a SummaryWriter. `python every_method.py torch|tbmux|spawn DIR`."""

import os
import sys

import matplotlib.figure
import numpy as np
import onnx
import torch
import torch.utils.tensorboard

import tbmux


def log_everything(rank, writer):
    torch.manual_seed(rank)
    for step in range(3):
        at = {"global_step": step, "walltime": 1.7e9 + step}
        writer.add_scalar("train/loss", 1.0 / (step + 1) + rank, **at)
        writer.add_scalar("train/tensor", torch.tensor([step + 0.1]), **at)
        writer.add_scalar("train/new style é", np.int64(step), new_style=True, **at)
        writer.add_scalars("split/acc", {"train": 0.5 + step, "val/clean": rank}, **at)
        writer.add_histogram("weights", torch.randn(1000), **at)
        writer.add_histogram("weights/few", torch.randn(1000), max_bins=7, **at)
        writer.add_histogram("weights/auto", np.arange(50) ** 2, bins="auto", **at)
        writer.add_histogram("weights/edges", torch.rand(99), bins=[0, 0.5, 0.7], **at)
        writer.add_histogram_raw("raw", 0, 3, 6, 9, 20, [1, 2, 3], [1, 2, 3], **at)
        writer.add_image("image", torch.rand(3, 8, 6), **at)
        writer.add_image("image/grey", torch.rand(8, 6).double(), dataformats="HW", **at)
        rgba = torch.randint(256, (8, 6, 4), dtype=torch.uint8)
        writer.add_image("image/rgba", rgba.numpy(), dataformats="HWC", **at)
        writer.add_images("grid", torch.rand(11, 1, 4, 5) * 2 - 0.5, **at)
        boxes = torch.tensor([[2, 2, 20, 25]])
        writer.add_image_with_boxes(
            "boxes", torch.rand(3, 32, 32), boxes, labels="a", rescale=2, **at
        )
        writer.add_audio("clip", torch.rand(1, 800) * 2 - 1, sample_rate=8000, **at)
        writer.add_text("note", f"**rank** {rank}", **at)
        writer.add_pr_curve("pr", torch.rand(50) > 0.5, torch.rand(50), **at)
        writer.add_pr_curve_raw("pr_raw", *torch.rand(6, 5).numpy(), num_thresholds=5, **at)
        faces = torch.tensor([[[0, 1, 2]]])
        writer.add_mesh(
            "mesh", torch.rand(1, 3, 3), torch.randint(255, (1, 3, 3)), faces, {"a": 1}, **at
        )
        writer.add_tensor("tensor", torch.rand(2, 2), **at)
    writer.add_scalar("no step", 1, walltime=1.7e9)
    writer.add_scalar("no step", 2, walltime=1.7e9)
    figure = matplotlib.figure.Figure(figsize=(1, 1))
    figure.add_subplot().plot([0, rank])
    writer.add_figure("figure", figure, 1, walltime=1.7e9)
    writer.add_embedding(torch.rand(5, 3), list("abcde"), torch.rand(5, 3, 4, 4), 2, "words")
    writer.add_embedding(torch.rand(2, 3), [["a", 1], ["b", 2]], metadata_header=["x", "y"])
    writer.add_custom_scalars_multilinechart(["train/loss"])
    writer.add_custom_scalars_marginchart(["train/loss", "train/tensor", "train/tensor"])
    writer.add_custom_scalars({f"of rank {rank}": {"chart": ["Multiline", ["train/.*"]]}})
    hparams = {"lr": 0.1, "name": "a", "on": True}
    writer.add_hparams(hparams, {"score": 1.0 + rank}, {"name": ["a", "b"]}, "named")
    onnx_graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "g", [], [])
    onnx.save(onnx.helper.make_model(onnx_graph), f"model{rank}.onnx")
    writer.add_onnx_graph(f"model{rank}.onnx")
    writer.add_graph([torch.nn.Tanh, torch.nn.Sigmoid][min(rank, 1)](), torch.rand(2))
    writer.flush()


def log_as_a_rank(rank, writer):
    log_everything(rank, writer)
    writer.add_video("video", torch.rand(2, 4, 3, 8, 8), 1)
    writer.add_hparams({"rank": rank}, {"unnamed": rank})


if __name__ == "__main__":
    mode, directory = sys.argv[1:]
    kind = torch.utils.tensorboard.SummaryWriter if mode == "torch" else tbmux.SummaryWriter
    with kind(directory) as writer:
        assert writer.get_logdir() == directory
        if mode == "spawn":
            torch.multiprocessing.spawn(log_as_a_rank, (writer,), nprocs=2)
        elif "RANK" in os.environ:
            log_as_a_rank(int(os.environ["RANK"]), writer)
        else:
            log_everything(0, writer)
