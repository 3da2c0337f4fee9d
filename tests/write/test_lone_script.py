"""A script of one process that changes only its import notices nothing else."""

import pytest

from tests.support.processes import python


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
