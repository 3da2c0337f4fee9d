"""Find a kind by its name. A new kind that differs from the defaults joins the list here."""

from tbmux._kinds.audio import CLIPS
from tbmux._kinds.embeddings import EMBEDDINGS
from tbmux._kinds.fingerprints import FINGERPRINTS
from tbmux._kinds.histograms import HISTOGRAMS
from tbmux._kinds.images import IMAGES
from tbmux._kinds.kind import Kind
from tbmux._kinds.lines import LINES
from tbmux._kinds.meshes import MESHES
from tbmux._kinds.once import GRAPH_SUMMARIES, HPARAMS, LAYOUT, WHOLE_EVENTS
from tbmux._kinds.pr_curves import PR_CURVES
from tbmux._kinds.scalars import SCALARS
from tbmux._kinds.texts import TEXTS

_ONCE = (HPARAMS, LAYOUT, *WHOLE_EVENTS, *GRAPH_SUMMARIES)
_BY_STEP = (SCALARS, CLIPS, IMAGES, TEXTS, HISTOGRAMS, PR_CURVES, MESHES, EMBEDDINGS)
_KINDS = {kind.name: kind for kind in (*_BY_STEP, LINES, FINGERPRINTS, *_ONCE)}


def kind_named(name: str) -> Kind:
    """Return the kind of a name. One that is not listed has the defaults."""
    return _KINDS.get(name) or Kind(name)
