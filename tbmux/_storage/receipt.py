"""How the helper tells the last writer that the run is merged.

The helper has the run in memory, so its last pass costs only what is new. Without a receipt the
writer would load the whole state, only to find nothing left to do.
"""

import json
from collections.abc import Iterable

from tbmux._format import names
from tbmux._storage import local


def leave(run: str, markers: Iterable[str], warnings: list[str]) -> None:
    """Say that a whole merge began after some writers' markers had gone, and what it warned of."""
    content = {"markers": list(markers), "warnings": warnings}
    local.replace(f"{run}/{names.HELPER_RECEIPT}", json.dumps(content).encode())


def warnings_for(run: str, marker: str) -> list[str] | None:
    """Return the warnings of a merge that has all of one writer's data, if there was one."""
    try:
        content = json.loads(local.read_all(f"{run}/{names.HELPER_RECEIPT}") or b"{}")
        return list(map(str, content["warnings"])) if marker in content["markers"] else None
    except (ValueError, KeyError, TypeError):
        return None
