"""The state file of the first release: zlib around one line of JSON and the arrays that it lists.

Losing a state costs only a rebuild, but that takes time and room, and every rank file that was ever
merged. So `_store/upgrade.py` and `_merge/upgrade.py` carry this one over.
"""

import contextlib
import json
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tbmux._format.arrays import Array

MAGIC = b"tbmux state 1\n"


@contextlib.contextmanager
def opened(content: bytes) -> Iterator[tuple[Any, dict[str, Array]]]:
    """Yield the JSON and the arrays. If they are not as the block expects, raise ValueError."""
    try:
        text, _, raw = zlib.decompress(content[len(MAGIC) + 16 :]).partition(b"\n")
        saved, arrays, offset = json.loads(text), {}, 0
        for name, dtype, shape in saved["arrays"]:
            array = np.frombuffer(raw, dtype, int(np.prod(shape)), offset)
            arrays[name], offset = array.reshape(shape).copy(), offset + array.nbytes
        yield saved, arrays
    except (zlib.error, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"the state is damaged: {error!r}") from error
