"""The Ranks tab, in a real TensorBoard and a real browser."""

import math
import re
import subprocess

import pytest
from playwright.sync_api import expect

import tbmux
from tests.support.browser import PLAY
from tests.support.gpu_jobs import HOT, gpu_job
from tests.support.nights import ECC, bad_night
from tests.support.processes import background, eventually, forking_torchrun, script
from tests.support.quick import only_long
from tests.support.ranks import RankFile, stock
from tests.support.ranks_tab import ranks_tab
from tests.support.simulated_jobs import simulate
from tests.support.timed_jobs import FORWARD, LOADING, timed_job
from tests.support.troubled_job import (
    MEDIA_STEPS,
    clip,
    clip_seconds,
    print_line,
    troubled_job,
)


@pytest.mark.parametrize(
    "setup", [only_long("rust"), only_long("python"), "logdir_spec", "path_prefix"]
)
def test_the_three_culprits_are_found_and_a_dropped_clip_is_heard(tmp_path, run, serve, setup):
    who = troubled_job(run, 8)
    tbmux.merge(run, ranks="none")
    logdir, loader, *flags = {
        "rust": [tmp_path, "rust"],
        "python": [tmp_path, "python"],
        "logdir_spec": [None, "python", f"--logdir_spec=speech:{tmp_path}"],
        "path_prefix": [tmp_path, "rust", "--path_prefix=/a/b"],
    }[setup]
    [server] = serve(logdir, [loader], "--samples_per_plugin=", *flags)
    name = "speech/run" if setup == "logdir_spec" else "run"

    def sampled_steps():
        steps = [
            clip["step"] for clip in server.get("audio/audio", run=name, tag="generated/rank1")
        ]
        assert (len(steps), steps[-1:]) == (10, [MEDIA_STEPS[-1]])
        return steps

    dropped = min({*MEDIA_STEPS} - {*eventually(sampled_steps)})

    with ranks_tab(server) as tab:
        expect(tab.field("Run")).to_have_value(name)
        for words, tag, rank in [
            ("straggler", "time/data", who.slow),
            ("far from the others", "grad_norm", who.drifting),
            ("spiked", "loss", who.spiking),
        ]:
            tab.open("Overview")
            tab.frame.get_by_role("listitem").filter(has_text=words).get_by_role("button").click()
            expect(tab.frame.get_by_role("heading")).to_have_text(tag)
            expect(tab.frame.locator(".marks button")).to_have_text([re.compile(f"Rank {rank}:")])
            expect(tab.frame.locator(".legend")).to_contain_text(f"Rank {rank}")
        tab.says(f"at step {who.spike_step}")

        tab.open("Samples")
        tab.field("Step").fill(str(MEDIA_STEPS.index(dropped)))
        expect(tab.frame.locator("thead th").last).to_have_text(f"Step {dropped}")
        for rank in (1, 2):
            audio = tab.frame.locator("tbody").nth(rank).locator("audio").last
            assert audio.evaluate(PLAY) == pytest.approx(clip_seconds(rank, dropped), abs=0.002)


JOB = """
    import pathlib, time, torch, tbmux

    writer = tbmux.SummaryWriter("run", auto_merge=False)
    log = tbmux.get_logger("run")
    for step in range(3):
        while not pathlib.Path(f"go{step}").exists():
            time.sleep(0.1)
        writer.add_scalar("loss", 1 / (step + 1), step)
        writer.add_audio("sound", torch.rand(800) - 0.5, step, 8000)
        log.info("did step %d", step)
"""


def test_a_live_job_advances_without_moving_the_user(tmp_path, serve):
    [server] = serve(tmp_path, ["rust"])
    (tmp_path / "go0").touch()
    with background(*forking_torchrun(2), script(JOB)[1], stderr=subprocess.DEVNULL):
        eventually(lambda: server.get("ranks/api/runs")["runs"] == ["run"], seconds=120)
        with ranks_tab(server) as tab:
            tab.says("2 running")
            tab.button("Details of rank 1").click()
            tab.says("script0.py")
            tab.button("Step").first.focus()
            (tmp_path / "go1").touch()
            expect(tab.frame.locator("tbody td:nth-child(4)")).to_have_text(["1", "1"])
            expect(tab.button("Step").first).to_be_focused()

            tab.open("Samples")
            tab.says("2 of 2")
            tab.field("Step").press("ArrowLeft")
            tab.says("1 of 2")
            audio = tab.frame.locator("audio").first.element_handle()
            (tmp_path / "go2").touch()
            tab.says("1 of 3")
            assert audio.evaluate("audio => audio.isConnected")


