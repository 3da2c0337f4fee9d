"""Take over what the first release saved of its streams, so that appending to them can go on."""

import os
from typing import Any

from google.protobuf import json_format
from tensorboard.plugins.projector import projector_config_pb2

from tbmux._format import first_state
from tbmux._format.arrays import pair
from tbmux._merge.naming import Naming, key_of
from tbmux._merge.state import (
    Embedding,
    Generation,
    InstallStep,
    Outputs,
    Published,
    StreamState,
    Update,
)
from tbmux._store import Catalog, Options, Series

_COLUMNS = {
    "series": "series",
    "rank": "lane",
    "first_step": "first",
    "last_step": "last",
    "peak_step": "last",
    "count": "standing",
    "owed_from": "next",
    "wrong_from": "wrong",
}


def upgraded_state(content: bytes) -> StreamState:
    """Return the state in the first release's state file. Raises ValueError if it is damaged."""
    with first_state.opened(content) as (saved, arrays):
        old, catalog = saved["owner"], Catalog()
        for series in saved["series"]:
            catalog.number(Series(*series))
        outputs = Outputs({new: arrays[f"owner.{was}"].copy() for new, was in _COLUMNS.items()})
        outputs.tag_hash[:] = Naming(catalog, Options.from_json(old["options"]), {}).hashes(outputs)
        retired = {directory: set(tags) for directory, tags in old["retired"].items()}
        state = StreamState(
            Generation(old["generation"], old["options"], old["inherited"], retired)
        )
        published = _published(old, pair(outputs.series, outputs.rank).tolist())
    state.apply(Update(published, outputs.columns()))
    return state


def _published(old: Any, keys: list[int]) -> Published:
    new = Published(disputed=set(old["disputed"]))
    new.renamed = {key_of(*map(int, key.split(","))): tag for key, tag in old["renamed"].items()}
    new.files.directories, new.files.sizes = old["directories"], old["sizes"]
    new.files.steps = [
        InstallStep(a, name, os.fsencode(to), at) for a, name, to, at in old["steps"]
    ]
    for name, digest in old["digests"].items():
        match name.partition(" "):
            case "series", _, number:
                new.singles.digests[int(number)] = digest
            case "layout", _, sub_run:  # summed up differently, so it is written once more
                new.layouts.digests[sub_run] = digest
            case "config", _, sub_run:
                new.projector.digests[sub_run] = digest
            case _:
                new.projector.foreign_digest = digest
    for entry in old["embeddings"]:
        info = json_format.ParseDict(entry["info"], projector_config_pb2.EmbeddingInfo())
        output = keys[entry["output"]] if entry["output"] >= 0 else None
        new.projector.embeddings.append(
            Embedding(output, entry["run"], entry["step"], info.SerializeToString())
        )
    return new
