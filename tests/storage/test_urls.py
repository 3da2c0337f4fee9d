"""A URL means what it means to fsspec."""

import os

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import tbmux
from tests.support import streams


class WithDirectories(LocalFileSystem):
    """Like SFTP, it stores no file in a directory that is not there."""

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("withdirectories://"))


class Fussy(fsspec.AbstractFileSystem):
    def __init__(self, **_):
        raise ValueError("Must provide an account_name")


def log_to(url):
    with tbmux.SummaryWriter(url) as writer:
        writer.add_scalar("x", 5, 1)


@pytest.mark.parametrize(
    "prefix", ["file:", "file://", "local:", "local://", "simplecache::", "simplecache::file://"]
)
def test_a_local_url_is_the_directory(run, prefix):
    log_to(f"{prefix}{run}")
    assert os.listdir() == [run.name]
    assert streams.shown(run) == {"x": [(1, 5)]}
    assert list(tbmux.read_scalars(f"{prefix}{run}").value) == [5]
    assert tbmux.merge(f"{prefix}{run}")[0].ranks == (0,)


@pytest.mark.parametrize("cache", ["simplecache::", "filecache::", "blockcache::"])
def test_a_cache_hides_nothing(run, cache):
    url = f"memory://{run}"
    log_to(cache + url)
    assert os.listdir() == []
    assert list(tbmux.read_scalars(url).value) == list(tbmux.read_scalars(cache + url).value) == [5]


def test_a_storage_with_real_directories(run):
    fsspec.register_implementation("withdirectories", WithDirectories)
    log_to(f"withdirectories://{run}")
    assert list(tbmux.read_scalars(run).value) == [5]


def test_colons_in_a_directorys_name_are_no_chain():
    log_to("runs/resnet::wide")
    assert streams.shown("runs/resnet::wide") == {"x": [(1, 5)]}


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("zip://run::memory://runs.zip", "a chain of URLs"),
        ("fussy://container/run", "says: Must provide an account_name"),
        ("nosuch://run", "knows no storage called 'nosuch'"),
    ],
)
def test_a_url_that_cannot_work_says_why(url, message):
    fsspec.register_implementation("fussy", Fussy)
    for attempt in (log_to, tbmux.read_scalars):
        with pytest.raises(tbmux.TbmuxError, match=message):
            attempt(url)
    assert os.listdir() == []
