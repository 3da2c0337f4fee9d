"""Read a table of samples back from its HTML."""

from html.parser import HTMLParser
from typing import NamedTuple
from xml.etree.ElementTree import TreeBuilder

_WITHOUT_AN_END = {"img", "meta", "link", "input"}


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, {name: value or "" for name, value in attrs})
        if tag in _WITHOUT_AN_END:
            self.tree.end(tag)

    def handle_endtag(self, tag):
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)


def text_of(element):
    return " ".join("".join(element.itertext()).split())


class Shown(NamedTuple):
    """A clip or an image."""

    column: int
    """The reference's is -1."""
    caption: str
    address: str
    spectrogram: str | None


class ShownRow(NamedTuple):
    figures: list[Shown]
    texts: list[str]
    numbers: dict[tuple[int, str], str]
    text: str

    @property
    def captions(self):
        return [(figure.column, figure.caption) for figure in self.figures]


def _shown(figure):
    audio, image = figure.find("audio"), figure.find(".//img")
    picture = None if image is None else image.get("src")
    addresses = (picture, None) if audio is None else (audio.get("src"), picture)
    return Shown(int(figure.get("data-column")), text_of(figure.find("figcaption")), *addresses)


class ShownTable:
    def __init__(self, html):
        parser = _Parser()
        parser.feed(f"<root>{html}</root>")
        self.root = parser.tree.close()
        self.headings = [text_of(heading) for heading in self.root.findall(".//thead//th")]
        self.rows = {
            text_of(row.find(".//h2")): ShownRow(
                [_shown(figure) for figure in row.iter("figure")],
                [text_of(words) for words in row.findall(".//*[@class='words']")],
                {
                    (int(own.get("data-column")), own.get("data-label")): own.get("data-value")
                    for own in row.findall(".//*[@class='score']")
                },
                text_of(row),
            )
            for row in self.root.iter("tbody")
        }
