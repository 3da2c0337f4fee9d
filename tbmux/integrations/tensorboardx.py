"""tensorboardX's `SummaryWriter`, for every rank. This does not import tensorboardX."""

import contextlib
import inspect
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from tensorboard.compat.proto.summary_pb2 import SummaryMetadata

from tbmux._errors import UsageError
from tbmux._kinds import images
from tbmux._kinds.scalars import Key
from tbmux._warnings import warn_once
from tbmux._writer.api import arguments, hparams, writer
from tbmux._writer.api.compiling import never_compiled
from tbmux._writer.api.outlet import Step, WallTime
from tbmux.integrations import _tensorboardx as dialect

__all__ = ["SummaryWriter"]


@never_compiled
class SummaryWriter(writer.SummaryWriter):
    """`tbmux.SummaryWriter` with tensorboardX's arguments, argument order and tags.

    Further keywords, such as `rank` or `auto_merge`, are those of `tbmux.SummaryWriter`.
    """

    _file_writer_class = dialect.FileWriter
    _pixels = staticmethod(dialect.pixels)

    def __init__(
        self,
        logdir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        write_to_disk: bool = True,
        log_dir: str | os.PathLike[str] | None = None,
        comet_config: Mapping[str, Any] | None = MappingProxyType({"disabled": True}),
        **options: Any,
    ) -> None:
        if comet_config and not comet_config.get("disabled"):
            raise UsageError(
                "comet_config is not supported: tbmux sends nothing to Comet. Leave it out, and "
                "log to Comet through comet_ml."
            )
        known = inspect.signature(writer.SummaryWriter.__init__).parameters
        for name in sorted(options.keys() - known.keys()):  # tensorboardX takes any keyword
            warn_once(f"SummaryWriter has no argument {name!r}, so that was ignored.")
            del options[name]
        self._write_to_disk = write_to_disk
        shared = comment or "", purge_step, max_queue, flush_secs, filename_suffix
        super().__init__(log_dir if logdir is None else logdir, *shared, **options)
        self.logdir = self.log_dir
        self.scalar_dict: dict[str, list[list[Any]]] = {}

    def add_scalar(  # type: ignore[override]
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: WallTime = None,
        display_name: str = "",
        summary_description: str = "",
        *,
        reduce: Literal["mean", "sum", "min", "max"] = "mean",
        weight: float = writer.UNWEIGHTED,
        accumulate: bool = False,
    ) -> None:
        """Log a number. The keywords are those of `tbmux.SummaryWriter.add_scalar`."""
        tag, value = dialect.cleaned(tag), dialect.number(scalar_value)
        walltime = self._outlet.default_time if walltime is None else walltime
        if not (display_name or summary_description):
            super().add_scalar(
                tag,
                value,
                global_step,
                walltime,
                reduce=reduce,
                weight=weight,
                accumulate=accumulate,
            )
            return
        with self._call("add_scalar", tag):
            key = arguments.key(tag, reduce, accumulate=accumulate)
            about = SummaryMetadata(
                display_name=display_name, summary_description=summary_description
            )
            key = key._replace(metadata=about.SerializeToString())
            self._outlet.add_scalar(key, value, global_step, walltime, weight=weight)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Step = None,
        walltime: WallTime = None,
        *,
        reduce: Literal["mean", "sum", "min", "max"] = "mean",
        weight: float = writer.UNWEIGHTED,
        accumulate: bool = False,
    ) -> None:
        """Log several numbers on one chart, each in the sub-run `main_tag/key`."""
        with self._call("add_scalars", main_tag):
            tag, items = arguments.text(main_tag), tag_scalar_dict.items()
        for name, given in items:
            with self._call("add_scalars", f"{tag}/{name}"):
                run = f"{tag}/{arguments.text(name, 'each key')}"
                key = arguments.key(dialect.cleaned(tag), reduce, accumulate=accumulate, run=run)
                self._add_and_keep(key, dialect.number(given), global_step, walltime, weight)

    def _add_and_keep(
        self, key: Key, value: Any, step: Step, walltime: WallTime, weight: Any
    ) -> None:
        """Log a number, and put it in `scalar_dict`. A GPU's is None there until it arrives."""
        row: list[Any] = [arguments.wall_time(walltime), None, None]
        has_step = step is not None  # `keep` must not hold on to a GPU's tensor

        def keep(at: int, number: float) -> None:
            row[1:] = at if has_step else None, number

        self._outlet.add_scalar(key, value, step, walltime, weight=weight, on_read=keep)
        if not self._write_to_disk:
            keep(arguments.step(step), arguments.scalar(value))
        self.scalar_dict.setdefault(os.path.join(self.logdir, key.run), []).append(row)

    def export_scalars_to_json(self, path: str | os.PathLike[str]) -> None:
        """Save, and then forget, what this writer's `add_scalars` has logged."""
        self.flush()
        with open(path, "w", encoding="utf-8") as file:
            json.dump(self.scalar_dict, file)
        self.scalar_dict = {}

    def add_hparams(  # type: ignore[override]
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        name: str | None = None,
        global_step: Step = None,
    ) -> None:
        """Log a session for the HParams tab."""
        if not self._write_to_disk:
            return
        with self._call("add_hparams", name or "hparams"):
            metrics = {dialect.cleaned(tag): dialect.number(v) for tag, v in metric_dict.items()}
            session = dialect.session(hparam_dict, metrics)
            run = hparams.sub_run(self._outlet, name, hparam_dict)
        self._add_session(session, run, metrics, global_step)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Step = None,
        bins: Any = "tensorflow",
        walltime: WallTime = None,
        max_bins: int | None = None,
    ) -> None:
        """Log the distribution of the finite values in a tensor."""
        super().add_histogram(dialect.cleaned(tag), values, global_step, bins, walltime, max_bins)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: WallTime = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image: floats in [0, 1], or uint8."""
        super().add_image(dialect.cleaned(tag), img_tensor, global_step, walltime, dataformats)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: WallTime = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as one grid. For a list, `dataformats` may describe one image."""
        with self._call("add_images", tag):
            if isinstance(img_tensor, list) and img_tensor:
                img_tensor = arguments.stacked(img_tensor)
                if isinstance(img_tensor, list):
                    img_tensor = np.stack([arguments.array(image) for image in img_tensor])
                dataformats = dataformats if "N" in dataformats.upper() else f"N{dataformats}"
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(  # type: ignore[override]
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Step = None,
        walltime: WallTime = None,
        dataformats: str = "CHW",
        labels: str | Sequence[str] | None = None,
        *,
        rescale: float = 1,
    ) -> None:
        """Log an image with boxes, each given as (xmin, ymin, xmax, ymax)."""
        super().add_image_with_boxes(
            tag, img_tensor, box_tensor, global_step, walltime, rescale, dataformats, labels
        )

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Step = None,
        fps: float = 4,
        walltime: WallTime = None,
        dataformats: str = "NTCHW",
    ) -> None:
        """Log a batch of videos as one animated GIF."""
        with self._call("add_video", tag) as transfer:
            batch = dialect.video_batch(self._pixels(vid_tensor, transfer), dataformats)
            video = images.video(batch, fps)
            self._outlet.add_media(dialect.cleaned(tag), video, global_step, walltime, transfer)

    def _mesh_summary(self, tag: str, parts: list[Any], config: Mapping[str, Any] | None) -> Any:
        return dialect.mesh(super()._mesh_summary(tag, parts, config), config)

    def add_onnx_graph(self, onnx_model_file: str) -> None:
        """Log the graph of an ONNX file."""
        super().add_onnx_graph(onnx_model_file)

    def add_openvino_graph(self, xmlname: str) -> None:
        """Refuse: this belongs to another vendor."""
        raise UsageError(
            f"add_openvino_graph({xmlname!r}) is not supported: tbmux does not read OpenVINO's "
            "files. Export the model to ONNX, and use add_onnx_graph."
        )

    @contextlib.contextmanager
    def use_metadata(
        self, *, global_step: Step = None, walltime: WallTime = None
    ) -> Iterator["SummaryWriter"]:
        """Give a step or a time to the calls in a `with` block that have none."""
        with self._get_file_writer().use_metadata(global_step=global_step, walltime=walltime):
            yield self
