"""How a rank ends, as status tells it, and that recording this disturbs nothing."""

import json
import sys
import textwrap

import pytest

from tbmux._diagnose.status import take_status
from tbmux._reader.query.run import Run
from tbmux._writer.health import errors, stacks
from tests.support import streams
from tests.support.processes import ROOT, cli, python

pytestmark = [pytest.mark.slow, pytest.mark.usual_gc]

START = """
import atexit, os, signal, sys, threading, time, tbmux
from tbmux import get_logger
def begin():
    get_logger("run").info("hello")

def fail(secret="swordfish"[::-1]):
    raise KeyError("lost")  # planted
"""
WRITER = """
def begin():
    writer = tbmux.SummaryWriter("run")
    writer.add_scalar("x", 1)
    return writer
"""


def ending(source, *, status, start=START, **options):
    result = python(start + textwrap.dedent(source), status=status, **options)
    checked = cli("status", "run", "--json", "--check", status=None)
    report = json.loads(checked.stdout)
    [rank] = report["ranks"]
    assert checked.returncode == len(report["findings"]) == (rank["state"] == "dead")
    return rank, "".join(finding["message"] for finding in report["findings"]), result


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("begin(); fail()", 1, "KeyError: 'lost' (script0.py:8)"),
        (
            "begin()\ntry: fail()\nexcept KeyError: sys.exit(1)",
            1,
            "KeyError: 'lost' (script0.py:8)",
        ),
        ("def main():\n begin()\n return 3\nsys.exit(main())", 3, "exit status 3 (script0.py:12)"),
        ("begin(); sys.exit('no data')", 1, "SystemExit: no data"),
        ("begin()\ntry: sys.exit(2)\nfinally: print()", 2, "exit status 2"),
        ("begin(); atexit.register(os._exit, 9); fail()", 9, "KeyError"),
        ("begin(); sys.exit(0)", 0, None),
        ("begin(); sys.exit()", 0, None),
        ("begin()\ntry: sys.exit(1)\nexcept SystemExit: pass", 0, None),
        ("begin()\ntry: sys.exit(1)\nexcept SystemExit as e: kept = e", 0, None),
        ("begin(); threading.Thread(target=sys.exit, args=[1]).start()", 0, None),
        ("begin()\ntry: fail()\nexcept KeyError: pass", 0, None),
    ],
)
def test_the_end_of_a_process(source, status, words):
    rank, message, _ = ending(source, status=status)
    assert (rank["state"], bool(rank["error"])) == (
        ("dead", True) if words else ("finished", False)
    )
    assert (words or "") in message
    assert not any(b"hsifdrows" in path.read_bytes() for path in streams.rank_files("run"))


@pytest.mark.parametrize(
    ("source", "status", "is_dead"),
    [
        ("with begin(): fail()", 1, True),
        ("w = begin()\ntry:\n try: fail()\n finally: w.close()\nexcept KeyError: pass", 0, True),
        ("try:\n with begin() as w: fail()\nexcept KeyError: w.add_scalar('x', 1, 1)", 0, False),
        ("begin().close(); fail()", 1, False),
        ("begin().close(); os.kill(os.getpid(), 9)", -9, False),
        ("w = begin()\ntry: next(iter(()))\nexcept StopIteration: w.close()", 0, False),
    ],
)
def test_the_end_of_a_writer(source, status, is_dead):
    rank, message, _ = ending(source, status=status, start=START + WRITER)
    assert rank["state"] == ("dead" if is_dead else "finished")
    assert ("KeyError: 'lost' (script0.py:8)" in message) == is_dead
    if is_dead:
        assert [*rank["error"]] == ["type", "message", "traceback"]
        assert "# planted" in rank["error"]["traceback"]


def test_the_users_own_hooks_go_on_working_and_so_do_the_signal_handlers():
    start = """
import faulthandler, signal, sys
real, handlers = sys.exit, [signal.getsignal(number) for number in range(1, 32)]
sys.exit = lambda code: (print("own exit"), real(code))
sys.excepthook = hook = lambda *_: None
faulthandler.dump_traceback_later(1)
"""
    source = """
        begin()
        time.sleep(1.5)
        assert handlers == [signal.getsignal(number) for number in range(1, 32)]
        assert sys.excepthook is hook and sys.gettrace() is None
        sys.exit(4)
    """
    rank, message, result = ending(source, status=4, start=start + START)
    assert ("own exit" in result.stdout, "Timeout (0:00:01)" in result.stderr) == (True, True)
    assert "exit status 4" in message
    # The last sample, which is the stack that status shows, may have come during the exit.
    places = take_status(Run("run")).ranks[0].health["places"]
    assert any(place.line.startswith("script0.py:") for place, _ in places)
    assert 0 <= rank["machine"]["cpu_percent"] < 300


def test_it_can_be_turned_off():
    source = """
        begin()
        time.sleep(1)
        assert "health" not in str(threading.enumerate()) and sys.exit.__class__ is len.__class__
        fail()
    """
    rank, message, result = ending(source, status=1, env={"TBMUX_HEALTH": 0})
    assert "KeyError" in result.stderr
    assert (rank["error"], rank["stack"], rank["machine"]) == (None, None, None)
    assert "recorded no error" in message


