"""The `tbmux` command. Each sub-command imports what it needs, so that `--help` is quick."""

import contextlib
import functools
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import click

import tbmux
from tbmux._errors import TbmuxError, UsageError, readable
from tbmux._warnings import Warnings, log, warn

_WATCH_SECONDS, _FOLLOW_SECONDS = 2.0, 0.5


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tbmux._format.text import printable

        text = printable(record.getMessage().removeprefix("tbmux: "))
        click.echo(f"{click.style('Warning:', fg='yellow')} {text}", file=sys.stderr)


class _Command(click.Command):
    """Ends an expected failure with its message, and never with a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        handler = _Stderr()
        log.addHandler(handler)
        ctx.call_on_close(lambda: log.removeHandler(handler))
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error), ctx) from error
        except TbmuxError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:  # as in `tbmux logs RUN | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tbmux.__version__, prog_name="tbmux")
@click.pass_context
def main(context: click.Context) -> None:
    """Show what every rank of a PyTorch job logs in one TensorBoard run."""
    # Nothing here needs BLAS, whose threads take a tenth of a second to start on a large host.
    if context.invoked_subcommand != "run":  # the job inherits the environment, and needs BLAS
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with contextlib.suppress(AttributeError):
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


_launch_option = click.option(
    "--launch",
    metavar="N",
    type=click.IntRange(min=1),
    help="Only this launch, counting from 1 as `tbmux history` does.",
)


def _interrupt_on_signals() -> None:
    """Have SIGTERM stop `--follow` and `--watch` as Ctrl-C does."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def _repeat(action: Callable[[], None], seconds: float) -> None:
    """Run an action until Ctrl-C. A run that cannot be read yet, or for now, is waited for."""
    _interrupt_on_signals()
    warnings = Warnings()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                action()
            except TbmuxError as error:
                warnings.once(f"{error} Waiting.")
            time.sleep(seconds)


@main.command(cls=_Command)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", help="Make one run here from all PATHs.")
@click.option("--follow", is_flag=True, help="Keep merging until Ctrl-C.")
@click.option("--rebuild", is_flag=True, help="Write the stream again from the rank files.")
@click.option(
    "--plain-tags/--no-plain-tags",
    default=None,
    help="Show the tags that the script would have on one GPU, or go back.",
)
@click.option(
    "--tag-format",
    metavar="F",
    help='Name each rank\'s series, as in "rank{rank}/{tag}", or "default".',
)
@click.option(
    "--ranks",
    metavar="SPEC",
    help="Ranks with scalar series of their own: 0-7,12, none, all or default.",
)
@click.option("--each-file", is_flag=True, help="Take each of other writers' files for a rank.")
@click.option("--successive", is_flag=True, help="Take each PATH for a later launch, not a rank.")
def merge(paths: tuple[str, ...], out: str | None, follow: bool, **options: Any) -> None:
    """Merge the ranks of each run in or under PATH, for TensorBoard.

    With --out, a PATH may also be a URL, or hold other writers' event files.
    """
    from tbmux._cli import merging
    from tbmux._merge.api import MergeCall

    if follow:
        _interrupt_on_signals()
    bar = merging.ProgressBar(shown=sys.stderr.isatty() and not follow)
    call = MergeCall(paths, out, progress=bar.update, **options)
    try:
        with contextlib.closing(bar):
            call.run(follow=follow)
    finally:
        renames = any(options[name] is not None for name in ("plain_tags", "tag_format", "ranks"))
        click.echo(merging.describe(call.summaries, has_new_tags=renames), nl=False)


