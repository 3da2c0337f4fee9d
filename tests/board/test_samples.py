import json
import math
import shutil

import pytest
import torch
import torch.utils.tensorboard

import tbmux
from tests.support.ranks import RankFile
from tests.support.sample_tables import ShownTable
from tests.support.troubled_job import clip, clip_seconds, picture, troubled_job


def table(tab, **query):
    others = json.dumps(query.pop("others", []))
    return ShownTable(tab.ask("samples", others=others, **query)["html"])


def content(tab, figure):
    return tab.client.get(f"/data/plugin/ranks/{figure.address}").data


def made(number, step):
    return clip(0.1 + number / 100, 200 + step)


def shuffled(run, steps=(100, 200, 300), utterances=6, ranks=3, error=lambda n, step: n / step):
    """At each validation, each utterance moves on to the next rank."""
    files = [RankFile(run, rank, world_size=ranks) for rank in range(ranks)]
    for turn, step in enumerate(steps):
        for number in range(utterances):
            file = files[(number + turn) % ranks]
            file.media("audio", f"val/{number}/generated", step, made(number, step))
            if (value := error(number, step)) is not None:
                file.scalars({f"val/{number}/error": value}, step)
            if not turn:
                file.media("audio", f"val/{number}/original", step, clip(0.1 + number / 100))
                file.text(f"val/{number}/text", step, f"Sentence {'ABCDEF'[number % 6]}.")
    return [file.write() for file in files]


def test_a_row_follows_its_sample_from_rank_to_rank(run, tab):
    shuffled(run)
    shown = table(tab)
    assert shown.headings == ["Reference", "Step 100", "Step 200", "Step 300"]
    assert [*shown.rows] == [f"val/{number}" for number in range(6)]
    row = shown.rows["val/4"]
    assert row.captions == [
        (-1, "original 0.14 s"),
        *((at, f"generated rank {rank} · 0.14 s") for at, rank in enumerate([1, 2, 0])),
    ]
    assert [content(tab, own) for own in row.figures[1:]] == [made(4, s) for s in (100, 200, 300)]
    assert row.texts == ["text Sentence E."]
    assert row.numbers == {(0, "error"): "0.04", (1, "error"): "0.02", (2, "error"): "0.0133333"}


@pytest.mark.parametrize(
    ("asked", "steps"),
    [
        ({}, [100, 500, 1000]),
        ({"step": 501}, [100, 300, 500]),
        ({"step": -5}, [100]),
        ({"place": 1}, [100, 200]),
        ({"place": 99, "count": 1}, [1000]),
        ({"step": 750, "beside": "200,850-900"}, [200, 700, 900]),
    ],
)
def test_the_columns_are_spread_up_to_the_sliders_step_or_named(run, tab, asked, steps):
    shuffled(run, range(100, 1100, 100), utterances=1)
    assert tab.ask("samples", **asked)["columns"] == [f"Step {step:,}" for step in steps]


def test_wrong_choices_are_put_in_words(run, tab):
    shuffled(run)
    assert "such as 100" in tab.ask("samples", 400, beside="150")
    assert "is no pattern" in tab.ask("samples", 400, pattern="val/*")
    assert "does not name ranks" in tab.ask("samples", 400, ranks="x")
    assert "no-such" in tab.ask("samples", 404, others='["no-such"]')
    assert "others" in tab.ask("samples", 400, others="7")


@pytest.mark.parametrize(
    ("asked", "order"),
    [
        ({}, "2 1 0 4 3"),
        ({"order": "lowest"}, "2 4 0 1 3"),
        ({"at": 0}, "4 3 2 1 0"),
        ({"since": 0}, "2 0 1 4 3"),
        ({"since": 1, "at": 0}, "2 4 1 0 3"),
    ],
)
def test_nan_sorts_first_and_a_sample_without_the_number_last(run, tab, asked, order):
    last = [5.0, 5.5, math.nan, None, -1.0]
    shuffled(run, (1, 2), 5, error=lambda number, step: last[number] if step == 2 else number)
    assert [*table(tab, sort="error", **asked).rows] == [f"val/{n}" for n in order.split()]


