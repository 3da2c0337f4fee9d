"""Write rank files by hand, for what a live writer cannot be made to do on cue."""

from pathlib import Path

import torch.utils.tensorboard
from tensorboard.compat.proto import summary_pb2

from tbmux._format import events, names, notes
from tbmux._kinds.scalars import Key, ScalarEncoder


class RankFile:
    """A writer on another host. What it logs reaches the disk when `write` says so."""

    def __init__(
        self, run, rank, *, launch="one", after=(), world_size=2, started=1000.0, **header
    ):
        sequence = max((earlier.header.sequence + 1 for earlier in after), default=0)
        self.header = notes.Header(
            id=names.new_source_id(sequence),
            rank=rank,
            launch=launch,
            sequence=sequence,
            seen={earlier.header.id: [earlier.written, 0] for earlier in after},
            world_size=world_size,
            started=started,
            **{"host": f"host-{launch}", "distributed": world_size != 1, **header},
        )
        self.header.process = self.header.process or f"elsewhere-{self.header.id}"
        self.header.family = self.header.family or self.header.process
        self.path = Path(run, names.rank_file(rank, self.header.id, 0))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.data, self.written = self.header.records(started), 0

    def scalars(self, values, step, time=2000.0, **key):
        queue = [x for tag, value in values.items() for x in (Key(tag, **key), value, step, time)]
        self.data += ScalarEncoder().encode(queue).data
        return self

    def curve(self, tag, steps, offset=0.0):
        queue = [x for step in steps for x in (Key(tag), step + offset, step, 2000.0 + step)]
        self.data += ScalarEncoder().encode(queue).data if queue else b""
        return self

    def media(self, kind, tag, step, content):
        value = summary_pb2.Summary.Value(tag=tag)
        if kind == "audio":
            value.audio.encoded_audio_string = content
        elif kind == "histogram":
            value.histo.bucket.extend(content)
            value.histo.bucket_limit.extend(range(len(content)))
        else:
            value.image.encoded_image_string = content
        self.data += events.value_record(2000.0, step, value.SerializeToString())
        return self

    def text(self, tag, step, text):
        value = events.string_value(f"{tag}/text_summary", "text", text.encode())
        self.data += events.value_record(2000.0, step, value)
        return self

    def line(self, block, text):
        self.data += events.note_record(0.0, {"lines": [[0.0, 20, "job", text]]}, block)
        return self

    def note(self, time=3000.0, **note):
        self.data += events.note_record(time, note)
        return self

    def write(self, upto=None):
        with self.path.open("ab") as file:
            file.write(self.data[self.written : upto])
        self.written = self.path.stat().st_size
        return self

    def close(self):
        return self.note(end="closed").write()


def curve(steps, offset=0.0):
    return [(step, step + offset) for step in steps]


def stock(directory, steps, offset=0):
    with torch.utils.tensorboard.SummaryWriter(directory) as writer:
        for step in steps:
            writer.add_scalar("x", step + offset, step)
    return directory
