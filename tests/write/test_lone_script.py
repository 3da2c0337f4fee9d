"""A script of one process that changes only its import notices nothing else."""

import sys

import pytest
import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor

import tbmux
from tbmux._storage import processes
from tbmux._writer.core import automerge
from tests.support import streams
from tests.support.processes import eventually, python


@pytest.mark.slow
def test_importing_changes_nothing_and_the_wrapped_exit_passes_for_the_builtin():
    source = """
        import copy, inspect, pickle, sys
        from sys import exit

        import tbmux
        assert sys.exit is exit
        tbmux.get_logger("run").info("hello")
        assert sys.exit is not exit

        class App:
            quit = sys.exit

        for function in (exit, sys.exit):
            assert pickle.loads(pickle.dumps(function)) == copy.deepcopy(function) == exit
        assert pickle.loads(pickle.dumps([len, [].append]))[0] is len
        assert inspect.isbuiltin(sys.exit) and repr(sys.exit) == repr(exit)
        App().quit(7)
    """
    assert python(source, status=7).stderr == ""


@pytest.mark.slow
def test_the_plugin_and_the_command_line_leave_exit_alone(run):
    source = """
        import importlib, pkgutil, sys
        from sys import exit

        import tbmux._board, tbmux._cli

        for package in (tbmux._board, tbmux._cli):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                importlib.import_module(module.name)
        for command in ("merge", "status", "logs"):
            tbmux._cli.main.main([command, sys.argv[1]])
        assert sys.exit is exit
    """
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        writer.add_scalar("x", 1.0, 1)
    python(source, run)


class OwnNumpy(torch.Tensor):
    def numpy(self):
        return self.as_subclass(torch.Tensor).numpy()


@pytest.mark.filterwarnings("ignore:wait_tensor")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("wrap", [AsyncCollectiveTensor, lambda t: t.as_subclass(OwnNumpy)])
def test_a_tensor_subclass_logs_what_a_plain_tensor_does(tmp_path, caplog, wrap, dtype):
    for name, made in {"plain": lambda tensor: tensor, "subclass": wrap}.items():

        def half(*shape):
            return made(torch.full(shape, 0.5, dtype=dtype))

        with tbmux.SummaryWriter(tmp_path / name) as writer:
            writer.add_scalar("scalar", half(), made(torch.tensor(3)), weight=half())
            writer.add_scalars("scalars", {"a": half(1)})
            writer.add_audio("audio", half(9))
            writer.add_image("image", half(3, 2, 2))
            writer.add_video("video", half(1, 2, 3, 2, 2))
            writer.add_histogram("histogram", half(9))
            writer.add_pr_curve("pr", made(torch.ones(3)), half(3))
            writer.add_mesh("mesh", half(1, 3, 3))
            writer.add_embedding(half(2, 2))
            writer.add_tensor("tensor", half(2))
            writer.add_hparams({"lr": half()}, {"score": half()}, run_name="session")
            writer.add_fingerprint("weights", half(4))
    assert streams.shown(tmp_path / "subclass") == streams.shown(tmp_path / "plain")
    assert streams.shown(tmp_path / "subclass")["scalar"] == [(3, 0.5)]
    assert caplog.messages == []


@pytest.mark.slow
def test_twelve_writers_have_one_helper_which_is_no_child():
    source = """
        import os, pathlib, time, psutil, tbmux

        tbmux.capture_console("runs/0", native=True)
        writers = [tbmux.SummaryWriter(f"runs/{number}") for number in range(12)]
        for writer in writers:
            writer.add_scalar("x", 1.0, 1)
        while len([*pathlib.Path("runs").glob("*/*tfevents*")]) < 12:
            time.sleep(0.1)
        locks = [path.read_text() for path in pathlib.Path("runs").rglob("helper.lock")]
        [helper] = {psutil.Process(int(lock.split("-")[1])) for lock in locks}
        assert (len(locks), psutil.Process().children(recursive=True)) == (12, [])

        if not (child := os.fork()):
            os._exit(0)
        assert os.wait()[0] == child
        try:
            os.wait()
        except ChildProcessError:
            pass

        for number, writer in enumerate(writers):
            assert helper.is_running()
            writer.add_scalar("x", 2.0, 2)
            writer.close()
        print(helper.pid)
    """
    result = python(source)
    assert result.stderr == ""
    assert [streams.steps(f"runs/{number}", "x") for number in range(12)] == [[1, 2]] * 12
    eventually(lambda: not processes.is_alive(processes.token(int(result.stdout))))


@pytest.mark.parametrize("has_helper", [False, True])
def test_a_finished_run_has_no_directory_that_it_does_not_use(run, monkeypatch, has_helper):
    monkeypatch.delitem(sys.modules, "huggingface_hub", raising=False)
    monkeypatch.setattr(automerge, "START_SECONDS", 0 if has_helper else 600)
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 1.0, 1)
        if has_helper:
            eventually(lambda: bool(streams.shown(run)))
    directories = {str(path.relative_to(run)) for path in run.rglob("*") if path.is_dir()}
    assert directories == {"ranks", "ranks/0000", *[".tbmux"] * has_helper}
    assert streams.steps(run, "x") == [1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere tbmux cannot see the wait")
def test_a_program_that_is_waiting_for_its_children_gets_no_other_and_is_merged():
    source = """
        import glob, os, time, tbmux

        writer = tbmux.SummaryWriter("run")
        writer.add_scalar("x", 1.0, 1)
        if not (child := os.fork()):
            while not glob.glob("run/*tfevents*"):
                time.sleep(0.05)
            os._exit(0)
        assert os.wait()[0] == child
    """
    assert python(source).stderr == ""
