"""Random jobs, and a small model of what TensorBoard should show of them."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tests.support import streams
from tests.support.ranks import RankFile

KINDS = {"loss": "scalar", "acc": "scalar", "clip": "audio", "plot": "image", "histo": "histogram"}
KINDS |= {"val_loss": "scalar"}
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


class Curve(NamedTuple):
    """What one process has logged of one tag."""

    tag: str
    steps: list
    """In rising order, each once."""
    last: int
    count: int

    def stride(self):
        start = self.steps[self.count > 2]
        return Fraction(max(self.last - start, 0), max(self.count - 2, 1))


def curves(launch):
    for process, tag in itertools.product(launch, KINDS):
        if log := [(step, value) for name, step, value in process.on_disk() if name == tag]:
            pairs = itertools.pairwise(log)
            joins = sum(a == b and getattr(value, "accumulate", 0) for (a, _), (b, value) in pairs)
            steps, last = sorted({step for step, _ in log}), log[-1][0]
            yield Curve(tag, steps, last, min(len(log) - joins, last - steps[0] + 1))


def resumes(launch, earlier):
    """Return the step at which a launch resumes, for each tag of the earlier ones."""
    lowest, highest, usual, frequent = {}, {}, {}, set()
    for logged in map(list, map(curves, earlier)):
        for curve in sorted(logged, key=lambda curve: (curve.count, curve.stride()), reverse=True):
            tag = curve.tag
            lowest[tag] = min(lowest.get(tag, math.inf), curve.steps[0])
            highest[tag] = max(highest.get(tag, 0), curve.last)
            if tag not in usual or curve.count > usual[tag].count:
                most = max(c.count for c in logged if "val" in tag or "val" not in c.tag)
                usual[tag] = curve
                frequent = frequent | {tag} if 2 * curve.count >= most else frequent - {tag}
    if any(usual[tag].count > 1 for tag in frequent - {"val_loss"}):
        frequent -= {"val_loss"}
    starts = {}
    for tag, (first, *more), *_ in curves(launch):
        if tag in frequent and more:
            stride = max([usual[tag].stride(), *(step - more[0] for step in more[1:2])])
            real = more if first == 0 and more[0] >= 1.5 * stride else [first, *more]
            if len(real) > 1:
                starts[tag] = min(real[0], starts.get(tag, math.inf))
    axes = []
    for tag in sorted(frequent, key=lambda tag: (highest[tag], usual[tag].stride())):
        near = axes and axes[-1][-1]
        if near and highest[tag] - highest[near] <= 2 * (
            usual[tag].stride() + usual[near].stride()
        ):
            axes[-1].append(tag)
        else:
            axes.append([tag])
    awaited = [axis for axis in axes if any(usual[tag].count > 1 for tag in axis)]
    steps = {tag: last + 1 for tag, last in highest.items()}
    if starts and all(starts.keys() & axis for axis in awaited):
        progress = max(
            Fraction(start * (start > lowest[tag]), max(highest[tag], 1))
            for tag, start in starts.items()
        )
        steps = {tag: min(math.ceil(progress * highest[tag]), step) for tag, step in steps.items()}
    return steps | starts


def model(processes, *, plain_tags=False):
    """Replay the contract on lists. Returns what is shown, and how many points are replaced."""
    series, logged, earlier = defaultdict(dict), 0, []
    for launch in sorted({process.launch for process in processes}):
        members = [process for process in processes if process.launch == launch]
        resume, new = resumes(members, earlier), {}
        earlier.append(members)
        for tag, step, _ in (entry for process in members for entry in process.on_disk()):
            for key in [key for key in series if tag in (None, key[0])]:
                if step >= resume.get(tag, step):
                    series[key] = {s: v for s, v in series[key].items() if s < step}
        for process in members:
            own = defaultdict(dict)
            for tag, step, value in process.on_disk():
                if getattr(value, "accumulate", False) and step == max(own[tag], default=None):
                    own[tag][step].append(value)
                elif tag:
                    own[tag] = {**{s: v for s, v in own[tag].items() if s < step}, step: [value]}
                    logged += 1
            new |= {(tag, process.rank): points for tag, points in own.items()}
        for ((tag, _), points), key in itertools.product(new.items(), list(series)):
            series[key] = {s: v for s, v in series[key].items() if key[0] != tag or s not in points}
        for key, points in new.items():
            series[key].update(points)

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
                plain.setdefault(tag, []).append((step, bytes(total % 256 for total in sums)))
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
            return bytes(int(count) % 256 for count in value.bucket)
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


def erratic(random):
    """Yield tags and steps that go anywhere."""
    step, tags = random.randint(0, 15), random.sample(sorted(KINDS), random.randint(1, 5))
    for _ in range(random.randint(0, 60)):
        step = max(step + random.choice([0, 0, 1, 1, 1, 1, 2, 5, -1, -7]), 0)
        yield random.choice(tags), step


def validation(step):
    """Yield what is logged of a checkpoint. `acc` and `plot` count epochs of four steps."""
    yield from [("val_loss", step), ("clip", step), ("acc", step // 4), ("plot", step // 4)]


def orderly(random):
    """Return what each rank logs in a launch that trains, or only evaluates checkpoints."""
    if random.random() < 0.3:
        steps = random.choices(range(0, 28, 4), k=random.randint(1, 3))
        return [point for step in steps for point in validation(step)]
    start = random.choice([0, 4, 8, 12, 16])
    placeholders = [(tag, 0) for tag in random.sample(sorted(KINDS), random.randint(0, 2))]
    points = [*placeholders, *validation(random.choice([0, start]))][: random.choice([0, 2, 9])]
    for step in range(start + 1, start + random.randint(1, 20)):
        points += [("loss", step), *[("histo", step)] * (step % 3 == 0)]
        points += validation(step) if step % 4 == 0 else ()
    return points


def launches(random, run, highest=999, wishes=(None,)):
    """Yield each launch's processes, once the launch before has had its time.

    With a low `highest` value, the ranks often log the same. In each launch, one rank passes one
    of the `wishes` as `plain_tags`.
    """

    def draw():
        return float(random.randint(0, highest) if highest > 1 else random.random() < 0.04)

    files, share_in_order = defaultdict(list), random.choice([0, 0.5, 1])
    for launch in range(random.randint(1, 4)):
        ranks = random.randint(1, MAX_RANKS)
        purge_step = random.randint(0, 20) if launch and random.random() < 0.25 else None
        processes, wish, wishing = [], random.choice(wishes), random.randrange(ranks)
        script = orderly(random) if random.random() < share_in_order else None
        for rank in range(ranks):
            file = RankFile(run, rank, launch=f"launch{launch}", after=files[rank], started=-launch)
            if says := rank == wishing and wish is not None:
                file.note(plain_tags=wish)
            files[rank].append(file.write())
            process, block = Process(file, launch, purge_step, wish if says else None), launch
            for tag, step in erratic(random) if script is None else script:
                value = math.nan if random.random() < 0.03 else draw()
                for _ in range(random.choice([1, 1, 1, 3 if script is None else 1])):
                    weight = random.choice([1.0, 1.0, 0.0, 2.0, 0.5])
                    accumulate = tag == "acc" and random.random() < 0.8
                    process.add(tag, step, value, weight, accumulate)
                    value = draw()
                if random.random() < 0.2:
                    block += random.random() < 0.3
                    process.say(block, f"launch {launch}, step {step}")
            processes.append(process)
        yield processes
