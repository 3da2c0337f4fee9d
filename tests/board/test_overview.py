from tests.support.processes import eventually
from tests.support.ranks import RankFile
from tests.support.simulated_jobs import simulate
from tests.support.troubled_job import troubled_job


def test_a_finding_says_whether_a_heat_map_shows_it(tmp_path, tab):
    who = troubled_job(tmp_path / "run", 8, has_media=False)
    found = [
        (f["kind"], f["ranks"], f["tag"], f["isScalar"]) for f in tab.ask("overview")["findings"]
    ]
    assert found == [
        ("slow", [who.slow], "time/data", True),
        ("outlier", [who.drifting], "grad_norm", True),
        ("outlier", [who.spiking], "loss", True),
    ]
    planted = simulate(tmp_path / "other", 0, "weights", ranks=4)
    [finding] = eventually(lambda: tab.ask("overview", run="other"))["findings"]
    assert (finding["ranks"], finding["isScalar"]) == (planted.ranks, False)


def test_ranks_are_sorted_before_they_are_paged_and_the_unknown_come_last(run, tab):
    for rank in range(1, 150):
        RankFile(run, rank, world_size=150, host=f"n{150 - rank}").curve("x", [rank % 50]).close()

    def ranks(**query):
        return [row["rank"] for row in tab.ask("overview", **query)["ranks"]]

    assert ranks() == list(range(100))
    assert ranks(sort="host")[:3] == [149, 148, 147]
    assert ranks(sort="step", descending="true")[:3] == [49, 99, 149]
    assert ranks(sort="step", descending="true", page=9)[-1] == 0
    assert ranks(sort="state")[0] == 0
    assert ranks(ranks="7,120-121") == [7, 120, 121]


def test_a_ranks_details_have_its_stack_or_its_traceback(run, tab):
    [culprit] = simulate(run, 1, "crashed", ranks=4).ranks
    details = tab.ask("rank", rank=culprit)
    assert details["traceback"] == "RuntimeError: out of memory"
    assert details["place"] == "RuntimeError at train.py:88"
    assert details["stack"]
    assert 0.9 < sum(place["share"] for place in details["places"]) <= 1.001
    assert "no rank 9" in tab.ask("rank", 404, rank=9)
