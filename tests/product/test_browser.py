"""The example, as a person sees and hears it."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import PLAY, new_page
from tests.support.processes import (
    EXAMPLES,
    TRAINING,
    eventually,
    execute,
    forking_torchrun,
    script,
)
from tests.support.ranks_tab import ranks_tab

# On a busy machine every rank loads as slowly as the example's slow one, and workers would hide
# the rest. So here its disk is four times as slow, and there are no workers.
DEMO = f"""
    import sys, time, types

    sys.path.insert(0, {str(EXAMPLES)!r})
    import speech_ddp, voices

    voices.time = types.SimpleNamespace(sleep=lambda seconds: time.sleep(4 * seconds))
    speech_ddp.main()
"""


def test_the_demo_names_its_two_faults_and_plays_the_clips_of_all_four_ranks(run, serve):
    launcher = forking_torchrun(4, imports=TRAINING)
    options = "--faults", "--steps", 40, "--validate-every", 20, "--workers", 0
    execute(*launcher, script(DEMO)[1], "--log-dir", run, *options)
    [server] = serve(run, ["rust"])
    eventually(lambda: len(server.tags("audio")) == 8)

    with ranks_tab(server) as tab:
        tab.says(re.compile(r"SLOW\s+Rank 2 on "))
        tab.says("'train/loss' has been far from the others on rank 1")
        tab.open("Media")
        expect(tab.frame.locator("figcaption strong")).to_have_text([f"Rank {n}" for n in range(4)])

    with new_page() as page:
        page.goto(f"{server.url}/#audio")
        for rank in range(4):
            card = page.locator("tf-audio-loader", has_text=f"speech/generated/rank{rank}")
            expect(card).to_be_visible(timeout=60_000)
            card.click(position={"x": 1, "y": 1})  # browsers play only after a gesture
            assert card.locator("audio").evaluate(PLAY) == pytest.approx(0.8)
        page.goto(f"{server.url}/#custom_scalars")
        chart = page.locator("tf-custom-scalar-margin-chart-card", has_text="train/loss")
        expect(chart.locator(".area-plot path.area")).to_have_attribute(
            "d", re.compile(r"(L[^L]+){30}"), timeout=60_000
        )
