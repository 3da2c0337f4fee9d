"""The commit that is checked out, in repositories that git has made."""

import shutil
from pathlib import Path

import pytest

from tbmux._writer.health.commits import commit_at
from tests.support.repositories import git, repository

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def found(*directories):
    return commit_at(str(Path(directory).absolute()) for directory in directories)


@pytest.mark.parametrize(
    "commands",
    [
        [],
        ["checkout --detach", "commit --allow-empty -m more"],
        ["checkout -b größer/b", "commit --allow-empty -m more"],
        ["branch main2", "branch a/main", "commit --allow-empty -m more", "pack-refs --all"],
        ["pack-refs --all", "commit --allow-empty -m more"],
        ["symbolic-ref refs/heads/alias refs/heads/main", "symbolic-ref HEAD refs/heads/alias"],
    ],
    ids=["branch", "detached", "nested", "packed", "moved since packing", "alias"],
)
def test_it_is_the_one_that_git_names(commands):
    repository("code")
    for command in commands:
        git("code", command)
    Path("code/a/b").mkdir(parents=True)
    assert found("code") == found("code/a/b") == git("code", "rev-parse HEAD")


@pytest.mark.parametrize("packed", [False, True])
def test_a_worktree_has_its_own(packed):
    first = repository("code")
    git("code", "worktree add ../tree")
    git("tree", "commit --allow-empty -m more")
    if packed:
        git("code", "pack-refs --all")
    assert found("code") == first != found("tree") == git("tree", "rev-parse HEAD")


def test_a_submodule_has_its_own():
    outer, inner = repository("code"), repository("library")
    git("code", "-c protocol.file.allow=always submodule add ../library")
    assert (found("code"), found("code/library")) == (outer, inner)


def test_the_first_directory_that_is_in_a_repository_decides():
    commit = repository("code")
    git(".", "init unborn")
    assert (found("."), found(".", "code"), found("unborn", "code")) == (None, commit, None)


@pytest.mark.parametrize(
    "head",
    [b"", b"\xff\0", b"abc123", b"ref: refs/heads/loop", b"ref: refs/heads", b"ref: refs/\0"],
)
def test_anything_odd_gives_none(head):
    repository("code")
    Path("code/.git/HEAD").write_bytes(head)
    Path("code/.git/refs/heads/loop").write_text("ref: refs/heads/loop")
    assert found("code") is None
