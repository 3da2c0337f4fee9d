"""Turn a table into HTML. The templates escape all that they are given."""

import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import jinja2

from tbmux._kinds.audio import CLIPS
from tbmux._kinds.texts import TEXTS
from tbmux._samples import spectrogram
from tbmux._samples.figures import Figure
from tbmux._samples.table import SampleRow, SampleTable

STATIC = Path(__file__).with_name("static")

Address = Callable[[Figure, Literal["file", "spectrogram"]], str]
"""Returns the URL of a figure's own file, or of a picture of it."""

_WIDE = 3


class _Layout(NamedTuple):
    """How one row is drawn."""

    row: SampleRow
    seconds: float
    top_hertz: float
    """Its clips share the axes of the longest and of the one with the highest rate."""
    has_clips: bool

    @classmethod
    def of(cls, row: SampleRow) -> "_Layout":
        figures = row.shared + [figure for cell in row.cells for figure in cell.figures]
        clips = [figure for figure in figures if figure.kind == CLIPS.name]
        seconds = max((clip.seconds for clip in clips), default=0)
        return cls(row, seconds, max((clip.top_hertz for clip in clips), default=0), bool(clips))

    def size(self, clip: Figure) -> str:
        """Return the style that leaves empty the time and the frequencies that a clip lacks."""
        width = clip.seconds / self.seconds if self.seconds else 1
        height = spectrogram.mel(clip.top_hertz) / spectrogram.mel(self.top_hertz)
        return f"width: {width:.2%}; height: {height:.2%}"

    def is_a_strip(self, figure: Figure) -> bool:
        """Tell whether an image is so wide that it gets a line of its own."""
        return figure.width > _WIDE * figure.height and not self.has_clips

    def in_cell(self, figures: list[Figure]) -> list[Figure]:
        return [figure for figure in figures if not self.is_a_strip(figure)]

    @property
    def texts(self) -> list[Figure]:
        return [figure for figure in self.row.shared if figure.kind == TEXTS.name]

    @property
    def references(self) -> list[Figure]:
        return [figure for figure in self.row.shared if figure.kind != TEXTS.name]


def _number(value: float) -> str:
    """Write a number as the rest of the tab does."""
    if math.isfinite(value):
        return f"{value:.6g}"
    return "NaN" if math.isnan(value) else "-Infinity" if value < 0 else "Infinity"


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([STATIC.with_name("templates"), STATIC]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"number": _number, "count": "{:,}".format}
    environment.globals |= {"quietest": spectrogram.QUIETEST_DB, "loudest": spectrogram.LOUDEST_DB}
    return environment


def render(template: str, table: SampleTable, address: Address, **more: object) -> Iterator[str]:
    """Yield `table.html` or `page.html` in pieces."""
    layouts = [_Layout.of(row) for row in table.rows]
    return (
        _templates()
        .get_template(template)
        .generate(
            headings=table.headings,
            layouts=layouts,
            has_references=any(own.in_cell(own.references) for own in layouts),
            address=address,
            **more,
        )
    )
