"""Random jobs, and a small model of what TensorBoard should show of them."""

from collections import defaultdict

from tests.support import streams
from tests.support.ranks import RankFile

KINDS = {"loss": "scalar", "acc": "scalar", "clip": "audio", "plot": "image"}


class Process:
    """A rank file, and the plain list of what is in it."""

    def __init__(self, file, launch, purge_step=None):
        self.file, self.launch, self.rank = file, launch, file.header.rank
        self.log = []  # the record's end, tag, step and value; the tag of a purge is None
        if purge_step is not None:
            self.log.append((len(file.note(purge_step=purge_step).data), None, purge_step, None))

    def add(self, tag, step, value):
        if KINDS[tag] == "scalar":
            self.file.scalars({tag: value}, step)
        else:
            value = str(value).encode()
            self.file.media(KINDS[tag], tag, step, value)
        self.log.append((len(self.file.data), tag, step, value))

    def on_disk(self):
        return [entry[1:] for entry in self.log if entry[0] <= self.file.written]


def model(processes):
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
                if tag:
                    own[tag] = {**{s: v for s, v in own[tag].items() if s < step}, step: value}
                    logged += 1
            for tag, points in own.items():
                series[tag, process.rank].update(points)

    shown, by_step = {}, defaultdict(lambda: defaultdict(list))
    for (tag, rank), points in series.items():
        scalar = KINDS[tag] == "scalar"
        if points:
            shown[f"{'workers/' * scalar}{tag}/rank{rank}"] = sorted(points.items())
        for step, value in points.items() if scalar else ():
            by_step[tag][step].append(value)
    for tag, values in by_step.items():
        shown[tag] = [(s, sum(v) / len(v)) for s, v in sorted(values.items())]
        shown[f"workers/{tag}/min"] = [(s, min(v)) for s, v in sorted(values.items())]
        shown[f"workers/{tag}/max"] = [(s, max(v)) for s, v in sorted(values.items())]
    return shown, logged - sum(map(len, series.values()))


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
    return {
        tag: points
        for tag, points in shown.items()
        if points and "clip" not in tag and "plot" not in tag
    }


def launches(random, run):
    """Yield each launch's processes, once the launch before has had its time."""
    files = defaultdict(list)
    for launch in range(random.randint(1, 4)):
        ranks = random.randint(1, 4)
        purge_step = random.randint(0, 20) if launch and random.random() < 0.4 else None
        processes = []
        for rank in range(ranks):
            file = RankFile(run, rank, launch=f"launch{launch}", after=files[rank], started=-launch)
            files[rank].append(file.write())
            process = Process(file, launch, purge_step)
            step, tags = random.randint(0, 15), random.sample(sorted(KINDS), random.randint(1, 4))
            for _ in range(random.randint(0, 60)):
                step = max(step + random.choice([0, 0, 1, 1, 1, 1, 2, 5, -1, -7]), 0)
                # Multiples of 12 have exact means over up to four ranks.
                process.add(random.choice(tags), step, 12.0 * random.randint(0, 999))
            processes.append(process)
        yield processes