def test_a_double_click_only_resets(run, serve):
    files = [RankFile(run, rank, world_size=4).curve("loss", range(50)) for rank in range(4)]
    for file in files:
        file.write()
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Scalars")
        for label, text in [("Ranks to draw", "0-2"), ("From step", "20")]:
            tab.field(label).fill(text)
            tab.field(label).press("Enter")
            expect(tab.frame.locator(".legend")).to_contain_text("Rank 1")
        tab.page.mouse.dblclick(*tab.point_at(30, 3))
        expect(tab.field("From step")).to_have_value("")
        tab.page.wait_for_timeout(600)  # longer than a click waits for a second one
        expect(tab.field("Ranks to draw")).to_have_value("0-2")


def test_a_rank_without_points_is_named(run, serve):
    for rank in range(2):
        RankFile(run, rank).curve("loss", range(5)).write()
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Scalars")
        tab.field("Ranks to draw").fill("1, 99")
        tab.field("Ranks to draw").press("Enter")
        tab.says("Rank 99 has no point in these steps. Click a cell")
        expect(tab.frame.locator("main")).not_to_contain_text("Rank 1 has no point")


def test_curves_and_logs_follow_a_growing_run(run, serve):
    files = [RankFile(run, rank).curve("loss", range(5)) for rank in range(2)]
    for number in range(300):
        print_line(files[number % 2], 1000 + number, f"line {number}").write()
    [server] = serve(run, ["python"])
    with ranks_tab(server) as tab:
        tab.open("Scalars")
        tab.says("Click a cell")
        expect(tab.frame.locator(".marks")).to_have_text("")
        files[1].scalars({"loss": math.inf}, 5).write()
        tab.says("Rank 1: Infinity at step 5")

        tab.open("Logs")
        lines = tab.frame.locator(".line .text")
        expect(lines).to_have_count(200)
        print_line(files[0], 1301, "newest").write()
        expect(lines.last).to_have_text("newest")
        expect(lines.last).to_be_in_viewport()
        tab.button("Earlier lines").click()
        expect(lines).to_have_count(301)
        print_line(files[1], 1300, "late", level=40).write()
        expect(lines.nth(300)).to_have_text("late")
        expect(tab.frame.get_by_text("line 100", exact=True)).to_be_in_viewport()

        tab.field("Level").select_option("40")
        expect(lines).to_have_text(["late"])
        tab.field("Ranks").fill("0")
        tab.says("No line matches.")
        tab.field("Ranks").fill("zero")
        tab.says("'zero' does not name ranks")


def test_users_text_stays_text(tmp_path, serve):
    text = "<img src=x><b>a&amp;b</b> %{x} #?"
    for rank in range(2):
        file = RankFile(tmp_path / text.replace("/", "|"), rank, host=text).curve(text, range(9))
        file.media("audio", f"1/{text}", 0, clip(0.1)).text("1/text", 0, text)
        print_line(file, 1000, text).close()
    [server] = serve(tmp_path, ["rust"])
    with ranks_tab(server) as tab:
        for view in ("Overview", "Logs", "Samples", "Scalars"):
            tab.open(view)
            tab.says(text)
            if view == "Samples":
                assert tab.frame.locator("audio").first.evaluate(PLAY) == pytest.approx(0.1)
            expect(tab.frame.locator("img[src=x], b")).to_have_count(0)
        tab.point_at(4, 1)
        expect(tab.frame.locator(".hovertext")).to_contain_text(f"Rank 1 on {text}")