def test_all_pages_are_sorted_and_filtered_by_name_text_or_rank(run, tab):
    shuffled(run, utterances=45)
    assert [*table(tab, sort="error", page=9).rows] == [f"val/{n}" for n in range(4, -1, -1)]
    assert [*table(tab, text="VAL/4").rows] == [f"val/{n}" for n in (4, 40, 41, 42, 43, 44)]
    assert [*table(tab, text="sentence b").rows] == [f"val/{n}" for n in range(1, 45, 6)]
    assert [*table(tab, ranks="2", count=1, step=100).rows] == [f"val/{n}" for n in range(2, 30, 3)]


def test_a_number_is_found_wherever_it_was_logged(run, tab):
    """Here all come before any clip, from a process that has none, or twice."""
    file, scorer = RankFile(run, 0), RankFile(run, 1)
    file.curve("val/0/early", range(5)).scalars({"val/0/twice": 1.0}, 2)
    for step in range(5):
        file.media("audio", "val/0/audio", step, clip(2.5))
    file.scalars({"val/0/twice": 7.0}, 2).curve("val/0/late", range(5), 10).write()
    scorer.curve("val/0/wer", range(5), 20).write()
    numbers = table(tab, step=2, count=1).rows["val/0"].numbers
    assert numbers == {(0, "early"): "2", (0, "late"): "12", (0, "twice"): "7", (0, "wer"): "22"}


def test_a_training_curve_is_no_samples_number(run, tab):
    file = RankFile(run, 0)
    for number in range(2):
        file.curve(f"loss/g/{number}", range(50)).scalars({f"mcd_{number}": 3.0}, 49)
        file.media("audio", f"gen/audio_{number}", 49, clip(0.1))
    file.write()
    assert table(tab).rows["1"].numbers == {(0, "mcd"): "3"}


def test_a_reference_that_changes_stays_beside_its_own_output(run, tab):
    file = RankFile(run, 0, world_size=1)
    for step in (1, 2):
        file.media("image", "0/target", step, picture(step)).text("0/text", step, f"<b>{step}")
        file.media("image", "0/pred", step, picture(10 + step)).media(
            "image", "0/input", step, picture(0)
        )
    file.media("image", "0/target", 3, picture(3)).write()  # its prediction is yet to come
    row = table(tab).rows["0"]
    assert [(own.column, own.caption, content(tab, own)) for own in row.figures] == [
        (-1, "input", picture(0)),
        *[(0, "pred", picture(11)), (0, "target", picture(1))],
        *[(1, "pred", picture(12)), (1, "target", picture(2))],
    ]
    assert row.texts == ["text <b>1", "text <b>2"]


def test_a_reference_that_is_logged_a_step_later_is_its_own_outputs(run, tab):
    file = RankFile(run, 0, world_size=1)
    for step in (100, 200):
        file.media("image", "0/pred", step, picture(step)).text("0/text", step + 1, f"of {step}")
    file.write()
    assert table(tab, count=1).rows["0"].texts == ["text step 201 of 200"]
    assert table(tab).rows["0"].texts == ["text step 101 of 100", "text step 201 of 200"]


@pytest.mark.parametrize(("utterances", "ranks"), [(14, 4), (3, 2), (3, 8), (5, 8)])
@pytest.mark.parametrize("shuffle", [False, True])
def test_padding_makes_no_rows(run, tab, utterances, ranks, shuffle):
    for rank in range(ranks):
        file = RankFile(run, rank, world_size=ranks)
        sampler = torch.utils.data.DistributedSampler(range(utterances), ranks, rank, shuffle)
        for step in (1, 2):
            sampler.set_epoch(step)
            for number in sampler:
                file.media("image", f"val/{number}/pred", step, picture(number))
        file.media("image", "train/pred", 2, picture(rank)).write()
    names = [name for page in range(2) for name in table(tab, page=page, text="val").rows]
    assert {*names} == {f"val/{number}" for number in range(utterances)}
    assert len(table(tab, text="train").rows) == ranks


