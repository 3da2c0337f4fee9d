import pytest

from tests.support.ranks import RankFile
from tests.support.troubled_job import clip, clip_seconds, picture, troubled_job

GENERATED = {"kind": "audio", "tag": "generated"}


def fetch(tab, pane, card, **headers):
    names = {"kind": pane["kind"], "tag": pane["tag"], "step": pane["step"]}
    whose = {"rank": card["firstRank"], "digest": card["digests"][0]}
    return tab.get("api/file", headers, run="run", **names, **whose)


def test_identical_items_are_one_card_and_two_tags_share_the_slider(run, tab):
    troubled_job(run, 6)
    answer = tab.ask("media", **GENERATED, otherKind="audio", otherTag="original", place=3)
    assert (answer["steps"], answer["step"]) == (30, 60)
    generated, original = answer["panes"]
    assert [card["ranks"] for card in generated["cards"]] == ["0,4", "1,5", "2", "3"]
    assert [(card["ranks"], card["hosts"]) for card in original["cards"]] == [
        ("0-5", "node0, node1")
    ]
    for rank, card in enumerate(generated["cards"]):
        assert fetch(tab, generated, card).data == clip(clip_seconds(rank, 60))


def test_a_clip_can_be_fetched_in_ranges(run, tab):
    RankFile(run, 0).media("audio", "generated", 1, clip(1)).close()
    [pane] = tab.ask("media", **GENERATED)["panes"]
    part = fetch(tab, pane, pane["cards"][0], Range="bytes=100-199")
    assert (part.status_code, part.mimetype, part.data) == (206, "audio/wav", clip(1)[100:200])
    assert fetch(tab, pane, pane["cards"][0], Range="bytes=999999-").status_code == 416


def test_content_that_is_no_image_is_never_served_as_a_page(run, tab):
    RankFile(run, 0).media("image", "x", 1, b"<svg><script>alert(1)</script></svg>").close()
    [pane] = tab.ask("media", kind="images", tag="x")["panes"]
    response = fetch(tab, pane, pane["cards"][0])
    assert response.mimetype == "application/octet-stream"
    assert response.headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize(
    ("asked", "step", "shown"),
    [
        (0, 10, [(10, "1"), (None, "0")]),
        (25, 20, [(20, "0"), (20, "")]),
        (None, 30, [(20, "0"), (30, "")]),
    ],
)
def test_the_slider_has_every_step_of_any_rank_and_says_what_is_missing(
    run, tab, asked, step, shown
):
    first = RankFile(run, 0).media("image", "a", 10, picture(1))
    first.media("image", "b", 20, picture(2)).media("image", "b", 30, picture(3)).close()
    RankFile(run, 1).media("image", "a", 20, picture(4)).close()
    answer = tab.ask("media", kind="images", tag="a", otherKind="images", otherTag="b", step=asked)
    assert (answer["steps"], answer["step"]) == (3, step)
    assert [(pane["step"], pane["absent"]) for pane in answer["panes"]] == shown


def test_many_ranks_come_in_pages_and_can_be_narrowed(run, tab):
    troubled_job(run, 20, steps=40)

    def ranks(**query):
        [pane] = tab.ask("media", kind="images", tag="mask", **query)["panes"]
        return [card["ranks"] for card in pane["cards"]]

    assert len(ranks()) == 12
    assert ranks(page=1) == ranks(page=99) == ["12", "13", "14", "15"]
    assert ranks(ranks="16-17") == ["16", "17"]


def test_a_resume_replaces_clips_under_a_watching_tab(run, tab):
    first = RankFile(run, 0, world_size=1)
    for step in (1, 2, 3, 4):
        first.media("audio", "generated", step, clip(step / 10))
    first.close()
    [old] = tab.ask("media", **GENERATED, step=2)["panes"]
    second = RankFile(run, 0, world_size=1, launch="two", after=[first])
    second.media("audio", "generated", 2, clip(0.5)).media("audio", "generated", 3, b"").close()
    answer = tab.ask("media", **GENERATED, step=2)
    [new] = answer["panes"]
    assert (answer["steps"], fetch(tab, new, new["cards"][0]).data) == (3, clip(0.5))
    assert fetch(tab, old, old["cards"][0]).status_code == 404
