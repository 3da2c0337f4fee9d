import numpy as np
import pytest

from tbmux._board import logs
from tbmux._format import events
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


def test_a_search_and_a_line_are_bounded(run, tab, monkeypatch):
    monkeypatch.setattr(logs, "_MAX_RECORDS_SEARCHED", 40)
    file = print_line(RankFile(run, 0), NOON, "needle" + "x" * 10_000)
    for number in range(100):
        print_line(file, NOON + 1 + number, "hay")
    file.close()
    assert pages(tab, text="needle") == [[], [], ["needle" + "x" * 3994 + " …"]]
