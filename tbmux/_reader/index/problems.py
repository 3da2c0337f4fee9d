"""Word what is wrong with the inputs that an index has read."""

from collections.abc import Iterator

from tbmux._reader.files import slices
from tbmux._reader.files.sources import File, Hole
from tbmux._reader.index.index import Index
from tbmux._warnings import about_files

_GONE = "is gone. What was merged from it stays, but a rebuild needs it back."
_NO_EVENT_FILE = "It does not look like an event file; move it away to silence this."
_PUT_BACK = "If you have a good copy of the file, put it back and merge again."


def problems_of(index: Index, *, while_writing: bool) -> Iterator[str]:
    """Yield what the user should know. This looks at every file of the index."""
    for numbers in index.order.rivals:
        a, b = (index.sources[number] for number in numbers)
        yield (
            f"two processes logged as rank {a.header.rank} at the same time ({a.files[0].path} and "
            f"{b.files[0].path}). Their points are joined, and only one counts at each step. If "
            "they are different ranks, give each its own with rank= or TBMUX_RANK."
        )
    yield from about_files((file.path, _GONE) for file in index.gone_files())
    for source in index.sources:
        for file in source.files:
            if file.holes:
                yield from (_about_hole(file, hole) for hole in file.holes)
            if file.tail_fault and not (file.gone or (while_writing and file.is_cut_off)):
                yield _about_tail(file)
        if source.dropped:
            yield (
                f"rank {source.header.rank} dropped {source.dropped:,} items that it could not "
                "store; the job's output says why."
            )


def _about_hole(file: File, hole: Hole) -> str:
    return (
        f"{file.path}: skipped {hole.end - hole.start:,} damaged bytes at offset {hole.start}: "
        f"{hole.reason}. The records after them are kept. {_PUT_BACK}"
    )


def _about_tail(file: File) -> str:
    advice = {slices.TORN: slices.TORN_ADVICE, slices.LFS_POINTER: slices.LFS_ADVICE}
    otherwise = _PUT_BACK if file.offset else _NO_EVENT_FILE
    return (
        f"{file.path}: skipped the last {file.size - file.offset:,} bytes, from offset "
        f"{file.offset}: {file.tail_fault}. {advice.get(file.tail_fault or '', otherwise)}"
    )
