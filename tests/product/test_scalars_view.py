"""The Scalars view, in a real TensorBoard and a real browser."""

import re

import numpy as np
from playwright.sync_api import expect

from tbmux._kinds.scalars import ScalarEncoder
from tests.support.healthy_curves import HEALTHY, healthy
from tests.support.processes import eventually
from tests.support.ranks import RankFile
from tests.support.ranks_tab import ranks_tab
from tests.support.troubled_job import troubled_job

LONG = "val/generated/LibriTTS_dev-clean_1272_128104_000555"
USUAL = (0xEE, 0xEE, 0xEE)

# Each drawn point's height in the curves' panel, from 0 at the bottom to 1 at the top.
HEIGHTS = """(plot) => {
    const { yaxis2: axis } = plot._fullLayout;
    return plot.data.at(-1).y.map((y) => 1 - axis.l2p(y) / axis._length);
}"""
PANEL = """(plot) => {
    const { xaxis: x, yaxis2: y } = plot._fullLayout;
    return { x: x._offset + x._length / 2, top: y._offset, height: y._length };
}"""


def noise(ranks, steps=200, seed=0):
    return np.random.default_rng(seed).normal(1, 0.05, (steps, ranks))


def write(run, tags, strides=()):
    """Each tag has an array of points by ranks. Return the files, which are still open."""
    ranks, files = len(next(iter(tags.values()))[0]), []
    for rank in range(ranks):
        file = RankFile(run, rank, world_size=ranks, host=f"node{rank // 8}")
        for tag, values in tags.items():
            own, stride = enumerate(values[:, rank].tolist()), dict(strides).get(tag, 1)
            queue = [x for n, value in own for x in (tag, value, n * stride, 2000.0 + n)]
            file.data += ScalarEncoder().encode(queue).data
        files.append(file.write())
    return files


def pick(tab, tag):
    tab.frame.get_by_role("radio").and_(tab.frame.locator(f'[value="{tag}"]')).check()
    expect(tab.frame.get_by_role("heading")).to_have_text(tag)
    tab.settle()


def test_no_healthy_rank_is_ringed_and_the_list_leads_to_the_odd_ones(run, serve):
    curves = {name: healthy(name, 8, 0) for name in HEALTHY}
    tags = {f"{LONG[:-3]}{number:03}": noise(8, seed=number) for number in range(30)}
    tags |= {name: values for name, (values, _) in curves.items()}
    tags[spiking := f"{LONG[:-3]}027"][120, 5] = 60
    tags[drifting := f"{LONG[:-3]}028"][100:, 2] *= 3
    write(run, tags, {name: stride for name, (_, stride) in curves.items()})
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Scalars")
        rings, rows = tab.plot.locator(".xy .point"), tab.field("Tag").locator("label")
        for name in HEALTHY:
            pick(tab, name)
            tab.says("No rank stands out.")
            expect(rings).to_have_count(0)
        pick(tab, "a falling loss")
        assert {tab.colour_at(1.5, rank) for rank in range(0, 8, 2)} == {USUAL}

        expect(rows.locator(".odd")).to_have_text(["Rank 2", "Rank 5"])
        expect(rows.nth(1)).to_have_text(f"{spiking}Rank 5")
        for tag, mark in [(spiking, "Rank 5: 60 at step 120"), (drifting, "Rank 2: 3.")]:
            pick(tab, tag)
            tab.says(mark)
            expect(rings).to_have_count(2)  # one ring, in two inks

        # The end of a long tag is inside its row, and the keyboard goes through the list.
        text, row = rows.first.locator("span"), rows.first.bounding_box()
        assert text.evaluate("text => text.scrollWidth <= text.clientWidth")
        assert text.bounding_box()["width"] < row["width"] < 280
        tab.page.keyboard.press("ArrowDown")
        expect(tab.frame.get_by_role("heading")).to_have_text(spiking)


