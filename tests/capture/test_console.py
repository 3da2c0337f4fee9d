import io
import signal
import sys
from pathlib import Path

import pytest

import tbmux
from tbmux._writer.core.recorder import Recorder
from tests.support.processes import background, eventually, python, saved, script
from tests.support.quick import only_long

BOTH = pytest.mark.parametrize("native", ["", "native"])
START = """
        import ctypes, logging, os, sys, time, tbmux
        capture = tbmux.capture_console(sys.argv[1], native=bool(sys.argv[2]))
"""


@BOTH
def test_output_reaches_a_file_at_once(run, native):
    source = (
        START
        + """
        print("no newline", end="")
        time.sleep(600)
    """
    )
    with open("out", "w") as file, background(*script(source), run, native, stdout=file):
        eventually(lambda: Path("out").read_text() == "no newline")


@BOTH
def test_bars_bytes_and_loggers_are_each_saved_once(run, native):
    source = (
        START
        + """
        import tqdm
        tbmux.capture_console(sys.argv[1])
        for _ in tqdm.trange(50, mininterval=0, bar_format="{n} of {total}"):
            pass
        sys.stdout.buffer.write(b"\\xff caf\\xc3")
        sys.stdout.buffer.write(b"\\xa9\\n")
        tbmux.get_logger(sys.argv[1]).info("ours")
        handlers = [logging.StreamHandler(), tbmux.LogHandler(sys.argv[1])]
        logging.basicConfig(handlers=handlers, format="%(msg)s")
        logging.error("theirs")
        print("unfinished", end="")
    """
    )
    result = python(source, run, native, text=False)
    assert result.stderr.count(b"\r") > 50
    assert result.stdout.startswith(b"\xff caf\xc3\xa9\n")
    assert result.stdout.endswith(b"INFO ours\nunfinished")
    expected = [
        "stderr 50 of 50",
        "stdout \\xff café",
        "INFO ours",
        "ERROR theirs",
        "stdout unfinished",
    ]
    assert saved(run) == [f"[rank 0] {line}" for line in expected]


@BOTH
@pytest.mark.parametrize(
    "statement", ["raise KeyError('lost')", "with capture: raise KeyError('lost')"]
)
def test_an_uncaught_exception_is_shown_and_saved_once(run, native, statement):
    result = python(f"{START}        {statement}", run, native, status=1)
    assert result.stderr.count("KeyError: 'lost'") == 1
    assert saved(run).count("[rank 0] stderr KeyError: 'lost'") == 1


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", only_long("spawn")])
def test_a_spawned_ranks_exception_is_saved_under_its_rank(run, method):
    source = """
        import sys, torch, tbmux

        def train(rank):
            tbmux.capture_console(sys.argv[1])
            assert rank == 0, "lost"

        if __name__ == "__main__":
            torch.multiprocessing.start_processes(train, nprocs=2, start_method=sys.argv[2])
    """
    python(source, run, method, status=1)
    assert "[rank 1] stderr AssertionError: lost" in saved(run)


@BOTH
def test_what_c_prints_is_saved_with_native_until_the_block_ends(run, native):
    source = (
        START
        + """
        libc, before = ctypes.CDLL(None), sys.__stdout__
        with capture:
            print("python")
            libc.puts(b"from C")
            os.system("echo child >&2")
        libc.puts(b"after")
        assert sys.stdout is before
    """
    )
    result = python(source, run, native)
    assert (result.stdout, result.stderr) == ("python\nfrom C\nafter\n", "child\n")
    expected = ["stdout python", "stdout from C", "stderr child"][: 3 if native else 1]
    assert sorted(saved(run)) == sorted(f"[rank 0] {line}" for line in expected)


def test_a_crashs_last_words_reach_the_original_stream(run):
    source = (
        START
        + """
        libc = ctypes.PyDLL(None)  # holds the GIL, so no thread could pass anything on
        libc.puts(b"x" * 300_000)
        libc.write(2, b"last words", 10)
        libc.abort()
    """
    )
    result = python(source, run, "native", status=-signal.SIGABRT)
    assert (len(result.stdout), result.stderr) == (300_001, "last words")


BURST = """
    import ctypes, subprocess, sys, tbmux
    from tbmux._writer.capture import native

    native.BACKLOG_BYTES = int(sys.argv[2])
    tbmux.capture_console(sys.argv[1], native=True)
    stays = subprocess.Popen(["sleep", "600"], stderr=subprocess.DEVNULL)  # it keeps the pipe open
    ctypes.PyDLL(None).system(b"seq -f %0999.0f 20000")  # with the GIL held, nothing is saved
"""


@pytest.mark.parametrize("backlog", [2**30, 2**20])
def test_a_burst_is_saved_whole_or_its_loss_is_counted(run, backlog):
    with open("out", "w") as out, open("err", "w") as err:
        python(BURST, run, backlog, stdout=out, stderr=err, env={"TBMUX_AUTO_MERGE": 0})
    shown = Path("out").read_text()
    lines = [line.removeprefix("[rank 0] stdout ") for line in saved(run)]
    assert len(shown) == 20_000 * 1000
    if backlog > len(shown):
        assert (lines, Path("err").read_text()) == (shown.splitlines(), "")
    else:
        gaps = [int(line[:-1].split()[-1]) for line in lines if line.startswith("[tbmux: ")]
        kept = sum(len(line) + 1 for line in lines if line.isdecimal())
        assert kept + sum(gaps) == pytest.approx(len(shown), abs=2 * len(gaps))
        assert Path("err").read_text().count("only shown") == 1


def test_lines_keep_their_order_between_streams_loggers_and_a_fork(run):
    source = (
        START
        + """
        logger, text = logging.Logger("job"), sys.stdout
        logger.addHandler(tbmux.LogHandler(sys.argv[1]))
        for n in range(3000):
            if n % 50 == 7:
                logger.error("line %d", n)
            else:
                print("line", n, file=sys.stderr if n % 70 == 9 else sys.stdout)
        text.write("half")
        if not os.fork():
            print("child")
            sys.exit()
        os.wait()
        text.write(" of")
        text.buffer.write(b" it\\n")
    """
    )
    python(source, run, "")
    texts = [line.split(maxsplit=3)[3] for line in saved(run)]
    assert texts == [*(f"line {n}" for n in range(3000)), "child", "half of it"]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_two_threads_that_begin_a_batch_at_once_each_keep_their_order(run, monkeypatch, moment):
    """The second thread is played by a call in the middle of the first one's."""
    add_lines = Recorder.add_lines

    def overtaken(*arguments):
        monkeypatch.setattr(Recorder, "add_lines", add_lines)
        is_queued = moment == "after" and add_lines(*arguments)
        print("b1")
        print("b2")
        return is_queued or add_lines(*arguments)

    with tbmux.capture_console(run):
        print("so that the next batch has room " * 9)
        monkeypatch.setattr(Recorder, "add_lines", overtaken)
        for line in ("a1", "b3", "a2"):
            print(line)
    texts = [line.split()[-1] for line in saved(run)[1:]]
    assert sorted(texts, key=lambda text: text[0]) == ["a1", "a2", "b1", "b2", "b3"]


def test_a_line_is_one_write_and_appears_at_once(run, monkeypatch):
    writes = []

    class Terminal(io.RawIOBase):
        def writable(self):
            return True

        def write(self, data):
            writes.append(bytes(data))
            return len(data)

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BufferedWriter(Terminal())))
    with tbmux.capture_console(run):
        print("step", 1, "loss", 1.5)
        print("50%", end="\r")
        assert writes == [b"step 1 loss 1.5\n", b"50%\r"]
