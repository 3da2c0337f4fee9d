"""A real browser."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser"]  # the lightest first
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync", "--disable-3d-apis"]

PLAY = """async (audio) => {
    await audio.play();
    await new Promise((done) => audio.addEventListener("ended", done));
    return audio.currentTime;
}"""


@contextlib.contextmanager
def new_page(**options):
    chromium = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not chromium:
        pytest.skip("chromium is not on PATH, and CHROMIUM does not name one")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page(**options)
