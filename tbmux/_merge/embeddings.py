"""Embeddings: TensorBoard's projector reads them from side files, which one config lists."""

import hashlib
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import text_format
from tensorboard.plugins.projector import projector_config_pb2

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._format.arrays import Array
from tbmux._format.embedding import Embedding
from tbmux._kinds.embeddings import EMBEDDINGS
from tbmux._merge.draft import Draft
from tbmux._merge.outputs import OutputKey, Role
from tbmux._merge.state import ListedEmbedding, Origin
from tbmux._reader.files.inventory import Inventory, Projector
from tbmux._reader.model.points import NEVER
from tbmux._storage import Entry, local
from tbmux._warnings import warn

_SIGNATURE = b"# Written by tbmux merge.\n"
_ROWS_AT_A_TIME = 256

_Seen = dict[tuple[str, str], set[bytes]]
"""For a sub-run and an embedding's name, the digests of what the ranks so far have had there."""


def foreign_digest(inventory: Inventory) -> int:
    """Hash the paths, sizes and times of other writers' projector configs, so a change shows."""
    return zlib.crc32("".join(ascii(found.entry) for found in inventory.projectors).encode())


def _digest(files: Iterable[Entry | None]) -> bytes:
    digest = hashlib.sha256()
    for file in filter(None, files):
        for chunk in storage.chunks(file):
            digest.update(chunk)
    return digest.digest()


def _tsv(vectors: Array) -> Iterator[bytes]:
    for start in range(0, len(vectors), _ROWS_AT_A_TIME):
        rows = vectors[start : start + _ROWS_AT_A_TIME].tolist()
        yield "".join("\t".join(map(str, row)) + "\n" for row in rows).encode()


