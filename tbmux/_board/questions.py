"""What the questions to all routes have in common."""

from typing import Annotated

import msgspec

from tbmux._errors import TbmuxError

MAX_STEP = 2**62 - 1
"""The difference of two steps must fit in 64 bits."""

Step = Annotated[int, msgspec.Meta(ge=-MAX_STEP, le=MAX_STEP)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class NotFoundError(TbmuxError):
    """A question names a run, a tag or a file that is not there."""


class Question(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """A route's parameters. Each view says which more it takes."""

    run: str


class LaunchQuestion(Question):
    """Those of a route that can answer for one launch."""

    launch: Count | None = None