def test_the_keyboard_reaches_a_traceback_and_trouble_is_put_in_words(tmp_path, serve):
    [culprit] = simulate(tmp_path / "a", 1, "crashed", ranks=4).ranks
    RankFile(tmp_path / "broken", 0).write().path.write_bytes(b"\xff" * 100)
    stock(tmp_path / "stock", range(3))
    [server] = serve(tmp_path, ["rust"])
    with ranks_tab(server) as tab:
        tab.says("out of memory")
        tab.field("Run").focus()
        for key in ("Tab", "Tab", "Tab", "Enter"):  # past the filter and the views, to the finding
            tab.page.keyboard.press(key)
        expect(tab.field(f"Rank {culprit}")).to_contain_text("RuntimeError: out of memory")
        tab.page.keyboard.press("Enter")
        expect(tab.button(f"Show rank {culprit}")).to_be_focused()
        for key in ("Shift+Tab", "ArrowLeft"):
            tab.page.keyboard.press(key)
        tab.says(re.compile(rf"rank {culprit}\s+ERROR\s+RuntimeError: out of memory"))
        for key in ("ArrowRight", "ArrowRight"):
            tab.page.keyboard.press(key)
        tab.says("This run has no clips or images yet.")

        tab.field("Run").select_option("broken")
        tab.says("has no readable rank file")
        assert eventually(lambda: server.scalars("x", "stock")) == [(0, 0), (1, 1), (2, 2)]
        tab.page.context.set_offline(True)
        expect(tab.frame.get_by_text("TensorBoard does not answer").first).to_be_visible()


def test_the_timeline_leads_to_a_launchs_cause_ranks_and_lines(run, serve):
    night = bad_night(run)
    night.launch(range(3001, 3100), "<img src=x onerror=alert(1)>", culprit=1, ranks=2)
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.says("7 launches. Rank 3 on gpu-b failed twice with the same error.")
        expect(tab.frame.locator(".launches .cause").first).to_contain_text("<img src=x")
        widths = [
            tab.frame.locator(f".timeline .launch >> nth=0 >> .{part}").bounding_box()["width"]
            for part in ("training", "repeated")
        ]
        assert widths[0] == pytest.approx(2 * widths[1], rel=0.05)
        tab.frame.locator(".timeline .launch").nth(2).click()
        expect(tab.frame.get_by_label("Findings")).to_contain_text(ECC)
        expect(tab.frame.get_by_label("All ranks").locator("tbody tr")).to_have_count(4)
        tab.button("Launch 2").click()
        tab.says("Last lines of launch 2")
        tab.button("All its lines").click()
        expect(tab.frame.locator(".line .text")).to_have_text(["launch 2"] * 4)
        tab.open("Scalars")
        expect(tab.frame.locator(".shapelayer path")).to_have_count(5)


def test_the_machines_view_shows_a_slow_gpu_and_leaves_a_silence_empty(run, serve):
    gpu_job(run, 4, 1200, is_silent=lambda rank, second: rank == 3 and second > 600)
    [server] = serve(run, ["rust"])
    with ranks_tab(server) as tab:
        tab.open("Machines")
        expect(tab.frame.locator(".plot .heatmaplayer")).to_have_count(6)
        tab.plot.scroll_into_view_if_needed()  # the last one, which is the clock's
        assert tab.colour_at(900, 3) == (255, 255, 255)
        assert tab.colour_at(900, HOT) != tab.colour_at(900, 0) == tab.colour_at(300, 3)
        tab.point_at(910, HOT)
        expect(tab.frame.locator(".hovertext")).to_contain_text(
            re.compile("Rank 1 on n0.*1,100 MHz")
        )
        tab.page.mouse.down()
        tab.point_at(1100, HOT)
        tab.page.mouse.up()
        expect(tab.plot.locator(".xtick text").first).to_have_text(re.compile("0:1[56]:"))
        tab.field("Ranks").fill("3")
        tab.says("Nothing was recorded then.")


def test_a_bottleneck_leads_to_the_profile_and_that_to_another_run(tmp_path, serve):
    def groups(rank):
        return [["1", 0, "mesh_dp", 3, rank, 9]]

    timed_job(tmp_path / "today", lambda *_: [(LOADING, 0.4), (FORWARD, 0.2)], groups=groups)
    timed_job(tmp_path / "yesterday", lambda *_: [(LOADING, 0.1), (FORWARD, 0.2)])
    [server] = serve(tmp_path, ["python"])
    with ranks_tab(server) as tab:
        tab.button("Details of rank 2").click()
        tab.says("dp 2")
        tab.button("Show profile").click()
        tab.says("A step takes 600 ms.")
        tab.field("Compare with").select_option("yesterday")
        tab.says("against 300 ms: 100% more")
        expect(tab.frame.locator("tbody tr").first).to_contain_text("__getitem__ (data.py:14)")
