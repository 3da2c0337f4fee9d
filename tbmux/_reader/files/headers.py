"""Find out who wrote a rank file."""

from typing import NamedTuple

from tbmux._format import names
from tbmux._format.notes import FORMAT_VERSION, Header, NewerFormatError
from tbmux._reader.files import decode, slices
from tbmux._storage import Entry

_HEADER_BYTES = 2**12


class Verdict(NamedTuple):
    """A file's header if it can be merged, and what the user should know about it."""

    header: Header | None
    problem: str | None = None
    may_heal: bool = False
    is_cut_off: bool = False


def _from_name(entry: Entry) -> Verdict:
    name = names.parse_rank_file(entry.name)
    if name is None:
        return Verdict(
            None,
            "has no tbmux header and was skipped. If another writer made it, give it "
            'a name with "tfevents" in it and merge with --out.',
        )
    header = Header(name.id, name.rank, name.part, sequence=name.sequence, started=entry.mtime)
    return Verdict(header, may_heal=True)


def read_header(entry: Entry) -> Verdict:
    """Read the header of a rank file. If it is damaged, the file's name stands in for it."""
    cut_off = True
    for found in slices.walk_file(entry.path, 0, entry.size, _HEADER_BYTES):
        for payload in found.payloads() if isinstance(found, slices.Slice) else ():
            try:
                event, extras = decode.parse(payload)
                if "header" in extras.note:
                    return Verdict(extras.note["header"])
            except NewerFormatError as error:
                return Verdict(
                    None,
                    f"is in format {error}, newer than format {FORMAT_VERSION}, which "
                    "this tbmux reads. It was skipped: upgrade tbmux to merge it.",
                )
            except ValueError:
                continue
            if not event.HasField("file_version"):
                return _from_name(entry)
        if isinstance(found, slices.Gap) and found.reason == slices.LFS_POINTER:
            return Verdict(None, f"was skipped: {found.reason}. {slices.LFS_ADVICE}")
        cut_off = isinstance(found, slices.Slice) or found.reason == slices.TORN
    if cut_off:
        problem = f"is {'cut off in its header' if entry.size else 'empty'} and was skipped"
        advice = slices.TORN_ADVICE
    else:
        problem = "has no readable header at offset 0 and was skipped"
        advice = "If it is not an event file, move it away."
    return Verdict(None, f"{problem}. {advice}", may_heal=True, is_cut_off=cut_off)
