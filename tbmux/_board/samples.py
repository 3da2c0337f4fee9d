"""The answers of the Samples view: a page of the table, and its clips, images and spectrograms."""

import contextlib
import math
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import soundfile

from tbmux._board.questions import Count, NotFoundError, Question, Step
from tbmux._board.runs import OpenRun
from tbmux._errors import UsageError
from tbmux._format.arrays import Array
from tbmux._format.names import natural_key
from tbmux._format.ranks import StepSet
from tbmux._samples import spectrogram, table
from tbmux._samples.figures import Figure, content_of
from tbmux._samples.render import render
from tbmux._samples.samples import Sample, Samples, Slot
from tbmux._samples.source import RunSamples

PAGE = 10
MAX_RUNS = 6

_MAX_COLUMNS, _MAX_SORTABLE = 24, 100
_CELLS_OF_RANKS = 256  # all ranks' items are read, to tell which are identical


class SamplesQuestion(Question):
    """A step goes by its number or by its place on the slider. By default it is the run's last."""

    others: Annotated[list[str], msgspec.Meta(max_length=MAX_RUNS - 1)] = msgspec.field(
        default_factory=list
    )
    columns: Literal["steps", "runs", "ranks"] = "steps"
    step: Step | None = None
    place: Count | None = None
    count: Annotated[int, msgspec.Meta(ge=1, le=_MAX_COLUMNS)] = 3
    """How many steps stand side by side, unless those `beside` the slider's are named."""
    beside: str | None = None
    sort: str | None = None
    """A number's label. It counts in the column `at`, or by its change since the column `since`."""
    at: Count | None = None
    since: Count | None = None
    order: Literal["highest", "lowest"] = "highest"
    text: str = ""
    pattern: str = ""
    ranks: str = "all"
    page: Count = 0


class FileQuestion(Question):
    """One clip or image, as the table has named it."""

    segment: Count
    position: Step
    digest: str


def _source(opened: OpenRun, name: str) -> RunSamples:
    return opened.kept_alone("source", (name, opened.version), lambda: RunSamples(name, opened.run))


def _address(figure: Figure, route: str) -> str:
    _, _, segment, position = figure.item
    query = {"run": figure.source.name, "segment": segment, "position": position}
    return f"api/{route}?{urllib.parse.urlencode({**query, 'digest': figure.digest})}"


def _columns(
    samples: Samples, rows: list[Sample], steps: Array, asked: SamplesQuestion
) -> table.Columns:
    """Return the columns for the last of some steps. Those of ranks depend on the page."""
    source, step = samples.sources[-1], int(steps[-1])
    if asked.columns == "runs":
        return table.run_columns(samples, rows, step)
    if asked.columns == "ranks":
        return [(table.Heading(table.step_name(step)), Slot(source, step, step - 1))]
    if asked.beside is None:
        return table.step_columns(source, table.spread(steps, asked.count))
    own = samples.steps(source, rows)
    named = own[-1:] if (beside := StepSet(asked.beside)).is_last else own[beside.holds(own)]
    if not 0 < len(named) < _MAX_COLUMNS:
        raise UsageError(
            f"{asked.beside!r} names {len(named):,} of the steps that have samples. Name from 1 to "
            f"{_MAX_COLUMNS - 1} of them, such as {own[0]}."
        )
    return table.step_columns(source, sorted({*named.tolist(), step}))


def _sorted(
    samples: Samples, rows: list[Sample], slots: Sequence[Slot], asked: SamplesQuestion
) -> list[Sample]:
    """Sort by a number. NaN comes first, as the worst of all, and rows without it come last."""
    if asked.sort is None:
        return rows

    def values(column: int | None) -> list[float | None]:
        slot = slots[-1 if column is None else min(column, len(slots) - 1)]
        return [numbers.get(str(asked.sort)) for numbers in samples.numbers(rows, slot)]

    def key(value: float | None, base: float | None) -> tuple[int, float]:
        if value is None or base is None:
            return 2, 0
        number = value - base if asked.order == "lowest" else base - value
        return (0, 0) if math.isnan(number) else (1, number)

    is_a_change = asked.since is not None and len(slots) > 1
    keys = [*map(key, values(asked.at), values(asked.since) if is_a_change else [0.0] * len(rows))]
    return [rows[at] for at in sorted(range(len(rows)), key=keys.__getitem__)]


