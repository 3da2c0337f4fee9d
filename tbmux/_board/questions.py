"""What the parameters of all routes have in common."""

from typing import Annotated

import msgspec

MAX_STEP = 2**62 - 1
"""The difference of two steps must fit in 64 bits."""

Step = Annotated[int, msgspec.Meta(ge=-MAX_STEP, le=MAX_STEP)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class Question(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """A route's parameters. Each view says which more it takes."""

    run: str
