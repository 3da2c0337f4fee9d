import base64
import os
import re
from pathlib import Path

import pytest
import torch
import torch.utils.tensorboard

from tests.board.test_samples import made, shuffled
from tests.support.processes import cli
from tests.support.ranks import RankFile
from tests.support.sample_tables import ShownTable
from tests.support.troubled_job import clip, picture


def exported(path, *options):
    cli("export", path, "page.html", *options)
    return ShownTable(Path("page.html").read_text(encoding="utf-8"))


def contents(row):
    return [base64.b64decode(figure.address.partition(",")[2]) for figure in row.figures]


def test_without_steps_it_has_each_tags_last_and_all_is_in_the_file(run):
    [file, *_] = shuffled(run)
    file.media("image", "plot", 7, picture(1)).write()
    page = exported(run)
    assert page.headings == ["Reference", "Step 300"]
    assert contents(page.rows["val/1"]) == [clip(0.11), made(1, 300)]
    assert page.rows["val/1"].texts == ["text Sentence B."]
    assert page.rows["Sample"].captions == [(0, "plot step 7 · rank 0")]
    addresses = [e.get(name) for e in page.root.iter() for name in ("src", "href") if e.get(name)]
    assert {address[:5] for address in addresses} == {"data:"}
    assert not re.search(r"url\(|@import|\bimport ", Path("page.html").read_text(encoding="utf-8"))


def test_steps_tags_and_ranks_narrow_it_down(run):
    shuffled(run)
    page = exported(run, "--step", "150-300", "--tag", "val/[12]/*", "--rank", "0,2")
    assert page.headings == ["Reference", "Step 200", "Step 300"]
    assert {name: contents(row)[1:] for name, row in page.rows.items()} == {
        "val/1": [made(1, 200), made(1, 300)],
        "val/2": [made(2, 200)],
    }
    page = exported(run, "--tag", "*/generated", "--tag", "*/text")
    assert (page.headings, page.rows["val/0"].texts) == (["Step 300"], ["text Sentence A."])


def test_a_folders_runs_are_the_columns(tmp_path):
    shuffled(tmp_path / "runs" / "a")
    shuffled(tmp_path / "runs" / "a" / "nested")
    RankFile(tmp_path / "runs" / "silent", 0).curve("loss", range(3)).close()
    with torch.utils.tensorboard.SummaryWriter(tmp_path / "runs" / "b") as writer:
        writer.add_audio("val/0/generated", torch.zeros(800), 200, 8000)
    assert exported("runs").headings[1:] == ["a Step 300", "b Step 200"]
    assert exported("runs", "--step", "100,200").headings[1:] == [
        "a Step 100",
        "a Step 200",
        "b Step 200",
    ]
    assert "a/nested Step 300" in exported("runs", "--recursive").headings
    assert exported("runs/b").headings == ["Step 200"]


def test_tags_texts_and_names_stay_text(tmp_path):
    text = """</script><img src=x onerror="alert('{{ 7 }}')">&amp;"""
    run = tmp_path / os.fsdecode(b"<b>\xff")
    file = RankFile(run, 0).media("audio", f"{text}/1/{text[:9]}", 1, clip(0.1))
    file.text(f"{text}/1/text", 1, text).scalars({f"{text}/1/a\"b'c": 1.0}, 1).close()
    page = exported(run)
    [row] = page.rows.values()
    assert row.texts[0].endswith(text)
    assert page.root.find(".//h1").text == "<b>\\xff"
    assert [label[-5:] for _, label in row.numbers] == ["a\"b'c"]
    assert [len(page.root.findall(f".//{name}")) for name in ("script", "img", "b")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--step", "5"], "Their steps are 100, 200, 300."), (["--reduced"], "one at a time")],
)
def test_no_page_replaces_an_older_one_if_there_is_nothing_to_show(run, options, words):
    shuffled(run)
    Path("page.html").write_text("older")
    assert words in cli("export", run, "page.html", *options, status=None).stderr
    assert Path("page.html").read_text() == "older"