@main.command(cls=_Command)
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--watch", is_flag=True, help="Keep the status current until Ctrl-C.")
@click.option(
    "--check",
    is_flag=True,
    help="Exit 1 for a dead or stalled rank, a latest value of NaN or inf, or a bad fingerprint.",
)
@click.option(
    "--total-steps",
    metavar="N",
    type=click.IntRange(min=1),
    help="The step at which training ends.",
)
@click.option(
    "--stall-after",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    default=600,
    help="Call a rank stalled after this long without logging (600).",
)
@click.option(
    "--on-finding",
    metavar="COMMAND",
    help="With --watch: run this shell command once for each finding, which it reads as JSON.",
)
@_launch_option
def status(
    path: str,
    *,
    as_json: bool,
    watch: bool,
    check: bool,
    total_steps: int | None,
    stall_after: float,
    on_finding: str | None,
    launch: int | None,
) -> None:
    """Show what each rank of the run at PATH is doing, or a row for each of several runs."""
    from tbmux._cli import folder_text, status_text
    from tbmux._cli.on_finding import Notifier
    from tbmux._diagnose.folders import Monitor
    from tbmux._diagnose.status import Status, take_status

    if on_finding is not None and not watch:
        raise UsageError("--on-finding needs --watch. For one look, read the findings from --json.")
    if on_finding is not None and not on_finding.strip():
        raise UsageError("--on-finding needs a command, and was given an empty one.")
    notifier = Notifier(on_finding or "")
    monitor = Monitor(
        path, lambda run: take_status(run, total_steps, stall_after, launch), repeated=watch
    )

    def show() -> None:
        notifier.advance()  # even while the run cannot be read
        report = monitor.look()
        if on_finding:
            notifier.notice(monitor.by_path(report))
            notifier.advance()
        if watch and not as_json:
            if sys.stdout.isatty():
                click.clear()
            else:
                click.echo()
        if as_json:
            click.echo(json.dumps(report.to_json()))
        elif isinstance(report, Status):
            click.echo(status_text.render(monitor.path, report))
        else:
            click.echo(folder_text.render(monitor.path, report))
        if check and not report.is_healthy():
            with contextlib.suppress(KeyboardInterrupt):
                notifier.finish()
            sys.exit(1)

    if watch:
        with contextlib.closing(notifier):
            _repeat(show, _WATCH_SECONDS)
    else:
        show()


