"""The routes only read, only under the log directory, and say why they refuse."""

import gzip
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import tbmux
from tbmux._board import logdir, runs, scalars, tags
from tbmux._board.loader import RanksLoader
from tbmux._board.logdir import Logdir, Root, roots_of
from tests.support.processes import eventually, execute
from tests.support.ranks import RankFile, stock
from tests.support.troubled_job import troubled_job


def small(run, offset=0):
    return RankFile(run, 0, world_size=1).curve("x", range(3), offset).close()


def values(tab, **query):
    return tab.ask("curve", tag="x", **query)["value"]


@pytest.mark.parametrize(
    ("route", "query", "status", "words"),
    [
        ("heatmap", {}, 400, "missing required field `tag`"),
        ("heatmap", {"tag": "x", "firstStep": "ten"}, 400, "firstStep"),
        ("heatmap", {"tag": "x", "lastStep": 10**30}, 400, "lastStep"),
        ("heatmap", {"tag": "x", "top": -1}, 400, "top"),
        ("heatmap", {"tag": "x", "colour": "red"}, 400, "unknown field `colour`"),
        ("heatmap", {"tag": "*"}, 404, "no scalars with the tag '*'"),
        ("overview", {"sort": "__class__"}, 400, "sort"),
        ("overview", {"ranks": "7-3"}, 400, "does not name ranks"),
        ("overview", {"run": "../run"}, 404, "no run '../run'"),
        ("machines", {"since": "nan"}, 400, "since"),
        ("machines", {"launch": 2}, 400, "has no launch 2"),
        ("logs", {"before": "soon"}, 400, "before"),
        ("samples", {"columns": "x"}, 400, "columns"),
        ("nothing", {}, 404, "has no api/nothing"),
        ("../static/../routes.py", {}, 404, "has no"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(run, tab, route, query, status, words):
    small(run)
    assert words in tab.ask(route, status, **query)


def test_only_the_pages_own_files_and_plotly_are_served(tab):
    packed = tab.get("static/plotly.min.js", {"Accept-Encoding": "gzip"})
    assert b"plotly.js" in gzip.decompress(packed.data)[:100]
    assert tab.get("static/index.js").mimetype == "text/javascript"
    assert tab.get("static/../routes.py").status_code == 404
    assert tab.client.post("/data/plugin/ranks/api/runs").status_code == 405


@pytest.mark.parametrize("is_merged", [False, True])
def test_no_route_changes_a_file(run, tab, is_merged):
    troubled_job(run, 2, steps=40)
    if is_merged:
        tbmux.merge(run, ranks="none")

    def files():
        return {path: path.stat().st_mtime_ns for path in [run, *run.rglob("*")]}

    before = files()
    tab.ask("overview"), tab.ask("logs"), tab.ask("samples")
    tab.ask("machines")
    assert tab.ask("heatmap", tag="loss")["rows"]["ranks"] == ["0", "1"]
    assert files() == before


def test_a_run_that_was_merged_from_outside_the_log_directory_is_not_read(tmp_path, new_tab):
    small(tmp_path / "all" / "node1")
    tbmux.merge(tmp_path / "all" / "node1", out=tmp_path / "all" / "node" / "run")
    assert "outside the log directory" in new_tab("all/node").ask("overview", 422)
    assert values(new_tab("all"), run="node/run") == [0, 1, 2]


def test_links_in_the_log_directory_are_followed_as_tensorboard_does(tmp_path, new_tab):
    scratch, logs = tmp_path / "scratch", tmp_path / "logs"
    small(scratch / "whole"), small(scratch / "part", 10), small(scratch / "job" / "node1", 20)
    tbmux.merge(scratch / "job" / "node1", out=scratch / "job" / "merged")
    (logs / "part").mkdir(parents=True)
    for name in ("whole", "part/ranks", "job"):
        (logs / name).symlink_to(scratch / name)
    tab = new_tab(logs)
    assert [values(tab, run=name)[0] for name in ("whole", "part", "job/merged")] == [0, 10, 20]
    for name in (str(scratch / "whole"), "whole/../part", "../scratch/whole"):
        assert "has no run" in tab.ask("overview", 404, run=name)


def test_a_copy_of_a_merged_run_is_read_from_its_own_files(tmp_path, new_tab):
    file = RankFile("first/run", 0, world_size=1).curve("x", range(3)).write()
    tbmux.merge("first/run")
    shutil.copytree("first", "copy")
    file.curve("x", [3]).write()
    assert values(new_tab("copy")) == [0, 1, 2]


def test_a_broken_run_or_a_fault_leaves_the_other_answers(tmp_path, run, tab, monkeypatch):
    small(run)
    small(tmp_path / "broken").path.write_bytes(b"\xff" * 100)
    assert "no readable rank file" in tab.ask("overview", 422, run="broken")
    monkeypatch.setattr(scalars, "HeatMap", None)
    assert "tbmux has failed with TypeError" in tab.ask("heatmap", 500, tag="x")
    assert values(tab) == [0, 1, 2]


def test_a_run_that_is_deleted_and_begun_again_shows_only_the_new_job(run, tab):
    small(run)
    assert values(tab) == [0, 1, 2]
    shutil.rmtree(run)
    RankFile(run, 0, world_size=1, launch="two").curve("x", [1], 10).close()
    eventually(lambda: values(tab) == [11])
    assert tab.ask("heatmap", tag="x")["cells"]["value"] == [11]


def test_tags_are_filtered_as_text_sorted_naturally_and_bounded(run, tab, monkeypatch):
    monkeypatch.setattr(tags, "MAX_TAGS", 2)
    RankFile(run, 0).scalars(dict.fromkeys(["U.10", "u.9", "u.11", "u.2", "ux1"], 1.0), 0).close()
    answer = tab.ask("tags", text="u.")
    assert (answer["tags"], answer["matches"]) == (["U.10", "u.2"], 4)


def test_only_a_few_runs_and_answers_are_kept(tmp_path):
    for number in range(5):
        small(tmp_path / str(number))
    opened = runs.OpenRuns(Logdir([Root(str(tmp_path))]))
    first = opened.get("0")
    assert opened.get("0") is first
    for number in range(1, 5):
        opened.get(str(number))
    assert opened.get("0") is not first
    made = [first.kept(key, object) for key in range(100)]
    assert [first.kept(key, object) is made[key] for key in (99, 0)] == [True, False]


def test_compared_runs_stay_open_until_the_user_has_moved_on(tmp_path):
    names = [*"abcdef"]
    for name in [*names, *"xyz"]:
        small(tmp_path / name)
    opened = runs.OpenRuns(Logdir([Root(str(tmp_path))]))
    six = opened.get_all(names)
    assert [opened.get(name) for name in names] == six
    opened.get("x"), opened.get("y")
    assert opened.get_all(names) == six
    opened.get("x"), opened.get("y"), opened.get("z")
    assert not {*opened.get_all(names)} & {*six}


def test_a_run_that_is_slow_to_open_holds_up_no_other_and_is_opened_once(tmp_path, monkeypatch):
    small(tmp_path / "slow"), small(tmp_path / "quick")
    opened, read = runs.OpenRuns(Logdir([Root(str(tmp_path))])), runs.Run.open
    began, disk = threading.Event(), threading.Event()

    def slowly(listed):
        if listed.path.endswith("slow"):
            began.set(), disk.wait()
        return read(listed)

    monkeypatch.setattr(runs.Run, "open", slowly)
    with ThreadPoolExecutor() as pool:
        try:
            slow = [pool.submit(opened.get, "slow") for _ in range(2)]
            assert began.wait(30)
            assert pool.submit(opened.get, "quick").result(30).run.path.endswith("quick")
        finally:
            disk.set()
    assert slow[0].result() is slow[1].result()


@pytest.mark.parametrize(
    ("logdir", "spec", "expected"),
    [
        ("a", "", ["run", "run/eval", "stock"]),
        ("a/run", "", [".", "eval"]),
        ("a/run/ranks", "", []),
        ("", "old:a,new:~/b:c", ["old/run", "old/run/eval", "new", "old/stock"]),
        ("", "a/stock,missing,a/run/eval", ["a/run/eval", "a/stock"]),
    ],
)
def test_runs_have_the_names_that_tensorboard_gives(tmp_path, monkeypatch, logdir, spec, expected):
    monkeypatch.setenv("HOME", str(tmp_path))
    small("a/run"), small("a/run/eval"), small("b:c"), stock("a/stock", [1])
    assert list(Logdir(roots_of(logdir, spec)).search(30).runs) == expected


def test_a_spec_may_hold_urls():
    assert roots_of("", "a:s3://b/c,s3://d") == [Root("s3://b/c", "a"), Root("s3://d", "s3://d")]


def test_the_tab_is_active_once_there_is_a_run_and_a_hung_disk_holds_up_no_listing(
    tmp_path, run, monkeypatch
):
    monkeypatch.setattr(logdir, "_MIN_REST_SECONDS", 0)
    plugin = RanksLoader().load(SimpleNamespace(logdir=str(tmp_path), flags=None))
    (tmp_path / "loop").symlink_to(tmp_path)
    assert not plugin.is_active()
    small(run)
    disk, search = threading.Event(), logdir._holds_a_run
    monkeypatch.setattr(logdir, "_holds_a_run", lambda root: disk.wait() and search(root))
    assert not plugin.is_active()
    disk.set()
    eventually(plugin.is_active)


@pytest.mark.slow
def test_stock_runs_make_the_tab_active_without_an_import_of_the_reader(tmp_path):
    stock(tmp_path / "stock", [1])
    program = (
        "import sys, types; from tbmux._board.loader import RanksLoader;"
        "plugin = RanksLoader().load(types.SimpleNamespace(logdir='.', flags=None));"
        "print(plugin.is_active(), {'tbmux._reader', 'torch', 'plotly'} & {*sys.modules})"
    )
    assert execute(sys.executable, "-c", program).stdout == "True set()\n"
