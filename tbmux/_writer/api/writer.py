"""The public `SummaryWriter`."""

import contextlib
import copy
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import time as now
from typing import Any, Literal, TypeVar, cast

import numpy as np
import torch
from tensorboard.compat.proto.event_pb2 import Event
from torch.utils.tensorboard import FileWriter, summary
from torch.utils.tensorboard import SummaryWriter as TorchWriter

from tbmux._errors import UsageError
from tbmux._format.arrays import Array
from tbmux._format.events import MAX_STEP
from tbmux._format.notes import Note
from tbmux._kinds import audio, embeddings, histograms, images, meshes, pr_curves
from tbmux._kinds.media import NoDataError
from tbmux._kinds.scalars import Key
from tbmux._writer.api import arguments, dtensors, fingerprints, hparams
from tbmux._writer.api.compiling import never_compiled
from tbmux._writer.api.file_writer import RankFileWriter
from tbmux._writer.api.outlet import Nowhere, Outlet, Step, WallTime
from tbmux._writer.api.trackers import Trackers, is_wrapped
from tbmux._writer.devices import tallies, transfers
from tbmux._writer.devices.transfers import Transfer
from tbmux._writer.job.directories import default_directory
from tbmux._writer.process import switches

_TENSORS, _NUMPY = arguments.PLAIN_TENSORS, {np.float32, np.float64}
_ONE_NUMBER = _TENSORS | _NUMPY
UNWEIGHTED = 1.0
_OWN_KEYWORDS = {"reduce", "weight", "accumulate"}

Method = TypeVar("Method", bound=Callable[..., None])


def _seen_by_trackers(method: Method) -> Method:
    """Mark a method that does not call torch's, which a tracker may have wrapped."""

    @functools.wraps(method)
    def call(self: "SummaryWriter", *args: Any, **kwargs: Any) -> None:
        if is_wrapped(TorchWriter, method.__name__):
            trackers = outlet_of(self).trackers
            with trackers.before_wrapper(method.__name__):
                method(self, *args, **kwargs)
            known = {name: value for name, value in kwargs.items() if name not in _OWN_KEYWORDS}
            trackers.call_wrapper(method.__name__, args, known)
        else:
            method(self, *args, **kwargs)

    return cast("Method", call)