def test_an_exception_that_cannot_be_put_into_words():
    source = """
        class Mute(Exception):
            def __str__(self):
                raise RuntimeError
        begin()
        raise Mute
    """
    assert ending(source, status=1)[0]["error"]["type"] == "Mute"


def test_a_collection_that_lets_the_main_thread_go_on_does_not_crash_the_sampler():
    source = """
        import gc
        def let_go_of_the_gil(*_):  # as the finaliser of a file or a tensor does
            if threading.current_thread().name == "tbmux-health":
                time.sleep(0.001)
        def forward(depth):
            return forward(depth - 1) if depth else time.sleep(0.0005)
        def backward(depth, a=1, b=2, c=3):
            return backward(depth - 1) if depth else time.sleep(0.0005)
        begin()
        gc.callbacks.append(let_go_of_the_gil)
        gc.set_threshold(10)
        for step in range(1500):
            forward(300)
            backward(5)
        assert gc.isenabled()
    """
    rank, _, result = ending(source, status=0)
    assert (rank["state"], "health thread" in result.stderr) == ("finished", False)


def test_no_frame_is_kept_alive():
    source = """
        import gc, weakref
        gc.disable()
        def step():
            class Tensor: ...
            tensor = Tensor()
            time.sleep(0.3)
            return weakref.ref(tensor)
        begin()
        assert [step()() for _ in range(5)] == [None] * 5 and not gc.isenabled()
    """
    assert ending(source, status=0)[0]["state"] == "finished"


def test_a_line_that_waits_for_the_gpu_counts_only_once_one_is_in_use():
    class Value:
        def __bool__(self):
            found.append(stacks.hidden_wait_in(sys._getframe(1), has_a_device=has_a_device))
            return True

        item = look = None

    def train(value):
        if value:
            Value.__bool__(value), value.item
        Value.__bool__(value), float
        Value.__bool__(value), value.look

    for has_a_device in False, True:
        found = []
        train(Value())
        waits = [("device", "train"), ("device", "item"), ("device", "float"), None]
        assert found == (waits if has_a_device else [None] * 4)


def test_a_signal_handler_that_raises_meanwhile_does_not_cost_an_error_its_text():
    class InterruptedOnceError(RuntimeError):
        calls = 0

        def __str__(self):
            self.calls += 1
            if self.calls == 2:  # the first is for the traceback, which would not mind
                raise RuntimeError("DataLoader worker (pid 7) is killed by signal: Terminated")
            return "Connection closed by peer"

    assert errors.describe(InterruptedOnceError())["message"] == "Connection closed by peer"


@pytest.mark.parametrize("source", ["writer = Writer('run'); fail()", "with Writer('run'): fail()"])
def test_a_rank_that_fails_before_its_first_write_is_recorded(source):
    start = f"{START}from tbmux import SummaryWriter as Writer\n"
    python(start + source, status=1, env={"RANK": 1, "WORLD_SIZE": 2})
    [launch] = json.loads(cli("history", "run", "--json").stdout)["launches"]
    assert (launch["outcome"], launch["first_step"]) == ("crashed", None)
    assert "KeyError: 'lost'" in launch["findings"][0]["message"]


@pytest.mark.parametrize(("main", "watched"), [("thread.join()", "train"), ("work()", "work")])
def test_a_thread_that_logs_is_watched_if_the_main_thread_is_idle(main, watched):
    source = f"""
        def train():
            writer = tbmux.SummaryWriter("run", auto_merge=False)
            for step in range(40):
                writer.add_scalar("loss", 1.0, step)
                time.sleep(0.1)
            os.kill(os.getpid(), 9)
        def work():
            time.sleep(60)
        (thread := threading.Thread(target=train)).start()
        {main}
    """
    assert ending(source, status=-9)[0]["stack"][-1].endswith(f" in {watched}")


def test_without_a_gil_no_other_threads_frames_are_read():
    source = """
        sys._is_gil_enabled, sys._current_frames = lambda: False, lambda: os.abort()
        begin()
        time.sleep(1)
        fail()
    """
    rank, _, _ = ending(source, status=1)
    assert (rank["stack"], rank["machine"]["memory_bytes"] > 0) == (
        ["?:0 in an unknown function"],
        True,
    )


def test_a_rank_is_watched_once_it_has_a_writer_and_its_spawned_child_is_not():
    source = """
        import multiprocessing, time, tbmux
        from tests.support import streams
        from tests.support.processes import eventually
        writer = tbmux.SummaryWriter("run", auto_merge=False)
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=time.sleep, args=[0.5])
            child.start(), child.join()
            eventually(lambda: bool(streams.notes("run", "health")))
    """
    done = python(source, env={"RANK": 1, "WORLD_SIZE": 2, "PYTHONPATH": ROOT})
    assert (len(streams.rank_files("run")), done.stderr) == (1, "")


def test_the_wait_for_a_dtensors_collective_is_one_although_an_operator_is_innermost():
    torch = "/env/site-packages/torch"
    stack = [
        stacks.Frame("/home/train.py", 7, "train"),
        stacks.Frame(f"{torch}/distributed/_functional_collectives.py", 1, "wait_tensor"),
        stacks.Frame(f"{torch}/_ops.py", 1, "__call__"),
    ]
    assert stacks.place_of(stack) == ("train.py:7", "wait_tensor", "collective")
