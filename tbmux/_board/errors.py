"""The one failure that is particular to the tab."""

from tbmux._errors import TbmuxError


class NotFoundError(TbmuxError):
    """A request names a run, a tag or a file that is not there."""
