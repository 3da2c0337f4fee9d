"""What a pass adds to the stream and to the state does not grow with the run."""

import shutil

import pytest

import tbmux
from tbmux._merge.merger import Merger
from tbmux._storage import processes
from tests.support import streams
from tests.support.ranks import RankFile

NOW = 4_000_000_000  # a block of lines that has only just begun, by the writer's clock


def layout(run):
    values = (v for event in streams.events(streams.stream(run)) for v in event.summary.value)
    return [v.tensor.string_val[0] for v in values if v.tag == "custom_scalars__config__"][-1:]


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("news", ["tags", "lines"])
def test_a_stream_is_at_most_twice_one_from_scratch(run, tmp_path, news, live):
    file, merger = RankFile(run, 0, process=processes.token()), Merger(str(run))
    for number in range(100):
        if news == "tags":
            file.scalars({f"utterance/{number}_{n}": 1.0 for n in range(5)}, number)
        else:
            file.line(NOW, f"epoch {number}: " + "a line of ordinary length " * 3)
        file.write()
        merger.merge(live=live)
    assert news == "tags" or "still running" in tbmux.merge(run)[0].notes[0]
    file.close()
    assert tbmux.merge(run)[0].notes == ()
    scratch = shutil.copytree(run / "ranks", tmp_path / "scratch" / "ranks").parent
    tbmux.merge(scratch)
    assert (streams.shown(run), layout(run)) == (streams.shown(scratch), layout(scratch))
    [stream] = streams.streams(run)
    assert stream.stat().st_size <= 2 * streams.stream(scratch).stat().st_size


@pytest.mark.parametrize("reason", ["the next block begins", "its minute is over"])
def test_a_block_of_lines_that_has_had_to_wait_shows_once_it_is_complete(run, reason):
    file, merger = RankFile(run, 0, process=processes.token()), Merger(str(run))

    def lines_shown():
        merger.merge(live=True)
        return streams.shown(run)["logs/text_summary/rank0"][0][1].count(b"INFO")

    file.line(NOW, "long " * 2000).write()
    assert lines_shown() == 1
    file.line(NOW, "short").write()
    assert lines_shown() == 1
    file.line(NOW + 1, "next") if "next" in reason else file.note(time=NOW + 60, idle=60)
    file.write()
    assert lines_shown() == 2


def test_a_pass_saves_what_is_new_and_not_the_whole_state(tmp_path):
    def bytes_saved(tags, finished):
        run = tmp_path / f"{tags}"
        for number in range(finished):
            RankFile(run, 0, worker=True).curve("old", [number]).close()
        file = RankFile(run, 0).scalars({f"tag{n}": 1.0 for n in range(tags)}, 0).write()
        tbmux.merge(run)
        before = (run / ".tbmux" / "state").read_bytes()
        file.curve("tag0", [1]).write()
        tbmux.merge(run)
        after = (run / ".tbmux" / "state").read_bytes()
        assert after.startswith(before)
        return len(after) - len(before)

    assert bytes_saved(200, 200) < 1.2 * bytes_saved(2, 2)
