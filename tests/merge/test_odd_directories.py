"""What users leave in and beside a run, or call a tag, harms neither it nor its siblings."""

import errno
import os

import pytest

import tbmux
from tbmux._board.logdir import Logdir, Root
from tests.support import streams
from tests.support.processes import cli
from tests.support.ranks import RankFile, curve, stock


@pytest.mark.parametrize("tag", ["9" * 5000, "a/" + "0" * 5000 + "/b", "\u0663" * 5000, "{0}", ""])
@pytest.mark.parametrize("plain_tags", [False, True])
def test_no_tag_stops_a_merge(run, tag, plain_tags):
    for rank in range(2):
        file = RankFile(run, rank).curve(tag, [1], rank).curve("x10", [1]).curve("x9", [1])
        file.scalars({"y": 1.0}, 1, run=tag).media("image", f"{tag}i", 1, b"PNG").close()
    tbmux.merge(run, plain_tags=plain_tags)
    assert streams.shown(run)[tag] == [(1, 1.5)]
    for command in (["status"], ["export", "--reduced"], ["export", "--media", "media"]):
        cli(*command, run)