@pytest.mark.parametrize(("samples", "ranks"), [(1, 2), (2, 2), (3, 3)])
def test_tags_that_all_ranks_log_are_sorted_by_each_ranks_number(run, tab, samples, ranks):
    for rank in range(ranks):
        file = RankFile(run, rank, world_size=ranks)
        for number in range(samples):
            file.media("image", f"val/{number}/pred", 1, picture(rank))
            file.scalars({f"val/{number}/error": number * 10.0 if rank else -number}, 1)
        file.write()
    assert len(table(tab).rows) == samples * ranks
    worst_first = [f"val/{number}" for number in reversed(range(samples))]
    assert [*table(tab, columns="ranks", sort="error").rows] == worst_first


def test_with_ranks_as_columns_a_shuffled_sample_keeps_its_reference(run, tab):
    shuffled(run)
    rows = table(tab, columns="ranks").rows.values()
    assert [(len(row.figures), len(row.texts), len(row.numbers)) for row in rows] == [(2, 1, 1)] * 6


def test_each_rank_has_its_own_original_from_whichever_step(run, tab):
    for rank in range(64):
        file = RankFile(run, rank, world_size=64)
        if rank % 3 == 0:
            file.media("audio", "original", 5 * rank, clip(0.1, 300 + rank))
        file.media("audio", "generated", 100, clip(0.1, 900 + rank)).write()
    rows = {name: row for page in range(7) for name, row in table(tab, page=page).rows.items()}
    assert [*rows] == [f"Rank {rank}" for rank in range(64)]
    for rank, row in enumerate(rows.values()):
        expected = [clip(0.1, 300 + rank)] * (rank % 3 == 0) + [clip(0.1, 900 + rank)]
        assert [content(tab, figure) for figure in row.figures] == expected


def test_a_sample_of_another_step_says_so_and_is_not_shown_twice(run, tab):
    file = RankFile(run, 0, world_size=1)
    for step in (100, 200, 300):
        file.media("image", "often", step, picture(step))
    file.media("image", "seldom", 150, picture(1)).write()
    assert table(tab, count=2).rows["seldom"].captions == [(1, "step 150")]
    shown = table(tab, beside="200").rows["seldom"]
    assert (shown.captions, "Nothing here" in shown.text) == ([(0, "step 150")], True)
    assert tab.ask("samples", step=100)["absent"] == 1


def test_ranks_that_logged_the_same_share_a_column(run, tab):
    troubled_job(run, 6, steps=100)
    RankFile(run, 6, world_size=7).media("audio", "generated", 0, clip(0.1)).write()
    shown = table(tab, columns="ranks", step=60, pattern="{sample}ted")
    assert shown.headings == [
        *["Ranks 0, 4 identical on 2", "Ranks 1, 5 identical on 2"],
        *["Rank 2", "Rank 3", "Rank 6"],
    ]
    [row] = shown.rows.values()
    assert [content(tab, own) for own in row.figures] == [
        clip(clip_seconds(n, 60)) for n in range(4)
    ]


def test_too_many_ranks_that_differ_are_counted(run, tab):
    for rank in range(30):
        RankFile(run, rank, world_size=30).media("image", "x", 0, picture(rank)).write()
    assert tab.ask("samples", columns="ranks")["moreColumns"] == 6
    assert table(tab, columns="ranks", ranks="28-29").headings == ["Rank 28", "Rank 29"]


def test_a_stock_run_and_an_archive_line_up_with_a_run(tmp_path, run, tab):
    shuffled(run)
    shuffled(tmp_path / "old", (100, 250), error=lambda number, step: -number)
    tbmux.merge(tmp_path / "old")
    shutil.rmtree(tmp_path / "old" / "ranks")
    with torch.utils.tensorboard.SummaryWriter(tmp_path / "stock") as writer:
        writer.add_audio("val/4/generated", torch.zeros(4000), 900, 4000)
    asked = {"columns": "runs", "others": ["stock", "old"]}
    shown = table(tab, **asked)
    assert shown.headings[1:] == ["stock Nothing by step 300", "old Step 250", "run Step 300"]
    row = shown.rows["val/4"]
    assert row.captions[1:] == [(1, "generated rank 2 · 0.14 s"), (2, "generated rank 0 · 0.14 s")]
    assert row.numbers == {(1, "error"): "-4", (2, "error"): "0.0133333"}
    assert row.texts == ["text Sentence E."]
    assert table(tab, **asked, step=900).rows["val/4"].captions[1] == (0, "generated 1.00 s")


