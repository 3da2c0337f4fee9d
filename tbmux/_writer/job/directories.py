"""The directory of a writer that was given none: torch's kind of name, the same on all ranks."""

import datetime
import json
import os
import socket

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._storage import processes
from tbmux._writer.job import family, launchers, store
from tbmux._writer.job.remembered import remembered
from tbmux._writer.job.signup import DirectorySheets, numbered

_VARIABLE = "TBMUX_DEFAULT_DIRECTORIES"


def default_directory(root: str, comment: str = "", rank: int | None = None) -> str:
    """Name a directory under `root`. Each rank's nth default writer gets the same."""
    count = next(remembered.default_writers[comment, rank])
    key, known = f"directory/{comment}/{count}", remembered.default_directories
    if key not in known:
        known.setdefault(key, _name(root, comment, key, count))
        if not family.is_child():  # for the ranks that Lightning may start from this process
            os.environ[_VARIABLE] = json.dumps({family.name(): known})
    return os.path.join(root, known[key] + comment)


def _name(root: str, comment: str, key: str, count: int) -> str:
    script, now = family.name(), _stamped(datetime.datetime.now())
    inherited = json.loads(os.environ.get(_VARIABLE, "{}")).get(script, {})
    if key in inherited and not family.is_child():
        return str(inherited[key])
    suffix = "".join(f"_{number}" for number in (family.spawn_call(), count) if number)
    attempt = launchers.torchrun()  # its restarts share a directory, so it does not name one
    if not attempt and (launcher := launchers.launcher()):
        name = names.safe_component(launcher.name) + suffix
        if storage.is_url(root):
            return name
        sheets = DirectorySheets(root, "", name, comment, f"{names.LAUNCHES}/directory")
        return numbered(name, launcher.sheet_in(sheets))
    if agreed := store.agree(key, now):
        return agreed
    if family.is_child():
        started = processes.start_time(script)
        moment = started and datetime.datetime.fromtimestamp(started)
        return (_stamped(moment) if moment else names.digest(script)) + suffix
    return attempt + suffix if attempt else now


def _stamped(moment: datetime.datetime) -> str:
    return f"{moment:%b%d_%H-%M-%S}_{socket.gethostname()}"
