"""Choose a table's columns, and read its rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array
from tbmux._format.ranks import describe_ranks
from tbmux._kinds.texts import TEXTS
from tbmux._reader.model.points import ALWAYS
from tbmux._samples.figures import Figure, figures_of
from tbmux._samples.samples import FieldItem, Sample, Samples, Slot
from tbmux._samples.source import RunSamples

MAX_FIGURES = 16
"""A cell shows so many files of one tag."""


class Heading(NamedTuple):
    """What stands over a column."""

    title: str
    remark: str = ""
    step: int | None = None
    """A figure of another step says so."""


class Cell(NamedTuple):
    """What one sample has in one column."""

    figures: list[Figure]
    numbers: dict[str, float]
    left_out: int = 0
    """How many more files there are."""


class SampleRow(NamedTuple):
    """A sample, with all that is shown of it."""

    sample: Sample
    shared: list[Figure]
    """The references that are the same in all columns. Any other stays beside its own output."""
    cells: list[Cell]


class SampleTable(NamedTuple):
    """All that it takes to draw one."""

    headings: list[Heading]
    rows: list[SampleRow]

    def narrowed(self, columns: int) -> "SampleTable":
        """Keep the first few columns."""
        rows = [row._replace(cells=row.cells[:columns]) for row in self.rows]
        return SampleTable(self.headings[:columns], rows)


Columns = list[tuple[Heading, Slot]]


def step_name(step: int) -> str:
    """Return "Step 1,000"."""
    return f"Step {step:,}"


def up_to(steps: Array, step: int) -> int:
    """Return how many of some sorted steps are not above one."""
    return int(steps.searchsorted(step, side="right"))


def spread(steps: Array, count: int) -> list[int]:
    """Return some evenly spaced ones of some steps: the last, and then the first among them."""
    places = np.linspace(len(steps) - 1, 0, min(count, len(steps))).round().astype(int)
    return [int(step) for step in steps[places[::-1]]]


def step_columns(source: RunSamples, steps: Sequence[int]) -> Columns:
    """Give each step a column. A sample that lacks it has its latest since the column before."""
    return [
        (Heading(step_name(step), step=step), Slot(source, step, after))
        for after, step in zip([ALWAYS, *steps], steps, strict=False)
    ]


def run_columns(samples: Samples, chosen: Sequence[Sample], step: int) -> Columns:
    """Give each run a column, at the latest of its own steps up to one."""
    columns = []
    for source in samples.sources:
        steps = samples.steps(source, chosen)
        own = int(steps[count - 1]) if (count := up_to(steps, step)) else None
        lack = f"Nothing by step {step:,}" if len(steps) else "None of these samples"
        heading = Heading(source.name, lack if own is None else step_name(own), own)
        columns.append((heading, Slot(source, step if own is None else own)))
    return columns


def _read(source: RunSamples, fields: Iterable[FieldItem]) -> tuple[list[Figure], int]:
    """Return the figures, and how many of a tag are left out. Repeats get numbers."""
    figures, left_out = list[Figure](), 0
    for field in fields:
        repeats, files = source.with_repeats(field.item), list[Figure]()
        for number, item in [*enumerate(repeats, 1)][-MAX_FIGURES:]:
            label = f"{field.label} #{number}".lstrip() if len(repeats) > 1 else field.label
            files += figures_of(source, field._replace(label=label, item=item))
        figures += files[:MAX_FIGURES]
        left_out = max(left_out, len(repeats[:-MAX_FIGURES]) + len(files[MAX_FIGURES:]))
    return figures, left_out


def texts_of(samples: Samples, sample: Sample, slot: Slot) -> list[str]:
    """Read only the texts of a cell."""
    if outputs := samples.outputs(sample, slot):
        fields = outputs + samples.references(sample, slot, outputs[0].item)
        figures, _ = _read(slot.source, (field for field in fields if field.kind == TEXTS.name))
        return [figure.text for figure in figures]
    return []


class _Content(NamedTuple):
    """A cell before its references are compared with those of the others."""

    cell: Cell
    references: list[Figure]

    def identity(self) -> object:
        figures = (*self.cell.figures, *self.references)
        return *((f.label, f.digest) for f in figures), repr(self.cell.numbers)


def _contents(samples: Samples, rows: Sequence[Sample], slot: Slot) -> list[_Content]:
    found = []
    for sample, numbers in zip(rows, samples.numbers(rows, slot), strict=True):
        outputs = samples.outputs(sample, slot)
        figures, left_out = _read(slot.source, outputs)
        references = samples.references(sample, slot, outputs[0].item) if outputs else []
        references_read, more = _read(slot.source, references)
        found.append(_Content(Cell(figures, numbers, max(left_out, more)), references_read))
    return found


def _row(sample: Sample, contents: Sequence[_Content]) -> SampleRow:
    versions: dict[tuple[str, str], dict[tuple[str, ...], list[Figure]]] = defaultdict(dict)
    for content in contents:
        for field in dict.fromkeys((f.label, f.kind) for f in content.references):
            own = [f for f in content.references if (f.label, f.kind) == field]
            versions[field][tuple(figure.digest for figure in own)] = own
    shared = [f for own in versions.values() if len(own) == 1 for f in next(iter(own.values()))]
    cells = [
        cell._replace(figures=cell.figures + [f for f in own if len(versions[f.label, f.kind]) > 1])
        for cell, own in contents
    ]
    return SampleRow(sample, shared, cells)


def _table(
    rows: Sequence[Sample], headings: list[Heading], columns: list[list[_Content]]
) -> SampleTable:
    return SampleTable(
        headings, [_row(sample, [own[at] for own in columns]) for at, sample in enumerate(rows)]
    )


def read_table(samples: Samples, rows: Sequence[Sample], columns: Columns) -> SampleTable:
    """Read some samples in some columns."""
    contents = [_contents(samples, rows, slot) for _, slot in columns]
    return _table(rows, [heading for heading, _ in columns], contents)


def read_ranks(samples: Samples, rows: Sequence[Sample], slot: Slot) -> SampleTable:
    """Read some samples with a column for each rank. Ranks that logged the same share one."""
    alike: dict[object, tuple[list[int], list[_Content]]] = {}
    for rank in samples.ranks_of(rows):
        contents = _contents(samples, [sample._replace(rank=rank) for sample in rows], slot)
        identity = tuple(content.identity() for content in contents)
        alike.setdefault(identity, ([], contents))[0].append(rank)
    headings = []
    for ranks, contents in alike.values():
        are_several = len(ranks) > 1
        named = describe_ranks(ranks).split(",")
        title = f"Rank{'s' * are_several} {', '.join(named[:6])}{', …' * (len(named) > 6)}"
        is_identical = are_several and any(content.cell.figures for content in contents)
        headings.append(Heading(title, f"identical on {len(ranks):,}" * is_identical, slot.step))
    return _table(rows, headings, [contents for _, contents in alike.values()])
