"""The two styles of tags, and all in which they differ."""

from typing import Protocol

from tbmux._format.arrays import Array
from tbmux._kinds.kind import Kind
from tbmux._kinds.scalars import SCALARS
from tbmux._merge.outputs import Links, Outputs, Role
from tbmux._reader.files.options import Options


class Style(Protocol):
    """Which outputs a series has, and when."""

    always_has_band: bool
    """If not, a scalar's band begins when its ranks first differ."""
    chart_role: Role
    """A scalar has a band chart while an output of this role has points."""

    def reduces(self, kind: Kind) -> bool:
        """Tell whether the series of a kind have a reduction."""

    def item_outputs(self, links: Links) -> Array:
        """Return for each segment that is no scalar the output that shows it."""

    def is_new(self, before: Outputs, after: Outputs, /) -> Array:
        """Mark the outputs that a pass has begun, as the band charts count that."""


class _PerRankTags:
    """The default: each rank has tags of its own, and scalars also have a reduction and a band."""

    always_has_band, chart_role = True, Role.OWN

    def reduces(self, kind: Kind) -> bool:
        return kind is SCALARS

    def item_outputs(self, links: Links) -> Array:
        return links.own

    def is_new(self, before: Outputs, _: Outputs) -> Array:
        return ~before.is_shown()


class _PlainTags:
    """The tags that the script would have on one GPU: every series is reduced."""

    always_has_band, chart_role = False, Role.LOWEST

    def reduces(self, kind: Kind) -> bool:
        return kind.is_shown and not kind.once

    def item_outputs(self, links: Links) -> Array:
        return links.reduced

    def is_new(self, before: Outputs, after: Outputs) -> Array:
        return before.is_empty() & ~after.is_empty()


def style_of(options: Options) -> Style:
    """Return the style that some settled options ask for."""
    return _PlainTags() if options.plain_tags else _PerRankTags()
