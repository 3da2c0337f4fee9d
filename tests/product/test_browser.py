"""The example, as a person sees and hears it."""

import json
import re

from playwright.sync_api import expect

import tbmux
from tests.support.browser import PLAY, new_page
from tests.support.processes import (
    EXAMPLES,
    TRAINING,
    cli,
    eventually,
    execute,
    forking_torchrun,
    script,
)
from tests.support.ranks_tab import ranks_tab

# On a busy machine every rank loads as slowly as the example's slow one, and workers would hide
# the rest. So here its disk is four times as slow, and there are no workers. The warm-up is
# shortened with the run.
DEMO = f"""
    import sys, time, types

    sys.path.insert(0, {str(EXAMPLES)!r})
    import speech_ddp, voices

    voices.time = types.SimpleNamespace(sleep=lambda seconds: time.sleep(4 * seconds))
    speech_ddp.WARM_UP_STEPS = 20
    speech_ddp.main()
"""


def test_the_demo_names_its_two_faults_and_plays_the_clips_of_all_four_ranks(run, serve):
    launcher = forking_torchrun(4, imports=TRAINING)
    options = "--faults", "--steps", 40, "--validate-every", 20, "--workers", 0
    execute(*launcher, script(DEMO)[1], "--log-dir", run, *options)
    findings = json.loads(cli("status", run, "--json").stdout)["findings"]
    assert {rank for finding in findings for rank in finding["ranks"]} == {1, 2}
    errors = tbmux.read_scalars(run, tags="val/*/error")
    by_step = errors.pivot(index="tag", columns="step")
    assert by_step["value"].shape == (24, 3)
    first, second, third = by_step["value"].mean()
    assert first > second > third
    assert (by_step["rank"].nunique(axis=1) > 1).any()
    [server] = serve(run, ["rust"])
    eventually(lambda: sum("/original/" in tag for tag in server.tags("audio")) == 24)

    with ranks_tab(server) as tab:
        tab.says(re.compile(r"SLOW\s+Rank 2 on "))
        tab.says("'train/loss' has been far from the others on rank 1")
        tab.open("Samples")
        tab.field("Sort by").select_option(label="error, highest first")
        worst = by_step["value"][40].idxmax().removesuffix("/error")
        expect(tab.frame.locator("tbody").first).to_contain_text(
            re.compile(f"{worst}\\s+transcript")
        )
        expect(tab.frame.locator("tbody").first.locator("audio")).to_have_count(4)

    with new_page() as page:
        page.goto(f"{server.url}/#audio")
        for rank in range(4):
            tag = errors[errors["rank"] == rank].tag.min().replace("error", f"generated/rank{rank}")
            page.locator("tf-audio-dashboard tf-tag-filterer input").fill(tag)
            card = page.locator("tf-audio-loader:visible", has_text=tag).first
            expect(card).to_be_visible(timeout=60_000)
            card.click(position={"x": 1, "y": 1})  # browsers play only after a gesture
            assert 0.79 < card.locator("audio").evaluate(PLAY) < 2.01
        page.goto(f"{server.url}/#custom_scalars")
        chart = page.locator("tf-custom-scalar-margin-chart-card", has_text="train/loss")
        expect(chart.locator(".area-plot path.area")).to_have_attribute(
            "d", re.compile(r"(L[^L]+){30}"), timeout=60_000
        )
