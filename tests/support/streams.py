"""Read event files as TensorBoard's loaders do, with no code of tbmux's.

This is quick enough for property tests. test_tensorboard_rules.py holds it to the real servers.
"""

import json
import struct
from pathlib import Path
from types import SimpleNamespace

from tensorboard.compat.proto import event_pb2


def records(path):
    data, at = Path(path).read_bytes(), 0
    while at + 12 <= len(data):
        end = at + 12 + struct.unpack_from("<Q", data, at)[0]
        if end + 4 > len(data):
            return
        yield data[at + 12 : end]
        at = end + 4


def events(path):
    return map(event_pb2.Event.FromString, records(path))


def streams(run):
    return sorted(Path(run).glob("events.out.tfevents.tbmux.*"))


def stream(run):
    return streams(run)[-1]


def rank_files(run):
    return sorted(Path(run).glob("ranks/**/*.tbmux"))


def headers(run):
    """The header of each rank file."""
    notes = (list(records(path))[1].partition(b'{"header":')[2] for path in rank_files(run))
    return [SimpleNamespace(**json.loads(note[:-1])) for note in notes]


def logged_tags(run):
    """The tag of each value in the rank files, as often as it is there."""
    files = sorted(rank_files(run), key=lambda path: (len(path.name), path.name))
    return [v.tag for path in files for event in events(path) for v in event.summary.value]


def _content(value):
    field = value.WhichOneof("value")
    if field == "simple_value":
        return value.simple_value
    if field == "tensor":
        return b"".join(value.tensor.string_val)
    return value.audio.encoded_audio_string or value.image.encoded_image_string or value.histo


class Loader:
    """Plays events to the rules of both loaders at once."""

    def __init__(self):
        self._rust, self._python, self._hidden = {}, {}, set()
        self._previous_step = -1

    def play(self, event):
        # The Python loader shows all of a lone process's repeats, which share an event.
        for value in {value.tag: value for value in event.summary.value}.values():
            empty = value.WhichOneof("value") is None
            if empty and value.tag not in self._rust:
                self._hidden.add(value.tag)
            rust, python = (d.setdefault(value.tag, []) for d in (self._rust, self._python))
            for series in [rust, python][: 2 if event.step < self._previous_step else 1]:
                while series and series[-1][0] >= event.step:
                    series.pop()
            if not empty:
                rust.append((event.step, _content(value)))
                python.append((event.step, _content(value)))
        if event.HasField("summary"):
            self._previous_step = event.step

    def shown(self):
        assert repr(self._rust) == repr(self._python), "the two loaders would disagree"
        hidden = {*self._hidden, "custom_scalars__config__"}
        return {tag: points for tag, points in self._rust.items() if tag not in hidden}


def shown(run):
    """What a freshly started TensorBoard shows: {tag: [(step, content)]}."""
    loader = Loader()
    for path in streams(run):
        for event in events(path):
            loader.play(event)
    return loader.shown()


def steps(run, tag):
    return [step for step, _ in shown(run)[tag]]


def snapshot(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def logged_values(run):
    """All that is in the rank files: {tag: [(step, value)]}, each in the order of the file."""
    values = {}
    for event in (event for path in rank_files(run) for event in events(path)):
        for value in event.summary.value:
            values.setdefault(value.tag, []).append((event.step, value))
    return values


def logged_scalars(run):
    """The same, with each value's number."""
    values = logged_values(run).items()
    return {tag: [(step, v.simple_value) for step, v in points] for tag, points in values}


def notes(run, key):
    """The values that a key has in the rank files' notes."""
    payloads = [payload for path in rank_files(run) for payload in records(path)]
    texts = [p[p.index(b'{"') :] for p in payloads if f'"{key}":'.encode() in p]
    found = [json.JSONDecoder().raw_decode(text.decode(errors="replace"))[0] for text in texts]
    return [note[key] for note in found if key in note]
