"""Find the commit that is checked out, from git's files. Git may be missing, or slow."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tbmux._storage import local

_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_MAX_BYTES = 2**26
_MAX_LINKS = 5


def commit_at(directories: Iterable[str]) -> str | None:
    """Return HEAD's hash for the first directory that is in a repository. This may hang."""
    with contextlib.suppress(OSError, ValueError):
        for directory in map(Path, directories):
            for root in (directory, *directory.parents):
                if entry := local.stat(f"{root}/.git"):
                    # In a worktree or a submodule, `.git` is a file that names the directory.
                    git = ".git" if entry.is_directory else _text(entry.path)
                    return _head(os.path.join(root, git.removeprefix("gitdir: ")))
    return None


def _head(git: str) -> str | None:
    common = os.path.join(git, _text(f"{git}/commondir"))  # what a repository's worktrees share
    target = _text(f"{git}/HEAD")
    for _ in range(_MAX_LINKS):
        if target.startswith("ref: refs/"):
            name = target.removeprefix("ref: ")
            target = _text(f"{common}/{name}") or _packed(common, name)
    return target if _HASH.fullmatch(target) else None


def _packed(git: str, name: str) -> str:
    """Look a name up among lines like `HASH refs/heads/main`."""
    before, found, _ = f"{_text(f'{git}/packed-refs')}\n".partition(f" {name}\n")
    return before.rpartition("\n")[2] if found else ""


def _text(path: str) -> str:
    try:
        return os.fsdecode(local.peek(path, 0, _MAX_BYTES)[1]).strip()
    except FileNotFoundError:
        return ""
