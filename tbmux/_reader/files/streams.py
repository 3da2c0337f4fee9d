"""Read back a merged stream, so that a new generation can take over from it with no state."""

from typing import NamedTuple

from tbmux._format.arrays import least_by
from tbmux._format.notes import Header
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.files import slices
from tbmux._reader.files.decode import Decoder, Piece
from tbmux._reader.files.sources import Source
from tbmux._reader.model.points import NEVER
from tbmux._reader.model.series import Catalog
from tbmux._storage import Entry

_SLICE_BYTES = 2**21


class Survey(NamedTuple):
    """What one stream holds."""

    scalars: dict[str, int]
    """For each scalar tag that it has published or cut, the lowest step."""
    inputs: dict[str, str]
    """The paths of the files that it was merged from, by their source and part."""


def survey(stream: Entry) -> Survey:
    """Read a whole stream."""
    found, catalog = Survey({}, {}), Catalog()
    decoder = Decoder(catalog, [Source(Header("", 0), "")])
    walk = slices.walk_file(stream.path, 0, stream.size, _SLICE_BYTES)
    for decoded in decoder.decode(Piece(0, 0, s) for s in walk if isinstance(s, slices.Slice)):
        least = least_by(decoded.points.segment, decoded.points.step, len(catalog.series), NEVER)
        steps = [
            (catalog.series[number].tag, int(least[number]))
            for number in (least != NEVER).nonzero()[0].tolist()
            if catalog.series[number].kind is SCALARS
        ]
        for *_, note in decoded.notes:
            found.inputs.update(note.get("inputs", {}))
            steps += note.get("cut", {}).items()
        for tag, step in steps:
            found.scalars[tag] = min(step, found.scalars.get(tag, NEVER))
    return found
