"""Random jobs, and a small model of what TensorBoard should show of them."""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tests.support import streams
from tests.support.ranks import RankFile

KINDS = {"loss": "scalar", "acc": "scalar", "clip": "audio", "plot": "image", "histo": "histogram"}
LINES = "logs/text_summary"
MAX_RANKS = 4


class Scalar(NamedTuple):
    value: float
    weight: float
    accumulate: bool


def joined(scalars):
    """Return the value and the weight of what one rank has accumulated at a step."""
    counted = [scalar for scalar in scalars if scalar.weight]
    weight = sum(scalar.weight for scalar in counted)
    if not weight:
        return scalars[-1].value, 0.0
    return sum(scalar.value * scalar.weight for scalar in counted) / weight, weight


class Process:
    """A rank file, and the plain list of what is in it."""

    def __init__(self, file, launch, purge_step=None, wish=None):
        self.wish = wish
        self.file, self.launch, self.rank = file, launch, file.header.rank
        self.log = []  # the record's end, tag, step and value; the tag of a purge is None
        self.printed = []  # the record's end, block and text
        if purge_step is not None:
            self.log.append((len(file.note(purge_step=purge_step).data), None, purge_step, None))

    def add(self, tag, step, value, weight=1.0, accumulate=False):
        if KINDS[tag] == "scalar":
            self.file.scalars({tag: value}, step, weight=weight, accumulate=accumulate)
            value = Scalar(value, weight, accumulate)
        else:
            value = str(value).encode()
            self.file.media(KINDS[tag], tag, step, value)
        self.log.append((len(self.file.data), tag, step, value))

    def say(self, block, text):
        self.file.line(block, text)
        self.printed.append((len(self.file.data), block, text))

    def on_disk(self):
        return [entry[1:] for entry in self.log if entry[0] <= self.file.written]


def model(processes, *, plain_tags=False):
    """Replay the contract on lists. Returns what is shown, and how many points are replaced."""
    series, logged = defaultdict(dict), 0
    for launch in sorted({process.launch for process in processes}):
        members = [process for process in processes if process.launch == launch]
        for tag, step, _ in (entry for process in members for entry in process.on_disk()):
            for key in [key for key in series if tag in (None, key[0])]:
                series[key] = {s: v for s, v in series[key].items() if s < step}
        for process in members:
            own = defaultdict(dict)
            for tag, step, value in process.on_disk():
                if getattr(value, "accumulate", False) and step == max(own[tag], default=None):
                    own[tag][step].append(value)
                elif tag:
                    own[tag] = {**{s: v for s, v in own[tag].items() if s < step}, step: [value]}
                    logged += 1
            for tag, points in own.items():
                series[tag, process.rank].update(points)

    shown, by_step = printed(processes), defaultdict(lambda: defaultdict(list))
    for (tag, rank), points in series.items():
        if points and KINDS[tag] != "scalar":
            shown[f"{tag}/rank{rank}"] = [(s, item) for s, [item] in sorted(points.items())]
        elif points:
            own = [(step, *joined(scalars)) for step, scalars in sorted(points.items())]
            shown[f"workers/{tag}/rank{rank}"] = [(s, float(np.float32(v))) for s, v, _ in own]
            for step, value, weight in own:
                by_step[tag][step] += [(value, weight)] * bool(weight)
    for tag, steps in by_step.items():
        for step, points in sorted(item for item in steps.items() if item[1]):
            values, total = [value for value, _ in points], sum(weight for _, weight in points)
            mean = sum(value * weight for value, weight in points) / total
            low, high = (math.nan, math.nan) if math.isnan(mean) else (min(values), max(values))
            for name, value in [
                (tag, mean),
                (f"workers/{tag}/min", low),
                (f"workers/{tag}/max", high),
            ]:
                shown.setdefault(name, []).append((step, float(np.float32(value))))
    if plain_tags:
        shown = made_plain(shown, by_step, processes)
    return comparable(shown), logged - sum(map(len, series.values()))


