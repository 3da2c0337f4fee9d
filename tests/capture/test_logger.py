import logging
import pickle
import re
import shlex
import signal
import subprocess

import pytest

import tbmux
from tbmux._format import events
from tests.support import streams
from tests.support.processes import TBMUX, background, cli, eventually, execute, python, saved
from tests.support.ranks import RankFile


def test_no_set_up_of_the_root_logger_reaches_it_or_is_changed(run):
    result = python(
        """
        import logging, logging.config, sys, tbmux

        log = tbmux.get_logger(sys.argv[1])
        assert (logging.root.handlers, logging.root.level) == ([], logging.WARNING)
        logging.basicConfig(level=logging.ERROR, force=True)
        logging.config.dictConfig({"version": 1, "disable_existing_loggers": True})
        tbmux.get_logger(sys.argv[1]).info("%d%% done", 5)
        log.debug("hidden")
        log.setLevel("DEBUG")
        log.getChild("data").debug("shown")
        try:
            1 / 0
        except ZeroDivisionError:
            log.exception("failed")
        assert "torch" not in sys.modules
        """,
        run,
        env={"RANK": 2},
    )
    lines = [line[20:] for line in result.stdout.splitlines()]
    assert lines[:3] == ["[rank 2] INFO 5% done", "[rank 2] DEBUG shown", "[rank 2] ERROR failed"]
    assert lines[-1] == "[rank 2] ERROR ZeroDivisionError: division by zero"
    assert (saved(run), result.stderr) == (lines, "")


def test_long_lines_of_many_processes_stay_whole(run):
    source = """
        import multiprocessing, sys, tbmux

        def chatter(letter):
            for _ in range(100):
                log.info(letter * 20_000)

        log = tbmux.get_logger(sys.argv[1])
        for letter in "ab":
            multiprocessing.get_context("fork").Process(target=chatter, args=letter).start()
    """
    with open("out", "a") as file:
        python(source, run, stdout=file)
    with open("out") as file:
        assert [bool(re.fullmatch(r".{34}(a{20000}|b{20000})\n", line)) for line in file] == [
            True
        ] * 200
    assert len(saved(run)) == 200


def test_it_shares_a_writers_rank_and_file(run, capsys):
    log = pickle.loads(pickle.dumps(tbmux.get_logger(run)))
    with tbmux.SummaryWriter(run, rank=3, auto_merge=False) as writer:
        writer.add_scalar("x", 1)
        log.warning("hello")
    assert capsys.readouterr().out.endswith(" [rank 3] WARNING hello\n")
    assert (len(streams.rank_files(run)), saved(run)) == (1, ["[rank 3] WARNING hello"])


def test_it_shares_the_rank_of_a_writer_that_has_not_written_yet(run):
    with tbmux.SummaryWriter(run, rank=3, auto_merge=False) as writer:
        tbmux.get_logger(run).info("first")
        writer.add_scalar("x", 1)
    assert (len(streams.rank_files(run)), saved(run)) == (1, ["[rank 3] INFO first"])
    assert not streams.streams(run)


def test_the_handler_saves_and_does_not_print(run, capsys):
    log, handler = (
        logging.Logger("own"),
        pickle.loads(pickle.dumps(tbmux.LogHandler(run, "WARNING"))),
    )
    log.addHandler(handler)
    log.info("below")
    log.error("kept \udcff")
    handler.flush()
    assert (capsys.readouterr().out, saved(run)) == ("", [r"[rank 0] ERROR kept \udcff"])


def lines(run, rank, *texts, block=5):
    file = RankFile(run, rank)
    file.data += events.note_record(
        texts[0][0], {"lines": [[t, level, "train", text] for t, level, text in texts]}, block
    )
    return file.write()


def test_logs_interleaves_and_filters(run):
    lines(run, 0, (1.0, 20, "a"), (3.0, 40, "c\x1b[31m\x07"))
    lines(run, 1, (2.0, 30, "b"), (4.0, 10, "d"))
    assert saved(run) == [
        "[rank 0] INFO a",
        "[rank 1] WARNING b",
        r"[rank 0] ERROR c\x07",
        "[rank 1] DEBUG d",
    ]
    assert saved(run, "--rank", "1", "--level", "info") == ["[rank 1] WARNING b"]
    assert "--level" in cli("logs", run, "--level", "loud", status=2).stderr


def test_logs_follows_and_stops_on_ctrl_c(run):
    first = lines(run, 0, (1.0, 20, "a"))
    with background(*TBMUX, "logs", run, "--follow", stdout=subprocess.PIPE) as follower:
        assert follower.stdout.readline().endswith("INFO a\n")
        first.data += events.note_record(2.0, {"lines": [[2.0, 20, "train", "b"]]}, 5)
        first.write()
        assert follower.stdout.readline().endswith("[rank 0] INFO b\n")
        lines(run, 1, (3.0, 20, "c"))
        assert follower.stdout.readline().endswith("[rank 1] INFO c\n")
        follower.send_signal(signal.SIGINT)
        assert (follower.stdout.read(), follower.wait(30)) == ("", 0)


def test_logs_ends_quietly_when_its_reader_does(run):
    lines(run, 0, *[(1.0, 20, "a" * 99)] * 9999)
    command = f"{shlex.join(TBMUX)} logs {shlex.quote(str(run))} | head -1"
    assert execute("bash", "-o", "pipefail", "-c", command).stderr == ""


def test_the_text_tab_shows_blocks_of_literal_text_that_a_resume_keeps(run, serve):
    file = lines(run, 0, (1.0, 20, "# <b>*a*</b> ```"))
    tbmux.merge(run)
    file.data += events.note_record(2.0, {"lines": [[2.0, 20, "train", "b\n\n<script>"]]}, 5)
    resumed = RankFile(run, 0, launch="two", after=[file.write()]).note(purge_step=0)
    resumed.data += events.note_record(3.0, {"lines": [[3.0, 20, "train", "c"]]}, 6)
    resumed.write()
    tbmux.merge(run)
    for server in serve(run):
        blocks = eventually(lambda: server.get("text/text", run=".", tag="logs/text_summary/rank0"))
        first, second = (block["text"] for block in blocks)
        assert re.findall("<[^>]*>", first) == ["<pre>", "<code>", "</code>", "</pre>"]
        assert "INFO # &lt;b&gt;*a*&lt;/b&gt; ```\n" in first
        assert ("&lt;script&gt;" in first, "INFO c" in second) == (True, True)


def test_a_record_with_no_name_and_no_level_is_kept(run):
    handler = tbmux.LogHandler(run)
    handler.handle(logging.makeLogRecord({"msg": "from another process"}))
    handler.flush()
    assert saved(run)[0].endswith("from another process")


def test_a_name_that_is_no_string_costs_no_lines(run):
    with pytest.raises(TypeError, match="the run's directory and then a name"):
        tbmux.get_logger("train", run)
    handler = tbmux.LogHandler(run)
    handler.handle(logging.makeLogRecord({"msg": "kept", "name": run}))
    handler.flush()
    assert saved(run)[0].endswith("kept")
