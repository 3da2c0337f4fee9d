"""The Samples view and the exported page, as a person sees and hears them."""

import io
import re
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from tests.board.test_samples import shuffled
from tests.jobs import listening_job as job
from tests.support.browser import new_page
from tests.support.processes import cli, execute, forking_torchrun
from tests.support.ranks import RankFile
from tests.support.ranks_tab import ranks_tab
from tests.support.troubled_job import clip, picture

PLAYING = """(body) => [...body.querySelectorAll("audio")].filter((audio) => !audio.paused)"""
HEARD = f"""async (body) => {{
    const playing = () => ({PLAYING})(body);
    // Until a clip has loaded, its time is the one at which it was asked to start.
    const sounds = (audio) =>
        audio.readyState >= audio.HAVE_FUTURE_DATA && !audio.seeking && audio.currentTime;
    while (!playing().length || !playing().every(sounds)) await new Promise(requestAnimationFrame);
    return playing().map((audio) => [audio.duration, audio.currentTime]);
}}"""


def heard(frame):
    """Return the length of the one clip that is playing, and how far it is."""
    [(seconds, at)] = frame.locator("body").evaluate(HEARD)
    return pytest.approx(seconds, abs=0.0003), at


def first_row(frame):
    return frame.locator("tbody:visible").first


def test_the_worst_utterance_is_found_heard_and_read_in_seven_actions(tmp_path, serve):
    logdir = tmp_path / "runs"
    execute(*forking_torchrun(4), job.__file__, logdir / "today")
    execute(sys.executable, job.__file__, logdir / "baseline")
    [server] = serve(logdir, ["python"])
    with ranks_tab(server) as tab:
        tab.open("Samples")  # 1
        tab.says("26 samples")
        tab.field("Sort by").select_option(label="mcd, highest first")  # 2
        row = first_row(tab.frame)
        expect(row).to_contain_text(job.name(job.WORST))
        expect(row).to_contain_text(job.transcript(job.WORST))
        for column, step in enumerate([0, 200, 400], 1):
            row.get_by_role("button", name="Play").nth(column).click()  # 3, 4, 5
            assert heard(tab.frame)[0] == job.seconds(job.WORST, step)
        tab.field("Compare with").select_option("baseline")  # 6
        expect(tab.frame.locator("thead th").nth(1)).to_contain_text("baseline Step 400")
        row.get_by_role("button", name="generated, baseline").click()  # 7
        assert heard(tab.frame)[0] == job.seconds(job.WORST, 400, stock=True)

        tab.field("Sort by").select_option(label="Change in mcd, lowest first")
        expect(row).not_to_contain_text(job.name(job.WORST))
        tab.field("Filter").fill("number 25 of")
        expect(tab.frame.locator("tbody h2")).to_have_text([job.name(25)])
        expect(tab.page).to_have_url(re.compile("number"))
        address = tab.page.url.partition(server.url)[2].lstrip("/")
    with ranks_tab(server, address=address) as tab:
        expect(tab.frame.locator("tbody h2")).to_have_text([job.name(25)])
        expect(tab.frame.locator("thead th").nth(1)).to_contain_text("baseline")


def long_clips(run, steps=(100, 200, 300), utterances=2):
    """A clip's length tells its utterance and its step."""
    file = RankFile(run, 0, world_size=1)
    for step in steps:
        for number in range(utterances):
            file.media("audio", f"{number}/generated", step, clip(40 + number + step / 1000))
            file.scalars({f"{number}/error": number * (step - 150.0)}, step)
    return file.write()


def compare_by_keyboard(page, frame):
    """Three steps of the first utterance are side by side."""
    spectrogram = first_row(frame).locator(".spectrogram").first
    box = spectrogram.bounding_box()
    spectrogram.click(position={"x": box["width"] / 2, "y": 50})
    seconds, at = heard(frame)
    assert (seconds, 19.5 < at < 35) == (40.1, True)
    playhead = spectrogram.locator(".playhead").bounding_box()
    assert 0.49 < (playhead["x"] - box["x"]) / box["width"] < 0.9
    for key, wanted in [("ArrowRight", 40.2), ("ArrowRight", 40.3), ("ArrowLeft", 40.2)]:
        page.keyboard.press(key)
        before, (seconds, at) = at, heard(frame)
        assert (seconds, at >= before) == (wanted, True)
    page.keyboard.press("ArrowDown")
    seconds, at = heard(frame)
    assert (seconds, at < 19) == (41.2, True)
    page.keyboard.press("Space")
    assert frame.locator("body").evaluate(PLAYING) == []


