import msgspec
import numpy as np
import pytest

from tbmux._board import logs
from tbmux._format import events, names
from tbmux._reader.query.run import Run
from tbmux._storage import local
from tests.support.processes import cli, python
from tests.support.quick import by_length
from tests.support.ranks import RankFile
from tests.support.troubled_job import print_line

NOON = 1_800_000_000


def pages(tab, **query):
    """Return the texts of every page, the newest page first."""
    found, before = [], ""
    while before is not None:
        answer = tab.ask("logs", before=before, **query)
        found.append([line["text"] for line in answer["lines"]])
        before = answer["earlier"]
    return found


@pytest.mark.parametrize("seed", range(by_length(usual=1, long=3)))
def test_paging_back_gives_every_line_once_and_in_order(run, tab, seed):
    dice, files = np.random.default_rng(seed), [RankFile(run, r, world_size=3) for r in range(3)]
    pauses = dice.choice([0.01, 1, 45, 500_000], 900, p=[0.6, 0.3, 0.09, 0.01])
    blocks = [0, 0, 0]
    for number, when in enumerate((NOON + pauses.cumsum()).tolist()):
        rank = int(dice.integers(3))
        blocks[rank] = blocks[rank] if when - blocks[rank] < 60 else int(when)
        note = {"lines": [[when, 20, "job", str(number)]]}
        files[rank].data += events.note_record(when, note, blocks[rank])
    for file in files:
        file.close()
    found = pages(tab)
    assert [len(page) for page in found] == [200, 200, 200, 200, 100]
    assert [text for page in reversed(found) for text in page] == list(map(str, range(900)))


def long_job(run, count, large=()):
    """Print a line a second, into three files, with a large record now and then."""
    header = RankFile(run, 0).header
    for part, numbers in enumerate(np.array_split(range(count), 3)):
        records = [msgspec.structs.replace(header, part=part).records(NOON)]
        for n in numbers.tolist():
            note = {"lines": [[NOON + n, 20, "job", str(n)]]}
            records.append(events.note_record(NOON + n, note, NOON + n // 60 * 60))
            if n in large:
                records.append(events.note_record(NOON + n, {"open_timers": ["x" * 70_000]}))
        (run / names.rank_file(0, header.id, part)).write_bytes(b"".join(records))


def test_paging_through_large_files_gives_every_line_once(run, tab):
    long_job(run, 6000, large={10, 900, 901, 3000, 5990})
    assert [text for page in reversed(pages(tab)) for text in page] == list(map(str, range(6000)))


@pytest.mark.parametrize("second", [300, 11_111, 29_999])
def test_a_page_reads_little_of_a_long_job(run, tab, monkeypatch, second):
    long_job(run, 30_000)
    tab.ask("logs")
    sizes, read = [], local.read
    monkeypatch.setattr(local, "read", lambda *given: sizes.append(given[2]) or read(*given))
    lines = tab.ask("logs", before=f"{(NOON + second) * 1000}_0_0")["lines"]
    assert [line["text"] for line in lines] == list(map(str, range(second - 200, second)))
    assert 0 < sum(sizes) < 400_000  # of 2.3 MB


def test_no_line_is_lost_of_a_rank_whose_blocks_ran_ahead_of_the_clock(run, tab):
    file = RankFile(run, 0)
    for number in range(500):
        note = {"lines": [[NOON + number / 100, 20, "job", str(number)]]}
        file.data += events.note_record(NOON + number / 100, note, NOON + number)
    file.close()
    assert [text for page in reversed(pages(tab)) for text in page] == list(map(str, range(500)))


def test_lines_are_filtered_by_rank_level_and_plain_text(run, tab):
    print_line(print_line(RankFile(run, 0), NOON, "Loss (a.*)"), NOON + 2, "oh", level=40).close()
    print_line(RankFile(run, 1), NOON + 1, "\x1b[31mloss abc\x1b[0m", level=30).close()
    assert pages(tab, ranks="1") == [["loss abc"]]
    assert pages(tab, level=30) == [["loss abc", "oh"]]
    assert pages(tab, text="LOSS") == [["Loss (a.*)", "loss abc"]]
    assert pages(tab, text="a.*") == [["Loss (a.*)"]]
    assert pages(tab, ranks="5") == [[]]


def test_a_search_is_bounded_and_a_refresh_does_not_repeat_it(run, tab, monkeypatch):
    monkeypatch.setattr(logs, "_MAX_RECORDS_SEARCHED", 40)
    monkeypatch.setattr(logs, "_RECORDS_SEARCHED_AGAIN", 5)
    file = print_line(RankFile(run, 0), NOON, "needle")
    for number in range(1, 101):
        print_line(file, NOON + number, "hay")
    file.close()
    assert pages(tab, text="needle") == [[], [], ["needle"]]
    earlier = tab.ask("logs", text="needle", since=(NOON + 90) * 1000)["earlier"]
    assert earlier.startswith(f"{NOON + 85}000_")


@pytest.mark.parametrize(("frames", "message"), [(200, 9), (9000, 9), (200, 10**5), (9000, 10**5)])
def test_a_long_traceback_keeps_its_exception(run, tab, frames, message):
    text = "Traceback\n" + '  File "train.py", line 1\n' * frames + "KeyError: " + "x" * message
    print_line(RankFile(run, 0), NOON, text).close()
    [[shown]] = pages(tab)
    assert shown.startswith("Traceback\n")
    assert "\nKeyError: xxx" in shown
    assert shown == text if len(text) < 20_000 else len(shown) < 21_000


def test_a_crash_is_the_last_line_of_its_rank_and_launch(run, tab):
    error = {"type": "KeyError", "message": "1", "traceback": "Traceback\nKeyError: 1", "line": ""}
    first = [print_line(RankFile(run, rank), NOON + rank, f"of {rank}") for rank in range(2)]
    first[0].note(NOON + 2, error=error).note(NOON + 3, error=None).write()  # it was caught
    first[1].note(NOON + 4, error=error, end="crashed").write()
    print_line(RankFile(run, 0, launch="two", after=first[:1]), NOON + 5, "again").close()
    assert pages(tab) == [["of 0", "of 1", error["traceback"], "again"]]
    assert pages(tab, level=40) == pages(tab, text="keyerror") == [[error["traceback"]]]
    assert pages(tab, level=40, ranks="0") == pages(tab, level=40, launch=2) == [[]]
    assert pages(tab, level=50) == [[]]
    reader, bookmark = Run(run), {}
    assert [len([*reader.lines_after("1", None, bookmark, 40)]) for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    "start",
    [
        "tbmux.capture_console(run); print('begun')",
        "tbmux.get_logger(run).info('begun')",
        "with tbmux.capture_console(run): {}['lost']",
    ],
)
def test_errors_show_a_real_crash_once_however_it_was_printed(run, tab, start):
    python(f"import sys, tbmux\nrun = sys.argv[1]\n{start}\n{{}}['lost']", run, status=1)
    shown = ["\n".join(pages(tab, level=level)[0]) for level in (0, 30, 40)]
    for text in *shown, cli("logs", run, "--level", "ERROR").stdout:
        assert (text.count("Traceback"), text.count("KeyError: 'lost'")) == (1, 1)