def made_plain(shown, by_step, processes):
    """Turn what the default shows into what plain tags do."""
    plain = {}
    for tag, steps in by_step.items():
        differ = any(len({str(value) for value, _ in points}) > 1 for points in steps.values())
        names = [tag, *[f"workers/{tag}/min", f"workers/{tag}/max"] * differ]
        plain |= {name: shown[name] for name in names if name in shown}
    for tag in ("clip", "plot", "histo"):
        items = defaultdict(list)
        for rank in range(MAX_RANKS):
            for step, item in shown.get(f"{tag}/rank{rank}", ()):
                items[step].append((rank, item))
        for step, (lowest, *others) in sorted(items.items()):
            contents = [item for _, item in (lowest, *others)]
            if tag == "histo":
                sums = map(sum, itertools.zip_longest(*contents, fillvalue=0))
                plain.setdefault(tag, []).append((step, bytes(sums)))
                continue
            plain.setdefault(tag, []).append((step, lowest[1]))
            for place, (rank, item) in enumerate(others, 1):
                if item not in contents[:place]:
                    plain.setdefault(f"{tag}/rank{rank}", []).append((step, item))
    blocks = defaultdict(list)
    for rank in range(MAX_RANKS):
        for block, text in printed(processes).get(f"{LINES}/rank{rank}", ()):
            blocks[block].append(text.replace(b"Z INFO", f"Z [rank {rank}] INFO".encode()))
    lines = [(block, b"\n".join(texts)) for block, texts in sorted(blocks.items())]
    return plain | ({LINES: lines} if lines else {})


def printed(processes):
    """Nothing replaces a line, and the launches of a rank that fall into one block share it."""
    blocks = defaultdict(lambda: defaultdict(list))
    for process in processes:
        for end, block, text in process.printed:
            if end <= process.file.written:
                blocks[f"{LINES}/rank{process.rank}"][block].append(
                    f"    1970-01-01 00:00:00Z INFO {text}"
                )
    return {
        tag: [(b, "\n".join(lines).encode()) for b, lines in sorted(found.items())]
        for tag, found in blocks.items()
    }


def comparable(shown):
    """Let NaN equal NaN, and a histogram the bytes that it was made from."""

    def plain(value):
        if hasattr(value, "bucket"):
            return bytes(map(int, value.bucket))
        return "NaN" if value != value else value

    return {tag: [(step, plain(value)) for step, value in points] for tag, points in shown.items()}


class Watcher:
    """A TensorBoard that is left running, and that checks that no published byte changes."""

    def __init__(self, run):
        self.run, self.loader, self.seen, self.played = run, streams.Loader(), {}, defaultdict(int)

    def reload(self):
        for path in streams.streams(self.run):
            content = path.read_bytes()
            retired = path != streams.stream(self.run)
            assert content == b"" if retired else content.startswith(self.seen.get(path, b""))
            self.seen[path] = content
            for event in list(streams.events(path))[self.played[path] :]:
                self.loader.play(event)
                self.played[path] += 1


def scalars_of(shown):
    scalars = {tag: points for tag, points in shown.items() if "loss" in tag or "acc" in tag}
    return {tag: points for tag, points in comparable(scalars).items() if points}


def launches(random, run, highest=999, wishes=(None,)):
    """Yield each launch's processes, once the launch before has had its time.

    With a low `highest` value, the ranks often log the same. In each launch, one rank passes one
    of the `wishes` as `plain_tags`.
    """

    def draw():
        return float(random.randint(0, highest) if highest > 1 else random.random() < 0.04)

    files = defaultdict(list)
    for launch in range(random.randint(1, 4)):
        ranks = random.randint(1, MAX_RANKS)
        purge_step = random.randint(0, 20) if launch and random.random() < 0.4 else None
        processes, wish, wishing = [], random.choice(wishes), random.randrange(ranks)
        for rank in range(ranks):
            file = RankFile(run, rank, launch=f"launch{launch}", after=files[rank], started=-launch)
            if says := rank == wishing and wish is not None:
                file.note(plain_tags=wish)
            files[rank].append(file.write())
            process = Process(file, launch, purge_step, wish if says else None)
            step, tags = random.randint(0, 15), random.sample(sorted(KINDS), random.randint(1, 5))
            block = launch
            for _ in range(random.randint(0, 60)):
                step = max(step + random.choice([0, 0, 1, 1, 1, 1, 2, 5, -1, -7]), 0)
                value = math.nan if random.random() < 0.03 else draw()
                tag = random.choice(tags)
                for _ in range(random.choice([1, 1, 1, 3])):
                    weight = random.choice([1.0, 1.0, 0.0, 2.0, 0.5])
                    accumulate = tag == "acc" and random.random() < 0.8
                    process.add(tag, step, value, weight, accumulate)
                    value = draw()
                if random.random() < 0.2:
                    block += random.random() < 0.3
                    process.say(block, f"launch {launch}, step {step}")
            processes.append(process)
        yield processes