def test_a_click_seeks_and_the_keys_compare_move_and_turn_the_page(run, serve):
    long_clips(run)
    file = RankFile(run, 0, world_size=1, worker=True)
    for number in range(2, 11):
        file.media("audio", f"{number}/generated", 300, clip(0.1))
    file.write()
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Samples")
        compare_by_keyboard(tab.page, tab.frame)
        for key in ("ArrowRight", "Space", ","):  # the slider moves under a clip that is playing
            tab.page.keyboard.press(key)
        tab.says("2 of 3")
        assert heard(tab.frame)[0] == 41.2
        for key in ("Space", "."):
            tab.page.keyboard.press(key)
        tab.says("3 of 3")
        for _ in range(9):
            tab.page.keyboard.press("ArrowDown")
        expect(tab.field("10, generated, Step 300")).to_be_focused()


def test_a_typed_step_goes_to_one_that_was_logged_and_the_arrows_go_on(run, serve):
    shuffled(run, range(100, 1100, 100), utterances=1)
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Samples")
        box = tab.field("Go to step")
        for typed, step in [
            *[("501", 500), ("Up", 600), ("750", 700), ("Down", 600), ("Up", 700), ("Up", 800)],
            *[("801", 800), ("1,000", 1000), ("Up", 1000), ("3", 100), ("Down", 100), ("Up", 200)],
        ]:
            if typed[0].isdigit():
                box.fill(typed)
            box.press("Enter" if typed[0].isdigit() else f"Arrow{typed}")
            expect(box).to_have_value(str(step))
            expect(tab.frame.locator("thead th").last).to_have_text(f"Step {step:,}")
            tab.settle()


def test_the_view_follows_a_live_run_but_not_in_the_middle_of_a_clip(run, serve):
    file = long_clips(run, [100], utterances=1)
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Samples")
        tab.button("Play").click()
        audio = tab.frame.locator("audio").element_handle()
        file.media("audio", "1/generated", 100, clip(1)).media("audio", "0/generated", 200, clip(1))
        file.write()
        tab.says("1 of 2")
        assert audio.evaluate("audio => audio.isConnected && !audio.paused")
        audio.evaluate("audio => { audio.currentTime = 40; }")
        tab.says("2 of 2")


def boxes(offset):
    image, file = Image.new("L", (1024, 1024), 255), io.BytesIO()
    for corner in range(100 + offset, 500, 100):
        ImageDraw.Draw(image).rectangle(
            [corner, corner, 1023 - corner, 1023 - corner], width=2, outline=0
        )
    image.save(file, "PNG")
    return file.getvalue()


def test_thin_lines_survive_and_a_wide_image_gets_the_width(run, serve):
    for rank in range(4):
        file = RankFile(run, rank, world_size=4).media("image", "boxes", 0, boxes(rank))
        file.media("image", "mel_7", 0, picture(rank, (80, 800))).write()
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Samples")
        tab.field("Columns").select_option("ranks")
        expect(tab.frame.locator("thead th")).to_have_count(4)
        squares, strips = (tab.frame.locator("tbody").nth(n).locator("img") for n in range(2))
        assert [strip.bounding_box()["width"] > 900 for strip in strips.all()] == [True] * 4
        for square in squares.all():
            expect(square).to_have_js_property("naturalWidth", 1024)
            pixels = np.asarray(Image.open(io.BytesIO(square.screenshot())).convert("L"))
            is_dark = pixels[len(pixels) // 2] < 225
            assert len(pixels) < 300
            assert np.count_nonzero(is_dark[1:] & ~is_dark[:-1]) == 8

        squares.first.click()
        enlarged = tab.frame.locator(".enlarged")
        assert enlarged.locator("img").bounding_box()["width"] > 900
        tab.page.keyboard.press("ArrowRight")
        expect(enlarged).to_have_text("boxes, Rank 1")
        tab.page.keyboard.press("Escape")
        expect(enlarged).to_have_count(0)


@pytest.mark.slow
def test_the_exported_page_plays_sorts_and_filters_and_fetches_nothing(tmp_path, run):
    long_clips(run)
    cli("export", run, "page.html", "--step", "0-999")
    with new_page() as page:
        trouble = []
        page.on("pageerror", lambda error: trouble.append(error.message))
        page.on("console", lambda message: trouble.append(message.text))
        page.on(
            "request", lambda asked: re.match("data:|file:", asked.url) or trouble.append(asked)
        )
        page.goto((tmp_path / "page.html").as_uri())
        compare_by_keyboard(page, page)
        names = page.locator("h2:visible")
        for order, expected in [
            ("error in Step 300, highest first", "10"),
            ("error in Step 100, highest first", "01"),
            ("Change in error from Step 100 to Step 300, highest first", "10"),
            ("Name", "01"),
        ]:
            page.get_by_label("Sort by").select_option(label=order)
            expect(names).to_have_text([*expected])
        page.locator(".score").last.click()
        expect(names).to_have_text(["1", "0"])
        page.get_by_label("Filter").fill("0")
        expect(names).to_have_text(["0"])
    assert trouble == []
