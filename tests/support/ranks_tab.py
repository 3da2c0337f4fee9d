"""The Ranks tab in a real browser, as a person uses it."""

import contextlib
import io

from PIL import Image
from playwright.sync_api import expect

from tests.support.browser import new_page

_PIXEL_OF = """(plot, [step, place]) => {
    const { xaxis, yaxis } = plot._fullLayout;
    return [xaxis._offset + xaxis.l2p(step), yaxis._offset + yaxis.l2p(place + 0.5)];
}"""


class RanksTab:
    def __init__(self, page):
        self.page, self.frame = page, page.frame_locator("iframe[src*=ranks]")
        self.plot = self.frame.locator(".plot").last

    def field(self, label):
        return self.frame.get_by_label(label, exact=True)

    def button(self, name):
        return self.frame.get_by_role("button", name=name)

    def says(self, text):
        expect(self.frame.locator("main")).to_contain_text(text, use_inner_text=True)

    def open(self, view):
        self.frame.get_by_role("tab", name=view).click()

    def settle(self):
        expect(self.frame.locator(".screen")).to_have_attribute("aria-busy", "false")

    def point_at(self, step, rank):
        """Move the mouse to a cell of the heat map, and return where that is on the page."""
        self.settle()
        (x, y), box = self.plot.evaluate(_PIXEL_OF, [step, rank]), self.plot.bounding_box()
        self.page.mouse.move(box["x"] + x, box["y"] + y, steps=2)
        return box["x"] + x, box["y"] + y

    def colour_at(self, step, rank):
        x, y = self.point_at(step, rank)
        self.page.mouse.move(0, 0)
        expect(self.frame.locator(".hovertext")).to_have_count(0)
        return Image.open(io.BytesIO(self.page.screenshot())).convert("RGB").getpixel((x, y))


@contextlib.contextmanager
def ranks_tab(server, address="#ranks"):
    """Open the tab. It must raise no error, and fetch from nowhere else."""
    expect.set_options(timeout=45_000)
    with new_page(viewport={"width": 1280, "height": 800}) as page:
        errors, urls = [], []
        page.on("pageerror", lambda error: errors.append(f"{error}\n{error.stack}"))
        page.on("request", lambda request: request.frame.parent_frame and urls.append(request.url))
        page.goto(f"{server.url}/{address}")
        yield RanksTab(page)
    assert [error for error in errors if "/plugin/ranks/" in error] == []
    origin = "/".join(server.url.split("/")[:3])
    assert [url for url in urls if not url.startswith((origin, "data:"))] == []
