"""Word what is wrong with the inputs that an index has read."""

from collections.abc import Iterator

from tbmux._reader.files import slices
from tbmux._reader.files.sources import File
from tbmux._reader.index.index import Index
from tbmux._warnings import about_files

_GONE = "is gone. What was merged from it stays, but a rebuild needs it back."
_PUT_BACK = "If you have a good copy of the file, put it back and merge again."


def problems_of(index: Index) -> Iterator[str]:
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
            if file.holes or file.tail_fault:
                yield from _of_file(file)
        if source.dropped:
            yield (
                f"rank {source.header.rank} dropped {source.dropped:,} items that it could not "
                "store; the job's output says why."
            )


def is_routine(problem: str) -> bool:
    """Tell whether a problem is only that a file is being written, or was when its job died."""
    return slices.TORN_ADVICE in problem


def _of_file(file: File) -> Iterator[str]:
    for hole in file.holes:
        yield (
            f"{file.path}: skipped {hole.end - hole.start:,} damaged bytes at offset {hole.start}: "
            f"{hole.reason}. The records after them are kept. {_PUT_BACK}"
        )
    if file.tail_fault and not file.gone:
        if file.tail_fault == slices.TORN:
            advice = slices.TORN_ADVICE
        elif file.tail_fault == slices.LFS_POINTER:
            advice = slices.LFS_ADVICE
        elif file.offset == 0:
            advice = "It does not look like an event file; move it away to silence this."
        else:
            advice = _PUT_BACK
        yield (
            f"{file.path}: skipped the last {file.size - file.offset:,} bytes, from offset "
            f"{file.offset}: {file.tail_fault}. {advice}"
        )
