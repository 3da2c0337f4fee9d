"""Real git repositories."""

import os

from tests.support.processes import execute

SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


def git(directory, command):
    return execute("git", "-C", directory, *command.split(), env=SETTINGS).stdout.strip()


def repository(name):
    """Make one with one commit, and return its hash."""
    git(".", f"init -b main {name}")
    git(name, f"commit --allow-empty -m {name}")
    return git(name, "rev-parse HEAD")