def _place(steps: Array, own_last: int, asked: SamplesQuestion) -> int:
    if asked.place is not None:
        return min(asked.place, len(steps) - 1)
    return max(table.up_to(steps, own_last if asked.step is None else asked.step) - 1, 0)


def _page(samples: Samples, asked: SamplesQuestion) -> dict[str, Any]:
    rows, text = samples.all, asked.text.casefold()
    named = [row for row in rows if text in row.name.casefold()]
    by_run = [samples.steps(source, named or rows) for source in samples.sources]
    if not len(steps := np.unique(np.concatenate(by_run))):
        return {"steps": 0}
    own_last = int((by_run[-1] if len(by_run[-1]) else steps)[-1])
    place = _place(steps, own_last, asked)
    columns = _columns(samples, named or rows, steps[: place + 1], asked)
    slots = [slot for _, slot in columns]

    def matches(row: Sample) -> bool:
        texts = (own for slot in slots for own in table.texts_of(samples, row, slot))
        return text in row.name.casefold() or any(text in own.casefold() for own in texts)

    present = [row for row in rows if any(samples.outputs(row, slot) for slot in slots)]
    chosen = _sorted(samples, [*filter(matches, present)], slots, asked)
    size = PAGE
    if asked.columns == "ranks":  # a sample's ranks become one row, where the first of them stood
        chosen = [*{row.name: row._replace(rank=None) for row in chosen}.values()]
        size = min(max(_CELLS_OF_RANKS // max(len(samples.ranks_of(chosen)), 1), 1), PAGE)
    page = min(asked.page, max(len(chosen) - 1, 0) // size)
    shown = chosen[page * size :][:size]
    if asked.columns == "ranks":
        whole = table.read_ranks(samples, shown, slots[0])
    else:
        whole = table.read_table(samples, shown, columns)
    labels = {label for fields in {row.fields for row in rows} for label, _ in fields.numbers}
    pieces = render(
        "table.html", whole.narrowed(_MAX_COLUMNS), _address, shows_ranks=asked.columns != "ranks"
    )
    return {
        "steps": len(steps),
        "place": place,
        "step": int(steps[place]),
        "isLatest": int(steps[place]) == own_last,
        "columns": [heading.title for heading, _ in columns],
        "moreColumns": len(whole.headings[_MAX_COLUMNS:]),
        "numbers": sorted(labels, key=natural_key)[:_MAX_SORTABLE],
        "absent": len({row.name for row in rows} - {row.name for row in present}),
        "page": {"number": page, "size": size, "total": len(chosen)},
        "html": "".join(pieces) if shown else "",
    }


def samples(runs: Mapping[str, OpenRun], asked: SamplesQuestion) -> dict[str, Any]:
    """Return the slider and a page of the table. The run that was asked about comes last."""
    with contextlib.ExitStack() as locks:
        for opened in sorted(
            {*runs.values()}, key=id
        ):  # one order, so that two requests never meet
            locks.enter_context(opened.lock)
        sources = [_source(opened, name) for name, opened in runs.items()]
        given = sources, asked.pattern, asked.ranks
        return _page(runs[asked.run].kept_alone("samples", given, lambda: Samples(*given)), asked)


def media_file(opened: OpenRun, asked: FileQuestion) -> bytes:
    """Return a clip or an image."""
    with opened.lock:
        source = _source(opened, asked.run)
    try:
        return content_of(source, asked.segment, asked.position, asked.digest)
    except (OSError, LookupError, ValueError) as error:
        raise NotFoundError("This run has no such clip or image any more.") from error


def clip_picture(opened: OpenRun, asked: FileQuestion) -> bytes:
    """Return a clip's spectrogram."""
    try:
        return spectrogram.draw(media_file(opened, asked))
    except soundfile.SoundFileError as error:
        raise NotFoundError("This is no clip that can be drawn.") from error
