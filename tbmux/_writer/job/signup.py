"""Tell launches apart that the launcher gives the same name, with no rank waiting for another.

The rule: each launch has a sheet with a seat for every rank. A process signs its seat on the
latest sheet. If another process has that seat, the sheet is an earlier launch's, and it goes on
to the next.

    sheet 0:  rank 0 = pid 310   rank 1 = pid 311
    sheet 1:                     rank 1 = pid 522    <- after a restart, rank 1 came first

Rank 0 of the restarted job now finds sheet 1, and its seat free. This asks nothing of a launcher
except that it starts all ranks anew, so it also holds under those that tbmux has never seen.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from tbmux._storage import local


class StoreSheets:
    """Sheets in a `torch.distributed.Store`."""

    def __init__(self, store: Any, prefix: str) -> None:
        self._store, self._prefix = store, f"tbmux/{prefix}"

    def latest(self) -> int:
        """Return the highest number in use, or 0."""
        return int(self._store.add(f"{self._prefix}/latest", 0))

    def sign(self, sheet: int, seat: str, signature: str) -> str:
        """Sign a seat unless it is taken, and return the signature that it has."""
        if sheet:
            self._store.compare_set(f"{self._prefix}/latest", str(sheet - 1), str(sheet))
        signed = self._store.compare_set(f"{self._prefix}/{sheet}/{seat}", "", signature)
        return str(signed.decode())


class DirectorySheets:
    """Sheets as the directories `NAME`, `NAME.1` and so on, with a file for each seat."""

    def __init__(
        self, root: str, within: str, name: str, ending: str = "", seats: str = ""
    ) -> None:
        """Rank 3's seat on sheet 1 is the file `root/within/NAME.1ending/seats/3`."""
        self._root, self._within, self._seats = root, within, seats
        self._name, self._ending = name, ending

    def latest(self) -> int:
        """Return the highest number in use, or 0."""
        pattern = re.compile(rf"{re.escape(self._name)}\.([0-9]+){re.escape(self._ending)}")
        matches = map(pattern.fullmatch, local.names(os.path.join(self._root, self._within)))
        return max((int(match[1]) for match in matches if match), default=0)

    def sign(self, sheet: int, seat: str, signature: str) -> str:
        """Sign a seat unless it is taken, and return the signature that it has."""
        directory = os.path.join(
            self._within, numbered(self._name, sheet) + self._ending, self._seats
        )
        local.make_directories(self._root)
        local.make_inside(self._root, directory)
        path = os.path.join(self._root, directory, seat)
        return local.claim(path, signature.encode()).decode(errors="replace")


Sheets = StoreSheets | DirectorySheets


def sign_up(
    sheets: Sheets, seat: str, signature: str, is_over: Callable[[int], bool] = lambda _: False
) -> int:
    """Return the number of this launch's sheet. `is_over` can rule one out on other evidence."""
    sheet = sheets.latest()
    while is_over(sheet) or sheets.sign(sheet, seat, signature) != signature:
        sheet += 1
    return sheet


def numbered(name: str, sheet: int) -> str:
    """Tell a launch from earlier ones of the same name."""
    return f"{name}.{sheet}" if sheet else name