@main.command(cls=_Command)
@click.argument("path")
@click.argument("other", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_launch_option
def profile(path: str, other: str | None, as_json: bool, launch: int | None) -> None:
    """Show in which lines a step's time goes in the run at PATH, or how that differs from OTHER.

    --launch is for PATH. OTHER's latest launch is taken, so it can be the same run.
    """
    from tbmux._cli import profile_text
    from tbmux._diagnose.timing import costs
    from tbmux._diagnose.timing.profile import take_profile
    from tbmux._reader.query.run import Run

    paths, profiles = [], []
    for given, number in [(path, launch)] if other is None else [(path, launch), (other, None)]:
        with readable(given):
            run = Run(given)
            profiles.append(take_profile(run, run.launch(number)))
        paths.append(run.path)
        for problem in run.problems(while_writing=True):
            warn(problem)
    if as_json:
        click.echo(json.dumps(costs.to_json(*profiles)))
    else:
        click.echo(profile_text.render(paths, *profiles))


@main.command(cls=_Command)
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def history(path: str, as_json: bool) -> None:
    """Show each launch of the run at PATH, why it ended, and where the time went."""
    from tbmux._cli import history_text
    from tbmux._diagnose.history import Historian
    from tbmux._reader.query.run import Run

    with readable(path):
        run = Run(path)
        found = Historian(run, with_all_findings=as_json).history()
    for problem in run.problems(while_writing=True):
        warn(problem)
    click.echo(json.dumps(found.to_json()) if as_json else history_text.render(run.path, found))


def _level(_: click.Context, __: click.Parameter, name: str) -> int:
    level = int(name) if name.isdecimal() else logging.getLevelName(name.upper())
    if not isinstance(level, int):
        raise click.BadParameter(
            f"{name!r} is not DEBUG, INFO, WARNING, ERROR, CRITICAL or a number."
        )
    return level


@main.command(cls=_Command)
@click.argument("path", metavar="RUN")
@click.option("--follow", is_flag=True, help="Keep printing new lines until Ctrl-C.")
@click.option("--rank", metavar="SPEC", default="all", help="Only these ranks, as in 0-7,12.")
@click.option(
    "--level",
    metavar="LEVEL",
    default="0",
    callback=_level,
    help="Only this level and above. stderr counts as WARNING, and a crash as ERROR.",
)
@_launch_option
def logs(path: str, follow: bool, rank: str, level: int, launch: int | None) -> None:
    """Print the saved lines of all ranks of RUN, in the order of time."""
    from tbmux._format.ranks import RankSet
    from tbmux._format.text import prefixed, printable
    from tbmux._reader.query.lines import Bookmark
    from tbmux._reader.query.run import Run

    RankSet(rank)
    opened, bookmark = functools.cache(Run), Bookmark()

    def show() -> None:
        with readable(path):
            run, count = opened(path), 0
            if follow:
                run.refresh()
            chosen = None if launch is None else run.launch(launch)
            for number, line in run.lines_after(rank, chosen, bookmark, level):
                sys.stdout.write(printable(prefixed(line, number)) + "\n")
                count += 1
            sys.stdout.flush()
        if not follow:
            for problem in run.problems():
                warn(problem)
            if not count:
                warn(
                    "no saved line matches. get_logger, LogHandler and capture_console save lines."
                )

    if follow:
        _repeat(show, _FOLLOW_SECONDS)
    else:
        show()


@main.command(cls=_Command)
@click.argument("path")
@click.argument("file", required=False)
@click.option("--reduced", is_flag=True, help="Write TensorBoard's main curves, with their bands.")
@click.option("--hparams", is_flag=True, help="Write a row for each session of the HParams tab.")
@click.option("--media", metavar="DIR", help="Write each clip and image here, with an index.csv.")
@click.option(
    "--tag", "tags", metavar="GLOB", multiple=True, help="Only these tags. May be repeated."
)
@click.option("--rank", metavar="SPEC", default="all", help="Only these ranks, as in 0-7,12.")
@click.option(
    "--step",
    metavar="STEPS",
    help="Only these steps, as in 100,200-300, or `last`: each tag's own.",
)
@click.option("--all", "replaced", is_flag=True, help="Include points that were replaced.")
@click.option("--recursive", is_flag=True, help="Take in the runs that are nested in a run.")
def export(
    path: str,
    file: str | None,
    *,
    reduced: bool,
    hparams: bool,
    media: str | None,
    tags: tuple[str, ...],
    rank: str,
    step: str | None,
    replaced: bool,
    recursive: bool,
) -> None:
    """Write every scalar point of the runs in PATH to FILE: .csv, .jsonl or .parquet.

    With neither FILE nor --media, CSV goes to stdout. FILE.html gets the table of samples, with
    its clips and images in it, at the last step unless --step names others.
    """
    from tbmux._export import page, scalars, tables
    from tbmux._export.media import write_media
    from tbmux._export.runs import Wanted, open_runs
    from tbmux._format.ranks import StepSet

    steps = StepSet("all" if step is None else step)
    wanted, counts = Wanted(tags or ("*",), rank, replaced, steps), []
    if hparams and (reduced or replaced):
        raise UsageError("--hparams goes with neither --reduced nor --all. Export one at a time.")
    scalars.check(wanted, reduced=reduced)
    if file is not None and page.is_a_page(file):
        if reduced or hparams or replaced or media:
            raise UsageError(
                "FILE.html goes with none of --reduced, --hparams, --all and --media. Export one "
                "at a time."
            )
        wanted = wanted._replace(steps=StepSet("last")) if step is None else wanted
        count = page.write_page(path, file, wanted, recursive=recursive)
        size = f"{os.path.getsize(file) / 1e6:,.1f} MB"
        click.echo(f"Wrote {count:,} sample{'s' * (count > 1)} to {file} ({size})")
        return
    if file is not None:
        tables.check_format(file)
    runs = open_runs(path, recursive=recursive, for_hparams=hparams)
    with readable("the export"):
        if file or reduced or hparams or not media:
            if hparams:
                from tbmux._export.hparams import hparams_table  # which is slow to import

                table = hparams_table(runs, wanted)
            else:
                table = scalars.scalar_table(runs, wanted, reduced=reduced)
            if file:
                counts.append(tables.write_table(table, file))
                click.echo(f"Wrote {counts[-1]:,} {'sessions' if hparams else 'points'} to {file}")
            else:
                counts.append(tables.write_csv(table, sys.stdout))
                sys.stdout.flush()
        if media:
            counts.append(write_media(runs, wanted, media))
            has_printed_csv = len(counts) > 1 and not file
            click.echo(f"Wrote {counts[-1]:,} clips and images to {media}", err=has_printed_csv)
    if hparams and not counts[0]:
        warn("there are no sessions. add_hparams makes one.")
    elif not any(counts):
        warn(
            "nothing matches. Check --rank and --step, and give --tag the tags as logged, such as "
            "'train/*'."
        )


@main.command(cls=_Command)
@click.argument("path", metavar="RUN")
@click.option(
    "--keep",
    metavar="N",
    type=int,
    required=True,
    help="Keep this many evenly spaced steps of each tag, the first and the last among them.",
)
@click.option(
    "--tag", "tags", metavar="GLOB", multiple=True, help="Only these tags. May be repeated."
)
@click.option("--yes", is_flag=True, help="Do not ask.")
def prune(path: str, keep: int, tags: tuple[str, ...], yes: bool) -> None:
    """Delete most steps of the clips, images and videos in RUN, to free their space."""
    from tbmux._cli import pruning

    pruning.prune(path, keep, tags or ("*",), asks=not yes)


@main.command(cls=_Command, context_settings={"allow_interspersed_args": False})
@click.option("--log-dir", metavar="DIR", required=True, help="The run to record in.")
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
def run(log_dir: str, command: tuple[str, ...]) -> None:
    """Start a job, and record each rank's console and health without editing its script.

    For example: tbmux run --log-dir runs/a -- torchrun --nproc-per-node 8 train.py
    """
    from tbmux._cli.run import become

    become(command, log_dir)
