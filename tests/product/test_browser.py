"""The example, as a person sees and hears it."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import EXAMPLES, eventually, execute, torchrun

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync", "--disable-3d-apis"]
PLAY = """async (audio) => {
    await audio.play();
    await new Promise((done) => audio.addEventListener("ended", done));
    return audio.currentTime;
}"""


def test_a_browser_plays_the_clips_of_all_four_ranks_and_draws_the_bands(run, serve):
    chromium = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    )
    if not chromium:
        pytest.skip("chromium is not on PATH, and CHROMIUM does not name one")
    execute(*torchrun(4), EXAMPLES / "speech_ddp.py", "--log-dir", run, "--steps", 20)
    [server] = serve(run, ["rust"])
    eventually(lambda: len(server.tags("audio")) == 22)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page()
        page.goto(f"{server.url}/#audio")
        for rank in range(4):
            card = page.locator("tf-audio-loader", has_text=f"Speaker_0/utt0_generated/rank{rank}")
            expect(card).to_be_visible(timeout=60_000)
            card.click(position={"x": 1, "y": 1})  # browsers play only after a gesture
            assert card.locator("audio").evaluate(PLAY) == pytest.approx(0.8)
        page.goto(f"{server.url}/#custom_scalars")
        chart = page.locator("tf-custom-scalar-margin-chart-card", has_text="train/loss")
        expect(chart.locator(".area-plot path.area")).to_have_attribute(
            "d", re.compile(r"(L[^L]+){30}"), timeout=60_000
        )