def test_an_archives_mean_is_no_ranks_number(run, tab):
    for rank in range(2):
        file = RankFile(run, rank).media("audio", "val/0/audio", 1, clip(0.1, 300 + rank))
        file.scalars({"val/0/mcd": 1.0 + rank}, 1).close()
    tbmux.merge(run, ranks="1")
    shutil.rmtree(run / "ranks")
    assert [row.numbers for row in table(tab).rows.values()] == [{}, {(0, "mcd"): "2"}]


def test_all_that_a_lone_script_logs_at_one_step_is_shown_or_counted(run, tab):
    file = RankFile(run, 0, world_size=1)
    for number in range(20):
        file.media("image", "val/0/x", 0, picture(number)).text("val/0/text", 0, f"of {number + 1}")
        file.scalars({"val/0/error": float(number)}, 0)
    file.write()
    [row] = table(tab).rows.values()
    assert [content(tab, own) for own in row.figures] == [picture(n) for n in range(4, 20)]
    assert " 4 more at this step" in row.text
    assert (row.figures[0].caption, row.texts[0], row.numbers) == ("x #5", "text #5 of 5", {})


def test_clips_of_a_row_share_their_axes(run, tab):
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        writer.add_audio("0/generated", torch.zeros(4000), 1, 8000)
        writer.add_audio("0/original", torch.zeros(96_000), 1, 48_000)
    sizes = [own.get("style") for own in table(tab).root.findall(".//*[@class='spectrogram']")]
    assert sizes == ["width: 100.00%; height: 100.00%", "width: 25.00%; height: 53.44%"]


def test_a_resume_replaces_clips_under_a_watching_tab(run, tab):
    first = RankFile(run, 0, world_size=1)
    for step in (1, 2, 3, 4):
        first.media("audio", "generated", step, clip(step / 10))
    first.close()
    assert tab.ask("samples")["steps"] == 4
    second = RankFile(run, 0, world_size=1, launch="two", after=[first])
    second.media("audio", "generated", 2, clip(0.5)).media(
        "audio", "generated", 3, clip(0.6)
    ).close()
    [row] = table(tab, count=6).rows.values()
    assert [content(tab, own) for own in row.figures] == [clip(0.1), clip(0.5), clip(0.6)]


def test_a_clip_comes_in_ranges_and_only_by_its_digest(run, tab):
    RankFile(run, 0).media("audio", "generated", 1, clip(1)).close()
    [[figure]] = (row.figures for row in table(tab).rows.values())
    address = f"/data/plugin/ranks/{figure.address}"
    part = tab.client.get(address, headers={"Range": "bytes=100-199"})
    assert (part.status_code, part.mimetype, part.data) == (206, "audio/wav", clip(1)[100:200])
    assert tab.client.get(f"/data/plugin/ranks/{figure.spectrogram}").mimetype == "image/png"
    for name in ("segment=", "position=", "position=-", "digest="):
        wrong = address.replace(name.rstrip("-"), f"{name}1")
        assert tab.client.get(wrong).status_code == 404


def test_what_is_no_clip_or_image_is_said_to_be_none_and_is_never_a_page(run, tab):
    script = b"<svg><script>alert(1)</script></svg>"
    RankFile(run, 0).media("audio", "x", 1, script).media("image", "x", 1, script).close()
    [row] = table(tab).rows.values()
    assert "cannot be drawn" in row.text
    assert "no image" in row.text
    response = tab.client.get(f"/data/plugin/ranks/{row.figures[0].address}")
    assert (response.data, response.mimetype) == (script, "application/octet-stream")
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_the_public_speech_runs_need_no_pattern(real_runs, new_tab):
    tab = new_tab(real_runs)
    rows = table(tab, run="audio-fastspeech2/train").rows
    assert [*rows] == ["Training/step_1000_SSB03790499", "Training/step_1000_SSB05940124"]
    for row in rows.values():
        assert [own.caption.split()[:1] for own in row.figures] == [
            ["reconstructed"],
            ["synthesized"],
            [],
        ]
    rows = table(tab, run="images-vits-restarts").rows
    assert {name: row.captions for name, row in rows.items()} == {
        "all": [(0, "attn"), (-1, "Reference mel_org"), (0, "Step 0 mel_gen")]
    }
