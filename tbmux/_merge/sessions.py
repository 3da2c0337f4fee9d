"""Notice one `add_hparams` call that has become a session for each rank.

Ranks that have no launch id name a session after its hyperparameters. With
`add_hparams(vars(args), ...)` those include `local_rank`, so the names differ.
"""

import contextlib
from collections import defaultdict
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from tbmux._format import names
from tbmux._reader.files.sources import Source
from tbmux._reader.index.indexer import Indexer
from tbmux._reader.index.selection import Selection

_START_TAG = "_hparams_/session_start_info"
_MAX_COMPARED, _MAX_NAMED = 16, 8


def _lacks_launch(source: Source) -> bool:
    header = source.header
    return (
        header.distributed and header.launch is None and not (source.superseded or source.foreign)
    )


def split_sessions(indexer: Indexer) -> list[str]:
    """Return the warning, if there is cause for one."""
    if not any(map(_lacks_launch, indexer.sources)):
        return []
    selection = indexer.select(
        lambda logged: logged.tag == _START_TAG and names.session_number(logged.sub_run) is not None
    )
    selection = selection.take(selection.of_source(_lacks_launch))
    for rows in _calls(selection):
        sessions = {int(selection.segments.series[row]): row for row in rows}
        if len(sessions) > 1:
            keys = _differing(
                [_hparams(selection, r) for r in [*sessions.values()][:_MAX_COMPARED]]
            )
            named = ", ".join(map(repr, keys[:_MAX_NAMED])) + " and more" * (len(keys) > _MAX_NAMED)
            return [
                f"one add_hparams call has become {len(sessions)} sessions, because the ranks have "
                f"no launch id and differ in {named or 'their hyperparameters'}. Pass the same "
                "run_name= on every rank, or leave those keys out."
            ]
    return []


def _calls(selection: Selection) -> list[list[int]]:
    """For the ranks' first call, their second and so on, return each rank's latest segment."""
    segments, calls = selection.segments, defaultdict[Any, dict[int, int]](dict)
    sources = [selection.sources[number] for number in segments.source.tolist()]
    for row in sorted(range(len(sources)), key=lambda row: sources[row].precedence):
        number = names.session_number(selection.series[segments.series[row]].sub_run)
        calls[number][sources[row].header.rank] = row
    return [[*rows.values()] for rows in calls.values()]


def _hparams(selection: Selection, row: int) -> dict[str, Any]:
    with contextlib.suppress(OSError, DecodeError):
        plugin = selection.item(row, int(selection.segments.first_position[row])).value.metadata
        start = HParamsPluginData.FromString(plugin.plugin_data.content).session_start_info
        return {name: value.SerializeToString() for name, value in start.hparams.items()}
    return {}


def _differing(sessions: list[dict[str, Any]]) -> list[str]:
    keys = set[str]().union(*sessions)
    return sorted(key for key in keys if len({session.get(key) for session in sessions}) > 1)
