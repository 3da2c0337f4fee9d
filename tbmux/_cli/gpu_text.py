"""What `tbmux status` says of the GPUs."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from tbmux._cli.text import WIDTH, aligned, one_line, shortened, wrapped
from tbmux._diagnose.findings.finding import named
from tbmux._reader.model.launches import Attempt

_COLUMNS = {
    "memory": ("GPU memory", "{:.1f} GB"),
    "utilization_percent": ("busy", "{:.0f}%"),
    "temperature_celsius": ("temperature", "{:.0f} C"),
    "clock_mhz": ("clock", "{:,.0f} MHz"),
}
_MAX_NAMES = 3

_Figures = Mapping[str, Any]


def describe(ranks: list[Attempt], *, is_large: bool) -> list[str]:
    """Return a table of the ranks, or in a large job of their range, and what is amiss."""
    gpus = {rank.rank: own for rank in ranks if (own := _figures(rank))}
    columns = {
        look: values
        for key, look in _COLUMNS.items()
        if (values := {rank: own[key] for rank, own in gpus.items() if key in own})
    }
    if not is_large:
        rows = [["rank", *(title for title, _ in columns)]]
        for number in (rank.rank for rank in ranks):
            cells = (f.format(v[number]) if number in v else "-" for (_, f), v in columns.items())
            rows.append([str(number), *cells])
    else:
        rows = [["", "lowest", "on", "median", "highest", "on"]]
        rows += [[title, *_range(form, values)] for (title, form), values in columns.items()]
    sides = (">" if rows[0][0] else "<").ljust(len(rows[0]), ">")
    table = aligned(rows, sides) if columns else []
    return table + [wrapped(remark, "  ") for remark in _remarks(gpus)]


def _figures(rank: Attempt) -> _Figures:
    """Return what is known of a rank's GPU."""
    if rank.health is None:
        return {}
    machine = rank.health["machine"]
    size = machine["gpu_memory_bytes"]
    figures = {"memory": size and size / 1e9, **machine.get("gpu", {})}
    return {key: value for key, value in figures.items() if value is not None}


def _range(form: str, values: dict[int, float]) -> list[str]:
    """Write the lowest, the median and the highest value, and who has each extreme."""

    def extreme(value: float) -> tuple[str, str]:
        ranks = [rank for rank, own in values.items() if own == value]
        return form.format(value), f"{len(ranks):,} ranks" if ranks[1:] else f"rank {ranks[0]}"

    ordered = sorted(values.values())
    return [*extreme(ordered[0]), form.format(ordered[len(ordered) // 2]), *extreme(ordered[-1])]


def _remarks(gpus: dict[int, _Figures]) -> list[str]:
    names = Counter(one_line(own["name"]) for own in gpus.values() if "name" in own)
    cards = [f"{n:,} x {shortened(name, WIDTH // 2)}" for name, n in names.most_common(_MAX_NAMES)]
    amiss = defaultdict(list)
    for rank, own in gpus.items():
        for reason in own.get("throttled", ()):
            amiss[f"Throttled ({reason})"].append(rank)
        if own.get("ecc_errors"):
            amiss["Uncorrected ECC errors"].append(rank)
        if own.keys() - {"memory", "name"} == {"uuid"}:
            amiss["No answer from NVML"].append(rank)
    remarks = [f"{what}: {named(ranks)}." for what, ranks in sorted(amiss.items())]
    more = ", and others" * (len(names) > _MAX_NAMES)
    return [f"GPUs: {', '.join(cards)}{more}."] * bool(cards) + remarks
