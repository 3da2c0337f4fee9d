from tests.support.ranks import RankFile
from tests.support.timed_jobs import FORWARD, LOADING, timed_job


def test_a_profile_is_compared_only_with_a_run_of_the_log_directory(tmp_path, run, tab):
    timed_job(run, lambda *_: [(LOADING, 0.4), (FORWARD, 0.2)], seconds=30)
    RankFile(tmp_path / "old", 0).curve("loss", range(9)).close()
    assert [found["kind"] for found in tab.ask("overview")["bottlenecks"]] == ["input"]
    places = [row[0] for row in tab.ask("profile")["rows"]]
    assert places == ["__getitem__ (data.py:14)", "forward (model.py:30)", "not attributed"]
    assert "has no samples" in tab.ask("profile", other="old")["notes"][0]
    assert "has no run" in tab.ask("profile", 404, other=str(tmp_path / "old"))
    assert "no launch 2" in tab.ask("profile", 400, launch=2)
