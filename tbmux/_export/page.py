"""The table of samples as one HTML file, with its clips and images in it."""

import base64
import os

import soundfile

from tbmux import _storage as storage
from tbmux._errors import TbmuxError, readable
from tbmux._export.runs import Wanted
from tbmux._format.file_types import file_type
from tbmux._kinds import texts
from tbmux._reader.files.discover import list_runs, listed, relative
from tbmux._reader.model.series import Series
from tbmux._reader.query.run import Run
from tbmux._samples import spectrogram, table
from tbmux._samples.figures import Figure
from tbmux._samples.guess import Tag
from tbmux._samples.render import render
from tbmux._samples.samples import Samples, Slot
from tbmux._samples.source import RunSamples
from tbmux._storage import local
from tbmux._warnings import warn


def is_a_page(file: str) -> bool:
    """Tell whether a file's name asks for one."""
    return file.lower().endswith((".html", ".htm"))


def _name(path: str) -> str:
    return relative(path, os.path.dirname(path))


def _sources(path: str, *, recursive: bool) -> list[RunSamples]:
    """Read a run, or those in a folder. Only with `recursive` also those nested in a run."""
    runs = list_runs(path)
    if not runs:  # one file or directory of a run, or nothing at all
        return [RunSamples(_name(path), Run(path, or_streams=True))]
    own = [found.path for found in runs.values() if found.origin != "stock"]
    sources = []
    for name, found in runs.items():
        if recursive or not found.path.startswith(tuple(f"{run}/" for run in own)):
            try:
                run = Run.open(found)
            except TbmuxError as error:
                if len(runs) == 1:
                    raise
                warn(f"{found.path} was left out: {error}")
                continue
            for problem in run.problems():
                warn(problem)
            sources.append(RunSamples(_name(path) if name == "." else name, run))
    return sources


def _columns(samples: Samples, wanted: Wanted) -> table.Columns:
    """Give each run that has samples a column for each of its wanted steps."""
    by_run = {source: samples.steps(source, samples.all) for source in samples.sources}
    by_run = {source: steps for source, steps in by_run.items() if len(steps)}
    columns = []
    for source, steps in by_run.items():
        chosen = steps[-1:] if wanted.steps.is_last else steps[wanted.steps.holds(steps)]
        for step in chosen.tolist():
            name = table.step_name(step)
            heading = table.Heading(*((source.name, name) if len(by_run) > 1 else (name, "")), step)
            slot = Slot(source, step) if wanted.steps.is_last else Slot(source, step, step - 1)
            columns.append((heading, slot))
    return sorted(columns, key=lambda column: 0 if wanted.steps.is_last else column[1].step)


def _embedded(figure: Figure, what: str) -> str:
    content = figure.content()
    if what == "spectrogram":
        try:
            content = spectrogram.draw(content)
        except soundfile.SoundFileError:
            return "data:,"  # the page says that it could not be loaded
    return f"data:{file_type(content).media_type};base64,{base64.b64encode(content).decode()}"


def write_page(given: str, file: str, wanted: Wanted, *, recursive: bool) -> int:
    """Write the page, and return the number of its samples. Raises TbmuxError if there is none."""

    def is_wanted(tag: Tag) -> bool:
        spellings = (tag.text, tag.text + texts.SUFFIX * (tag.kind == texts.TEXTS.name))
        return any(wanted.matches(Series("", text, tag.kind)) for text in spellings)

    if not given:
        raise TbmuxError("the path is empty. Name a run, or a folder of runs.")
    with readable(given):
        path = storage.locate(given)
        samples = Samples(_sources(path, recursive=recursive), "", wanted.ranks, is_wanted)
        columns = _columns(samples, wanted)
        rows = [row for row in samples.all if any(samples.outputs(row, s) for _, s in columns)]
        if not rows:
            steps = {step for run in samples.sources for step in samples.steps(run, samples.all)}
            advice = "Check --rank and --tag. For scalars, name a .csv file."
            advice = f"Their steps are {listed([*map(str, sorted(steps))])}." if steps else advice
            raise TbmuxError(
                f"{path} has no clip or image that matches, so {file} was not written. {advice}"
            )
        whole = table.read_table(samples, rows, columns)
    with readable("the export"), local.writing(file, text=True) as page:
        title = _name(path)
        page.writelines(render("page.html", whole, _embedded, title=title, shows_ranks=True))
    return len(rows)
