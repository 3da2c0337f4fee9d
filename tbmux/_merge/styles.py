"""The two styles of tags, and all in which they differ."""

from tbmux._format.arrays import Array
from tbmux._kinds.kind import Kind
from tbmux._kinds.scalars import SCALARS
from tbmux._merge.outputs import Links, Outputs, Role
from tbmux._reader.files.options import Options


class PerRankTags:
    """The default: each rank has tags of its own, and scalars also have a reduction and a band."""

    always_has_band = True
    chart_role = Role.OWN
    """A scalar has a band chart while an output of this role has points."""

    def reduces(self, kind: Kind) -> bool:
        """Tell whether the series of a kind have a reduction."""
        return kind is SCALARS

    def item_outputs(self, links: Links) -> Array:
        """Return for each segment that is no scalar's the output that shows it."""
        return links.own

    def is_new(self, before: Outputs, _: Outputs) -> Array:
        """Mark the outputs that a pass has begun: a band counts as soon as it has a tag."""
        return ~before.is_shown()


class PlainTags:
    """The tags that the script would have on one GPU. A band begins when the ranks first differ."""

    always_has_band = False
    chart_role = Role.LOWEST

    def reduces(self, kind: Kind) -> bool:
        """Say yes for all that each rank logs."""
        return kind.is_shown and not kind.once

    def item_outputs(self, links: Links) -> Array:
        """Return the reductions. The ranks' own outputs only count their points."""
        return links.reduced

    def is_new(self, before: Outputs, after: Outputs) -> Array:
        """Mark the outputs that have got their first points."""
        return before.is_empty() & ~after.is_empty()


Style = PerRankTags | PlainTags


def style_of(options: Options) -> Style:
    """Return the style that some settled options ask for."""
    return PlainTags() if options.plain_tags else PerRankTags()
