"""The options that are saved with a run."""

import dataclasses
import json
import re
import string
from dataclasses import dataclass

from tbmux._errors import UsageError
from tbmux._format import names
from tbmux._format.ranks import RankSet
from tbmux._storage import local
from tbmux._warnings import warn_once

DEFAULT = "default"


def _check_tag_format(tag_format: str) -> None:
    try:
        fields = [field for field in string.Formatter().parse(tag_format) if field[1] is not None]
        valid = {field[1] for field in fields} == {"rank", "tag"} and all(
            not conversion and re.fullmatch("(0[1-9])?d?" if name == "rank" else "", spec or "")
            for _, name, spec, conversion in fields
        )
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(
            f"the tag format {tag_format!r} must use {{rank}} and {{tag}} and no other field, "
            'as in "rank{rank}/{tag}" or "{tag}/gpu{rank:03d}".'
        )


@dataclass(frozen=True)
class Options:
    """How a run is merged. A change to any of them starts a new generation."""

    tag_format: str = DEFAULT
    ranks: str | None = None
    """Those that get scalar series of their own. By default all, or none under plain tags."""
    inputs: tuple[str, ...] = ()
    """The PATHs that were merged into this run with --out."""
    each_file: bool = False
    successive: bool = False
    """Whether each of the inputs is a later launch, and not a rank."""
    plain_tags: bool | None = None
    """None leaves it to the writers."""

    def __post_init__(self) -> None:
        if self.tag_format != DEFAULT:
            _check_tag_format(self.tag_format)
        RankSet(self.own_curves)

    @property
    def own_curves(self) -> str:
        """The ranks that get scalar series of their own."""
        if self.ranks is not None:
            return self.ranks
        return "none" if self.plain_tags else "all"

    def settled(self, *, plain_by_default: bool = False) -> "Options":
        """Fill in the defaults. Options that are then equal give the same stream."""
        plain = plain_by_default if self.plain_tags is None else bool(self.plain_tags)
        chosen = dataclasses.replace(self, plain_tags=plain)
        return dataclasses.replace(chosen, ranks=chosen.own_curves)

    def to_json(self) -> str:
        """Return the options as they are saved. The first release has "all" for no choice."""
        ranks = {"ranks": "all"} if self.ranks is None else {"ranks_chosen": True}
        return json.dumps(dataclasses.asdict(self) | ranks, indent=2) + "\n"

    @classmethod
    def from_json(cls, content: str | bytes) -> "Options":
        """Undo `to_json`. Raises ValueError, TypeError or AttributeError."""
        saved = json.loads(content)
        known = {f.name: saved[f.name] for f in dataclasses.fields(cls) if f.name in saved}
        if saved.get("ranks") == "all" and not saved.get("ranks_chosen"):
            del known["ranks"]
        return cls(**{**known, "inputs": tuple(map(str, saved.get("inputs", ())))})

    def save(self, run: str) -> None:
        """Save the options with a run."""
        local.replace_in_run(run, names.OPTIONS, self.to_json().encode())

    @classmethod
    def load(cls, run: str) -> "Options":
        """Return the options saved with a run, or the defaults."""
        path = f"{run}/{names.OPTIONS}"
        content = local.read_all(path)
        try:
            return cls.from_json(content or "{}")
        except (ValueError, TypeError, AttributeError) as error:
            warn_once(f"{path} is damaged ({error}), so the defaults apply. Delete or mend it.")
            return cls()