@never_compiled
class SummaryWriter(TorchWriter):
    """Torch's `SummaryWriter`, for every rank of a job at once.

    Create it on each rank with the same `log_dir`, and log without `if rank == 0`. No call is a
    collective. A writer can be pickled, inherited through fork, shared by threads and used again
    after `close()`. The methods that are not described here behave as torch's do.

    Args:
        log_dir: The run's directory or URL. By default, one under `runs/` that all ranks share.
        comment: Appended to the default directory's name.
        purge_step: Hide what earlier launches logged from this step on, on every rank.
        max_queue: Accepted for compatibility. The queue is bounded in bytes.
        flush_secs: An upper bound. Data is written twice a second, or uploaded every ten.
        filename_suffix: Accepted for compatibility. Rank files have fixed names.
        rank: This writer's rank, if detection is not to decide.
        world_size: The number of ranks, likewise.
        auto_merge: Keep the run merged while it is written.
        total_steps: The step at which training will end, for `tbmux status`.
        audio_format: `"wav"` or `"flac"`.
        plain_tags: Show the tags that the script would have on one GPU, with every rank's data in
            them. This is saved with the run: `None` keeps it as it is, and `False` goes back.
    """

    # What the layer for tensorboardX changes:
    _write_to_disk = True
    _file_writer_class = RankFileWriter
    _pixels: Callable[[Any, Transfer], Array] = staticmethod(arguments.array)

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        *,
        rank: int | None = None,
        world_size: int | None = None,
        auto_merge: bool = True,
        total_steps: int | None = None,
        audio_format: Literal["wav", "flac"] = "wav",
        plain_tags: bool | None = None,
    ) -> None:
        if audio_format not in audio.FORMATS:
            raise UsageError(f"audio_format must be 'wav' or 'flac', not {audio_format!r}.")
        notes: list[Note] = []
        if purge_step is not None:
            with arguments.naming("SummaryWriter", "purge_step"):
                notes.append({"purge_step": arguments.step(purge_step)})
        if total_steps is not None:
            with arguments.naming("SummaryWriter", "total_steps"):
                notes.append({"total_steps": arguments.step(total_steps)})
        plain = switches.choice("TBMUX_PLAIN_TAGS") if plain_tags is None else bool(plain_tags)
        if plain is not None:
            notes.append({"plain_tags": plain})
        self.log_dir = log_dir or default_directory("runs", comment, rank)
        self.purge_step, self.max_queue = purge_step, max_queue
        self.flush_secs, self.filename_suffix = flush_secs, filename_suffix
        self.default_bins = list(histograms.TENSORFLOW_EDGES)
        self._audio_format = audio_format
        path = os.fspath(self.log_dir)
        self._outlet: Outlet = Nowhere()
        if self._write_to_disk:
            self._outlet = Outlet(
                path,
                Trackers(path, max_queue, flush_secs, filename_suffix),
                rank=rank,
                world_size=world_size,
                auto_merge=bool(auto_merge),
                flush_secs=flush_secs,
                notes=tuple(notes),
                must_write=purge_step is not None or plain_tags is not None,
            )
        self.file_writer = self._file_writer_class(self._outlet, path)  # type: ignore[assignment]
        self.all_writers = {path: self.file_writer}  # type: ignore[assignment]

    def _get_file_writer(self) -> Any:
        return self.file_writer

    @contextlib.contextmanager
    def _call(self, method: str, tag: object) -> Iterator[Transfer]:
        """Raise for a mistake in the program, and only warn when there is no data.

        This yields the transfer for whatever the call has on a device.
        """
        try:
            with arguments.naming(method, tag):
                yield Transfer()
        except NoDataError as error:
            self._outlet.trouble(str(tag), f"was not logged: {error}")

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: WallTime = None,
        new_style: bool = False,  # TensorBoard shows both styles alike
        double_precision: bool = False,
        *,
        reduce: Literal["mean", "sum", "min", "max"] = "mean",
        weight: float = UNWEIGHTED,
        accumulate: bool = False,
    ) -> None:
        """Log a number.

        `reduce` says how the ranks' values at one step combine, and `weight` is this rank's share
        in a mean. With `accumulate`, all values that this rank logs at one step count, and combine
        in the same way; otherwise only the last does. With `double_precision`, `tbmux export`
        gives all 64 bits back.
        """
        # This is the call that training makes most often, so its usual form takes no detour.
        if (
            type(scalar_value) is not float
            and type(scalar_value) in _ONE_NUMBER
            and (type(scalar_value) in _NUMPY or scalar_value.is_cpu)
        ):
            try:  # noqa: SIM105 - contextlib.suppress would double the cost of the call
                scalar_value = scalar_value.item()
            except (RuntimeError, NotImplementedError):
                pass
        if (
            type(global_step) is int
            and type(tag) is str
            and walltime is None
            and weight is UNWEIGHTED
            and reduce == "mean"
            and not (double_precision or accumulate)
            and global_step.bit_length() < 62
            and (recorder := self._outlet.recorder) is not None
            and FileWriter.add_event is (trackers := self._outlet.trackers).unhooked
            and TorchWriter.add_scalar is trackers.unwrapped
        ):
            if type(scalar_value) is float:
                recorder.add_scalar(tag, scalar_value, global_step, now())
                return
            is_tensor = type(scalar_value) in _TENSORS
            if is_tensor and recorder.expect_arrival() and (cell := transfers.number(scalar_value)):
                recorder.add_scalar(tag, cell, global_step, now())
                return
        try:
            key = arguments.key(tag, reduce, accumulate=accumulate)
            self._outlet.add_scalar(
                key, scalar_value, global_step, walltime, weight=weight, is_exact=double_precision
            )
        except Exception:
            with self._call("add_scalar", tag):
                raise
        if is_wrapped(TorchWriter, "add_scalar"):
            given = {
                "walltime": walltime,
                "new_style": new_style,
                "double_precision": double_precision,
            }
            known = {name: value for name, value in given.items() if value}
            self._outlet.trackers.call_wrapper(
                "add_scalar", (tag, scalar_value, global_step), known
            )

    @_seen_by_trackers
    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Step = None,
        walltime: WallTime = None,
        *,
        reduce: Literal["mean", "sum", "min", "max"] = "mean",
        weight: float = UNWEIGHTED,
        accumulate: bool = False,
    ) -> None:
        """Log several numbers on one chart. Each gets a sub-run, which all ranks share.

        The keywords are those of `add_scalar`.
        """
        with self._call("add_scalars", main_tag):
            tag, items = arguments.text(main_tag), tag_scalar_dict.items()
        for name, given in items:
            with self._call("add_scalars", f"{tag}/{name}"):
                run = f"{tag.replace('/', '_')}_{arguments.text(name, 'each key')}"
                key = arguments.key(tag, reduce, accumulate=accumulate, run=run)
                self._outlet.add_scalar(key, given, global_step, walltime, weight=weight)

    def timer(self, name: str, step: int) -> contextlib.AbstractContextManager[None]:
        """Log the seconds that a `with` block takes as the scalar `time/<name>`.

        Blocks with one name and step add up. They may nest. On a GPU it is the longer of the
        block's own time and that of the work which it has queued. It needs no `synchronize()`.
        """
        if type(name) is not str or type(step) is not int or not 0 <= step < MAX_STEP:
            with arguments.naming("timer", name):
                name, step = arguments.text(name, "the name"), arguments.step(step)
        return self._outlet.timer(name, step)

    def add_fingerprint(
        self,
        tag: str,
        source: Any,
        global_step: Step = None,
        *,
        expect: Literal["same", "different"] = "same",
    ) -> None:
        """Log a few bytes by which `tbmux status` compares the ranks' weights or batches.

        Args:
            tag: Names the fingerprint in status. It appears nowhere else.
            source: A tensor, a module, or a mapping or sequence of tensors. A module's buffers are
                left out, and a DTensor's shard is compared only with its replicas.
            global_step: Ranks are compared at equal steps.
            expect: `"same"` for replicated weights, and `"different"` for batches.
        """
        with self._call("add_fingerprint", tag) as transfer:
            tag = arguments.text(tag)
            digest = fingerprints.fingerprint(tag, source, expect, transfer)
            self._outlet.add_fingerprint(tag, digest, global_step, transfer)

    @_seen_by_trackers
    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: Step = None,
    ) -> None:
        """Log a session for the HParams tab. What is not a number is shown as text."""
        with self._call("add_hparams", run_name or "hparams"):
            session = hparams.summaries(hparam_dict, metric_dict, hparam_domain_discrete)
            run = hparams.sub_run(self._outlet, run_name, hparam_dict)
        self._add_session(session, run, metric_dict, global_step)

    def _add_session(
        self, summaries: list[Any], run: str, metrics: Mapping[str, Any], step: Step
    ) -> None:
        with self._call("add_hparams", run):
            for message in summaries:
                self._outlet.add_event(Event(summary=message), step, None, run)
        for tag, value in metrics.items():
            with self._call("add_hparams", tag):
                self._outlet.add_scalar(Key(arguments.text(tag), run), value, step, None)

    @_seen_by_trackers
    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Step = None,
        sample_rate: int = 44100,
        walltime: WallTime = None,
    ) -> None:
        """Log a clip of shape (N,), (2, N) or (N, 2): floats in [-1, 1], or integer PCM."""
        with self._call("add_audio", tag) as transfer:
            clip = audio.clip(
                arguments.array(snd_tensor, transfer), sample_rate, self._audio_format
            )
            self._outlet.add_media(tag, clip, global_step, walltime, transfer)

    @_seen_by_trackers
    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: WallTime = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image: floats in [0, 1], or uint8."""
        with self._call("add_image", tag) as transfer:
            image = images.image(self._pixels(img_tensor, transfer), dataformats)
            self._outlet.add_media(tag, image, global_step, walltime, transfer)

    @_seen_by_trackers
    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: WallTime = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as one grid."""
        with self._call("add_images", tag) as transfer:
            grid = images.image(self._pixels(img_tensor, transfer), dataformats)
            self._outlet.add_media(tag, grid, global_step, walltime, transfer)

    @_seen_by_trackers
    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Step = None,
        walltime: WallTime = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: str | Sequence[str] | None = None,
    ) -> None:
        """Log an image with boxes, each given as (xmin, ymin, xmax, ymax)."""
        with self._call("add_image_with_boxes", tag) as transfer:
            pixels = self._pixels(img_tensor, transfer)
            boxes = arguments.array(box_tensor, transfer, allow_empty=True)
            image = images.image_with_boxes(
                pixels, dataformats, boxes, labels=labels, rescale=rescale, draw=summary.draw_boxes
            )
            self._outlet.add_media(tag, image, global_step, walltime, transfer)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Step = None,
        close: bool = True,
        walltime: WallTime = None,
    ) -> None:
        """Log a matplotlib figure, or a list of them."""
        with self._call("add_figure", tag):
            if isinstance(figure, list) and not figure:
                raise NoDataError("the list is empty")
            super().add_figure(tag, figure, global_step, close, walltime)

    @_seen_by_trackers
    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Step = None,
        fps: float = 4,
        walltime: WallTime = None,
    ) -> None:
        """Log videos of shape (N, T, C, H, W) as one animated GIF."""
        with self._call("add_video", tag) as transfer:
            video = images.video(arguments.array(vid_tensor, transfer), fps)
            self._outlet.add_media(tag, video, global_step, walltime, transfer)

    @_seen_by_trackers
    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Step = None,
        bins: Any = "tensorflow",
        walltime: WallTime = None,
        max_bins: int | None = None,
    ) -> None:
        """Log the distribution of the finite values in a tensor, or in this rank's shard of one."""
        with self._call("add_histogram", tag) as transfer:
            if isinstance(bins, str) and bins == "tensorflow":
                bins = self.default_bins
            # Naming `np.ma` would import it, in this call, for all who have no masked array.
            masked: Any = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
            if isinstance(values, masked):
                values = values.compressed()
            own = dtensors.shard(values)
            if own is not values and values.numel() and not own.numel():
                return  # there are more ranks than rows
            bins = histograms.checked_bins(bins, max_bins)
            if isinstance(own, torch.Tensor) and (tally := tallies.tally(own, bins, transfer)):
                histogram = histograms.tallied(tally, bins, max_bins)
            else:
                histogram = histograms.histogram(arguments.array(own, transfer), bins, max_bins)
            self._outlet.add_media(tag, histogram, global_step, walltime, transfer)

    @_seen_by_trackers
    def add_histogram_raw(
        self,
        tag: str,
        min: float,  # noqa: A002 - torch's names
        max: float,  # noqa: A002
        num: int,
        sum: float,  # noqa: A002
        sum_squares: float,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Step = None,
        walltime: WallTime = None,
    ) -> None:
        """Log a histogram that has already been counted."""
        with self._call("add_histogram_raw", tag) as transfer:
            totals = [
                arguments.scalar_to_come(n, transfer) for n in (min, max, num, sum, sum_squares)
            ]
            buckets = [arguments.array(each, transfer) for each in (bucket_limits, bucket_counts)]
            # Encoded later although it is quick, to stay in order with add_histogram on its tag.
            histogram = histograms.counted(totals, *buckets)
            self._outlet.add_media(tag, histogram, global_step, walltime, transfer)

    @_seen_by_trackers
    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Step = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Log vectors of shape (N, D) for the projector, with any labels and thumbnails."""
        with self._call("add_embedding", tag) as transfer:
            pictures = None if label_img is None else arguments.array(label_img, transfer)
            vectors = arguments.array(mat, transfer)
            if is_late := isinstance(metadata, torch.Tensor) and transfer.can_bring(metadata):
                metadata = transfer.bring(metadata)
            embedding = embeddings.embedding(
                vectors, metadata, metadata_header, pictures, has_late_labels=is_late
            )
            self._outlet.add_media(tag, embedding, global_step, None, transfer)

    def add_text(
        self, tag: str, text_string: str, global_step: Step = None, walltime: WallTime = None
    ) -> None:
        """Log Markdown text."""
        with self._call("add_text", tag):
            text = arguments.text(text_string, "the text")
            super().add_text(arguments.text(tag), text, global_step, walltime)

    @_seen_by_trackers
    def add_tensor(
        self, tag: str, tensor: Any, global_step: Step = None, walltime: WallTime = None
    ) -> None:
        """Log a tensor as it is."""
        with self._call("add_tensor", tag) as transfer:
            if isinstance(whole := dtensors.whole(tensor), torch.Tensor):
                whole = transfer.bring(whole) if transfer.can_bring(whole) else whole
            summarise = functools.partial(summary.tensor_proto, arguments.text(tag), whole)
            self._outlet.add_summary(summarise, global_step, walltime, transfer)

    @_seen_by_trackers
    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: WallTime = None,
    ) -> None:
        """Log a precision-recall curve."""
        with self._call("add_pr_curve", tag) as transfer:
            given = labels, predictions, 1.0 if weights is None else weights
            truth, scores, shares = (arguments.array(each, transfer) for each in given)
            name, trouble = arguments.text(tag), functools.partial(self._outlet.trouble, tag)

            def summarise() -> Any:
                kept = pr_curves.finite_examples(truth, scores, shares, trouble)
                return summary.pr_curve(name, kept[0], kept[1], num_thresholds, kept[2])

            self._outlet.add_summary(summarise, global_step, walltime, transfer)

    @_seen_by_trackers
    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: WallTime = None,
    ) -> None:
        """Log a precision-recall curve that has already been computed."""
        with self._call("add_pr_curve_raw", tag) as transfer:
            counts = (
                true_positive_counts,
                false_positive_counts,
                true_negative_counts,
                false_negative_counts,
            )
            rows = [arguments.array(row, transfer) for row in (*counts, precision, recall)]
            given = arguments.text(tag), *rows, num_thresholds, weights
            summarise = functools.partial(summary.pr_curve_raw, *given)
            self._outlet.add_summary(summarise, global_step, walltime, transfer)

    @_seen_by_trackers
    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Mapping[str, Any] | None = None,
        global_step: Step = None,
        walltime: WallTime = None,
    ) -> None:
        """Log a mesh or a point cloud. Each tensor has shape (B, N, 3)."""
        with self._call("add_mesh", tag) as transfer:
            given = vertices, colors, faces
            parts = [None if part is None else arguments.array(part, transfer) for part in given]
            meshes.check(*parts)
            config = copy.deepcopy(config_dict)
            summarise = functools.partial(self._mesh_summary, arguments.text(tag), parts, config)
            self._outlet.add_summary(summarise, global_step, walltime, transfer)

    def _mesh_summary(self, tag: str, parts: list[Any], config: Mapping[str, Any] | None) -> Any:
        vertices, colors, faces = parts
        return summary.mesh(tag, vertices, colors, faces, config)

    def flush(self) -> None:
        """Make the rank file current. After this, killing the process loses nothing.

        So it waits for the tensors that a GPU has yet to deliver.
        In a job of one process it also merges, for as long as that stays cheap.
        """
        self._outlet.flush()

    def close(self) -> None:
        """Flush and let go of the file. The job's last writer to close also finishes the merge."""
        self._outlet.close()


def outlet_of(writer: SummaryWriter) -> Outlet:
    """Give the integrations what is not public."""
    return writer._outlet  # noqa: SLF001
