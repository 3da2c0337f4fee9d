"""The sessions of the HParams tab as a table: one row for each, with its final metrics."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.plugins.hparams import metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from tbmux._errors import readable
from tbmux._export import tables
from tbmux._export.runs import Runs, Wanted, open_runs
from tbmux._export.tables import LazyTable
from tbmux._format import names
from tbmux._kinds.once import HPARAMS
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.files.discover import listed
from tbmux._reader.model.points import ALWAYS, NEVER
from tbmux._reader.model.series import Series
from tbmux._reader.query.query import Query
from tbmux._reader.query.run import Run
from tbmux._warnings import warn

if TYPE_CHECKING:
    import pandas

_FIRST_COLUMNS = ("run", "session")


class _Session(NamedTuple):
    run: str
    name: str
    hparams: dict[str, Any]
    metrics: dict[str, float | None]


def _declared(run: Run, tag: str) -> Iterator[tuple[str, Any]]:
    """Yield each sub-run that has one of the plugin's summaries, with what that says."""
    items = run.select(lambda logged: logged.kind is HPARAMS and logged.tag == tag).shown_once()
    for series in sorted(items, key=lambda series: names.natural_key(series.sub_run)):
        with contextlib.suppress(DecodeError):
            content = items[series].value.metadata.plugin_data.content
            yield series.sub_run, HParamsPluginData.FromString(content)


def _plain(value: Any) -> Any:
    field = value.WhichOneof("kind")
    return (
        getattr(value, field) if field in ("number_value", "string_value", "bool_value") else None
    )


def _last_values(query: Query, wanted: Wanted) -> dict[Series, float]:
    """Return each series' last reduced value among the wanted steps."""
    if wanted.steps.bounds() == (ALWAYS, NEVER):
        return query.last_values()
    return {
        query.series[index]: value
        for curves in map(query.reduce, wanted.batches(query, to_reduce=True))
        for index, value in zip(curves.series.tolist(), curves.value.tolist(), strict=True)
    }


def _sessions(run_name: str, run: Run, wanted: Wanted) -> Iterator[_Session]:
    starts = dict(_declared(run, metadata.SESSION_START_INFO_TAG))
    experiments = [data.experiment for _, data in _declared(run, metadata.EXPERIMENT_TAG)]
    declared = dict.fromkeys(
        (info.name.group, info.name.tag) for each in experiments for info in each.metric_infos
    )
    metrics: dict[str, dict[str, Series]] = defaultdict(dict)
    for session in starts:
        for group, tag in declared:
            name = f"{group}/{tag}" if group not in ("", ".") else tag
            metrics[session][name] = Series(names.sub_run(session, group), tag, SCALARS.name)
    # As in TensorBoard, every scalar is a metric where nothing has declared them.
    if not experiments:
        for logged in run.series():
            if logged.kind is SCALARS and logged.sub_run in starts:
                metrics[logged.sub_run][logged.tag] = logged
    chosen = {
        logged for own in metrics.values() for logged in own.values() if wanted.matches(logged)
    }
    values = _last_values(run.select(chosen.__contains__, wanted.ranks), wanted)
    for session, data in starts.items():
        hparams = {name: _plain(v) for name, v in sorted(data.session_start_info.hparams.items())}
        own = {name: values.get(s) for name, s in metrics[session].items() if s in chosen}
        yield _Session(run_name, session or ".", hparams, own)


def _uniform(values: list[Any]) -> list[Any]:
    """Give one hyperparameter's values one type. TensorBoard keeps all numbers as floats."""
    values = [
        int(v) if type(v) is float and v.is_integer() and abs(v) <= 2**53 else v for v in values
    ]
    types = {type(value) for value in values if value is not None}
    if len(types) < 2:
        return values
    common = float if types == {int, float} else str
    return [None if value is None else common(value) for value in values]


def _column_names(hparams: list[str], metrics: list[str]) -> list[str]:
    clashing = ({*hparams} & {*metrics}) | {*_FIRST_COLUMNS}
    taken, columns = {*_FIRST_COLUMNS, *hparams, *metrics}, [*_FIRST_COLUMNS]
    for prefix, group in ("hparam/", hparams), ("metric/", metrics):
        for name in group:
            column = name
            while name in clashing and column in taken:
                column = prefix + column
            taken.add(column)
            columns.append(column)
    return columns


def hparams_table(runs: Runs, wanted: Wanted) -> LazyTable:
    """Return the table. `wanted` picks the metrics, and the ranks and steps of their values."""
    rows = [row for name, run in runs.by_name.items() for row in _sessions(name, run, wanted)]
    if rows and (lacking := [run for run in runs.by_name if all(r.run != run for r in rows)]):
        warn(f"these runs have no session, and so no row: {listed(lacking)}.")
    hparams = sorted({name for row in rows for name in row.hparams})
    metrics = list(dict.fromkeys(name for row in rows for name in row.metrics))
    columns = [
        [row.run for row in rows],
        [row.name for row in rows],
        *(_uniform([row.hparams.get(name) for row in rows]) for name in hparams),
        *([row.metrics.get(name) for row in rows] for name in metrics),
    ]
    return LazyTable(_column_names(hparams, metrics), [columns])


def read_hparams(path: str | os.PathLike[str]) -> "pandas.DataFrame":
    """Return a row for each `add_hparams` session of a run, or of a folder of runs.

    The columns are `run`, `session`, each hyperparameter, and each metric's last reduced value. A
    name that clashes with another gets `hparam/` or `metric/` in front.

    Raises:
        TbmuxError: There is nothing to read, or pandas is not installed.
    """
    module = tables.optional("pandas", "read_hparams")
    runs = open_runs(path, recursive=False, for_hparams=True)
    with readable(os.fspath(path)):
        return tables.frame_of(hparams_table(runs, Wanted()), module)