def test_curves_can_be_read_on_a_log_scale_zoomed_and_told_apart(run, serve):
    falling = np.geomspace(1e6, 0.01, 200)[:, None] * noise(3)
    tags = {
        "loss": falling.copy(),
        "negative": -falling,
        "reward": -noise(3).cumsum(axis=0) / 1e4 - 5,
    }
    tags["loss"][150] = 0
    for rank, file in enumerate(write(run, tags)):
        for step in range(200):
            file.scalars({"tokens": 10.0 + rank + step % 2}, step, reduce="sum")
        file.write()
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Scalars")
        tab.says("Mean of the ranks")
        logarithmic = tab.frame.get_by_label("Logarithmic curves")
        expect(logarithmic).to_be_checked()
        logarithmic.uncheck()
        logarithmic.check()
        for tag in ("loss", "negative", "reward"):
            pick(tab, tag)
            heights = np.array(tab.plot.evaluate(HEIGHTS))
            assert 0 < heights.min() < heights.max() < 1
            assert 0.3 < np.median(heights) < 0.7
            assert tab.plot.locator(".y2tick text").count() >= 3

        for label, text in [("From step", "50"), ("To step", "90"), ("Ranks to draw", "0, 2")]:
            tab.field(label).fill(text)
            tab.field(label).press("Enter")
        tab.says("Rank 2")
        pick(tab, "tokens")
        assert tab.plot.evaluate("plot => plot.layout.xaxis.range") == [49.5, 90.5]
        names = tab.plot.evaluate("plot => plot.data.map(({ name }) => name)")
        assert names[-3:] == ["Rank 0", "Rank 2", "Sum of the ranks"]  # the last is on top

        panel, box = tab.plot.evaluate(PANEL), tab.plot.bounding_box()
        assert panel["height"] >= 250
        x, top = box["x"] + panel["x"], box["y"] + panel["top"]
        tab.page.mouse.move(x, top + 2)
        tab.page.mouse.down()
        tab.page.mouse.move(x, top + panel["height"] / 5, steps=5)
        tab.page.mouse.up()
        tab.page.reload()
        tab.says("Sum of the ranks")
        assert np.ptp(tab.plot.evaluate(HEIGHTS)) > 0.25  # 33 and 36 were a sixteenth apart
        pick(tab, "loss")
        assert 0 < min(heights := tab.plot.evaluate(HEIGHTS)) < max(heights) < 1


def test_the_red_host_is_named(tmp_path, serve):
    for ranks in (256, 640):
        values = noise(ranks, steps=40)
        values[10:, 104:112] *= 4
        write(tmp_path / str(ranks), {"loss": values})
    [server] = serve(tmp_path, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Scalars")
        for ranks, least in [(256, 32), (640, 20)]:  # of 80 hosts, every third has room
            tab.field("Run").select_option(str(ranks))
            tab.field("Rows").select_option("host")
            tab.says(re.compile("Ranks 104-111: 4.*, and apart since step 10"))
            labels = tab.plot.locator(".ytick text")
            expect(labels.filter(has_text=re.compile("^node13 · 104-111$"))).to_have_count(1)
            assert labels.count() >= least


def test_a_spike_on_one_of_1024_ranks_is_seen_hovered_clicked_and_zoomed(run, serve):
    who = troubled_job(run, 1024, steps=300, has_media=False, nan_at=(40, 51))
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Scalars")
        tab.says("most unusual point of 8 ranks and 2 steps")
        spike = who.spike_step - 0.5, who.spiking + 3.5  # the middle of its cell
        assert tab.colour_at(*spike) == (0x8E, 0, 0)
        assert tab.colour_at(50.5, 43.5) == (0xE1, 0, 0xFF)
        assert min(tab.colour_at(100.5, 99.5)) > 150

        x, y = tab.point_at(*spike)
        expect(tab.frame.locator(".hovertext")).to_contain_text(
            re.compile(rf"Rank 640 on node80\s*step {who.spike_step}: \d{{3}}\.\d")
        )
        tab.page.mouse.click(x, y)
        expect(tab.frame.locator(".legend")).to_contain_text("Rank 640")

        corner = tab.point_at(240, 700)
        tab.point_at(180, 600)
        tab.page.mouse.down()
        tab.page.mouse.move(*corner, steps=5)
        tab.page.mouse.up()
        expect(tab.frame.locator(".plot + p")).to_have_text(re.compile("^Click a cell"))
        assert tab.colour_at(who.spike_step, who.spiking) == (0x8E, 0, 0)

        tab.page.reload()
        expect(tab.field("From step")).to_have_value(re.compile("179|180"))
        expect(tab.frame.locator(".legend")).to_contain_text("Rank 640")
        tab.field("Rows").select_option("host")
        expect(tab.frame.locator(".ytick text").nth(1)).to_have_text("node4 · 32-39")

        tab.page.get_by_title("Current mode").click()
        tab.page.get_by_role("menuitem", name=re.compile("Dark")).click()
        expect(tab.frame.locator("body")).to_have_css("background-color", "rgb(48, 48, 48)")
        eventually(lambda: max(tab.colour_at(190, 99.5)) < 120)