class Embeddings:
    """Keeps the list of embeddings, their files and the configs in line, through one pass."""

    def __init__(self, draft: Draft) -> None:
        """Forget the embeddings that the pass replaces."""
        self._projector, self._batch, self._draft = draft.published.projector, draft.batch, draft
        self._before = listed = self._projector.embeddings
        outputs, steps = draft.outputs, draft.work.replaced_from
        dropped = draft.indexer.catalog.where(outputs.series, lambda s: s.kind.in_side_files)
        dropped &= steps != NEVER
        until: dict[Origin, int] = dict(zip(outputs.keys(dropped), steps[dropped], strict=True))
        self._projector.embeddings = [
            e for e in listed if e.output not in until or e.step < until[e.output]
        ]

    def _file(self, sub_run: str, name: str, file: str, content: Iterable[bytes]) -> str:
        path = f"{names.EMBEDDINGS}/{names.safe_component(name)}/{file}"
        self._batch.put(sub_run, path, content)
        return path

    def _list(self, output: Origin, sub_run: str, step: int, info: Any) -> None:
        entry = ListedEmbedding(output, sub_run, step, info.SerializeToString())
        self._projector.embeddings.append(entry)

    def add(self, output: OutputKey, sub_run: str, tag: str, step: int, value: Any) -> None:
        """Write the files of an embedding from a rank file."""
        try:
            embedding = Embedding.from_value(value)
        except ValueError:
            warn(f"the embedding {tag!r} at step {step} is malformed and was skipped.")
            return
        name = f"{tag}:{step:05d}"
        folder = f"{step:05d}-{names.digest(tag)}"
        info = projector_config_pb2.EmbeddingInfo(tensor_name=name)
        info.tensor_path = self._file(sub_run, folder, "tensors.tsv", _tsv(embedding.vectors))
        if embedding.labels:
            info.metadata_path = self._file(sub_run, folder, "metadata.tsv", [embedding.labels])
        if embedding.sprite:
            info.sprite.image_path = self._file(sub_run, folder, "sprite.png", [embedding.sprite])
            info.sprite.single_image_dim.extend(embedding.thumbnail)
        self._list(output, sub_run, step, info)

    def keep_archived(self) -> None:
        """Go on listing the embeddings of an archive, unless the run has logged them again."""
        content = local.read_all(f"{self._batch.directory('')}/{names.PROJECTOR_CONFIG}") or b""
        if content.startswith(_SIGNATURE):
            config = text_format.Parse(content, projector_config_pb2.ProjectorConfig())
            for info in config.embeddings:
                self._list("archived", "", 0, info)

    def copy_foreign(self) -> None:
        """Copy other writers' embeddings, if their configs have changed."""
        inventory, projector = self._draft.indexer.inventory, self._projector
        if projector.foreign_digest != (digest := foreign_digest(inventory)):
            projector.foreign_digest = digest
            projector.embeddings = [e for e in projector.embeddings if e.output != "foreign"]
            seen: _Seen = defaultdict(set)
            for found in sorted(inventory.projectors, key=lambda found: found.header.rank):
                self._copy_config(found, seen)

    def _copy_config(self, found: Projector, seen: _Seen) -> None:
        (entry, sub_run, header), naming = found, self._draft.naming
        config = projector_config_pb2.ProjectorConfig()
        try:
            text_format.Parse(storage.read(entry.path, 0, entry.size), config)
        except (text_format.ParseError, UnicodeDecodeError) as error:
            warn(f"{entry.path} is not a projector config ({error}); its embeddings were skipped.")
            return
        directory = os.path.dirname(entry.path)
        for info in config.embeddings:
            files = [(*place, _inside(directory, getattr(*place))) for place in _paths(info)]
            if not info.tensor_path or not all(source for _, _, source in files):
                warn(
                    f"the embedding {info.tensor_name!r} in {entry.path} was skipped: its data is "
                    "not in files under that directory. Open that directory in TensorBoard for it."
                )
                continue
            role = Role.OWN if header.distributed else Role.ALONE
            if naming.style.reduces(EMBEDDINGS) and header.distributed:
                lower, content = seen[sub_run, info.tensor_name], _digest(f for *_, f in files)
                if content in lower:
                    continue
                role = Role.EXTRA if lower else Role.REDUCED
                lower.add(content)
            tag, colon, step = info.tensor_name.rpartition(":")
            tag, suffix = (tag, colon + step) if tag else (step, "")
            info.tensor_name = naming.rename(tag, EMBEDDINGS, role, header.rank) + suffix
            folder = names.digest(info.tensor_name)
            for owner, field, source in files:
                if source:
                    name = names.safe_component(f"{field}-{source.name}")
                    setattr(owner, field, self._file(sub_run, folder, name, storage.chunks(source)))
            self._list("foreign", sub_run, 0, info)

    def write_configs(self) -> None:
        """List each sub-run's embeddings in its config. A new one may have an outdated config."""
        new_sub_runs = self._batch.new_sub_runs()
        if self._projector.embeddings == self._before and not new_sub_runs:
            return
        configs: dict[str, Any] = defaultdict(projector_config_pb2.ProjectorConfig)
        infos = {}
        for entry in self._projector.embeddings:
            info = projector_config_pb2.EmbeddingInfo.FromString(entry.info)
            name = info.tensor_name
            infos[entry.sub_run, name] = entry.step, names.natural_key(name), info
        for (sub_run, _), (*_, info) in sorted(infos.items(), key=lambda item: item[1][:2]):
            configs[sub_run].embeddings.append(info)
        for sub_run in {*configs, *self._projector.digests, *new_sub_runs}:
            self._write_config(sub_run, configs[sub_run])

    def _write_config(self, sub_run: str, config: Any) -> None:
        digest = zlib.crc32(config.SerializeToString())
        if self._projector.digests.get(sub_run) == digest:
            return
        path = names.PROJECTOR_CONFIG
        present = local.read_all(f"{self._batch.directory(sub_run)}/{path}")
        if present is None and not config.embeddings:
            return
        if present is not None and not present.startswith(_SIGNATURE):
            if not config.embeddings:
                return
            # That config is another writer's, so ours goes into a sub-run of its own.
            self._batch.write(f"{sub_run}/{names.EMBEDDINGS}".lstrip("/"), b"")
            path = f"{names.EMBEDDINGS}/{path}"
            for info in config.embeddings:
                for owner, field in _paths(info):
                    inside = getattr(owner, field).removeprefix(f"{names.EMBEDDINGS}/")
                    setattr(owner, field, inside)
        self._batch.put(sub_run, path, [_SIGNATURE, text_format.MessageToBytes(config)])
        self._projector.digests[sub_run] = digest


def _paths(info: Any) -> list[tuple[Any, str]]:
    """Return the fields of an EmbeddingInfo that name a file, each with the message it is in."""
    fields = [(info, "tensor_path"), (info, "metadata_path"), (info.sprite, "image_path")]
    return [(owner, field) for owner, field in fields if getattr(owner, field)]


def _inside(directory: str, path: str) -> Entry | None:
    """Find a file that a config names. One outside the config's directory is never copied."""
    relative = os.path.normpath(path.removeprefix(f"{directory}/"))
    if os.path.isabs(relative) or relative.split("/")[0] == "..":
        return None
    entry = storage.stat(f"{directory}/{relative}")
    return None if entry is None or entry.is_directory else entry
