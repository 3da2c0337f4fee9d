"""Read back a merged stream, so that a new generation can take over from it with no state."""

from collections.abc import Iterator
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

_MIN_SLICE_BYTES, _SLICE_BYTES = 2**14, 2**21


class Survey(NamedTuple):
    """What one stream holds."""

    scalars: dict[str, int]
    """For each scalar tag that it has published or cut, the lowest step."""
    inputs: dict[str, str]
    """The paths of the files that it was merged from, by their source and part."""


def _without_media(stream: Entry) -> Iterator[slices.Slice]:
    """Yield a stream's records, and step over large clips and images without reading them."""
    offset, budget = 0, _MIN_SLICE_BYTES
    while offset < stream.size:
        if skimmed := slices.skim(stream.path, offset, stream.size):
            offset, budget = skimmed[1], _MIN_SLICE_BYTES
            continue
        walk = slices.walk_file(stream.path, offset, stream.size, budget)
        if (found := next((own for own in walk if isinstance(own, slices.Slice)), None)) is None:
            return
        yield found
        offset, budget = found.end, min(2 * budget, _SLICE_BYTES)


def survey(stream: Entry) -> Survey:
    """Read a whole stream."""
    found, catalog = Survey({}, {}), Catalog()
    decoder = Decoder(catalog, [Source(Header("", 0), "")])
    for decoded in decoder.decode(Piece(0, 0, own) for own in _without_media(stream)):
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
