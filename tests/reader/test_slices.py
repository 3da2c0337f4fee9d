"""The record reader, fuzzed."""

import itertools
import tracemalloc
from pathlib import Path

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import tbmux
from tbmux._format import frames
from tbmux._reader.files import slices
from tests.support import streams
from tests.support.quick import STRIDE
from tests.support.ranks import RankFile

fuzz = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200 // STRIDE
)
PAYLOADS = st.lists(st.binary(min_size=1, max_size=60), min_size=1, max_size=12)


def read(data, budget=64):
    Path("file").write_bytes(data)
    found = list(slices.walk_file("file", 0, len(data), budget))
    payloads = [p for piece in found if isinstance(piece, slices.Slice) for p in piece.payloads()]
    return payloads, [piece for piece in found if isinstance(piece, slices.Gap)]


def spans(payloads):
    return list(itertools.pairwise([0, *itertools.accumulate(len(p) + 16 for p in payloads)]))


@fuzz
@given(PAYLOADS, st.integers(0, 300), st.integers(0, 900))
def test_a_file_cut_at_any_byte_gives_its_whole_records(payloads, budget, cut):
    data = b"".join(map(frames.frame, payloads))[:cut]
    found, gaps = read(data, budget)
    assert found == [p for p, (_, end) in zip(payloads, spans(payloads), strict=True) if end <= cut]
    assert [gap.reason for gap in gaps] in ([], [slices.TORN])
    assert bool(gaps) == (sum(len(p) + 16 for p in found) < len(data))


@fuzz
@given(PAYLOADS, st.data())
def test_damage_costs_only_the_records_that_it_touches(payloads, data):
    whole = b"".join(map(frames.frame, payloads))
    start = data.draw(st.integers(0, len(whole) - 1))
    flipped = st.integers(0, 7).map(lambda bit: bytes([whole[start] ^ 1 << bit]))
    patch = data.draw(flipped | st.integers(1, 80).map(bytes) | st.binary(min_size=1, max_size=80))
    damaged = (whole[:start] + patch + whole[start + len(patch) :])[: len(whole)]
    found, gaps = read(damaged)
    intact = [whole[a:b] == damaged[a:b] for a, b in spans(payloads)]
    assert found == list(itertools.compress(payloads, intact))
    assert bool(gaps) == (damaged != whole)


@fuzz
@given(PAYLOADS, st.integers(1, 15), PAYLOADS)
def test_records_after_a_torn_one_are_kept(before, missing, after):
    # A header is eight bytes and their checksum, so it would complete such a record. No event is
    # that short.
    assume(len(before[-1]) != 8)
    torn = b"".join(map(frames.frame, before))[:-missing]
    found, _ = read(torn + b"".join(map(frames.frame, after)))
    assert found[-len(after) :] == after


@fuzz
@given(st.lists(st.binary(max_size=40) | st.binary(max_size=40).map(frames.frame), max_size=6))
def test_no_bytes_in_a_rank_file_break_the_merge_or_reach_the_stream(tmp_path_factory, junk):
    run = tmp_path_factory.mktemp("fuzz")
    file = RankFile(run, 0, world_size=1).curve("a", [1])
    file.data += b"".join(junk)
    file.curve("a", [2]).write()
    tbmux.merge(run)
    assert streams.shown(run)["a"] == [(1, 1), (2, 2)]


def test_a_record_over_the_limit_is_refused_without_reading_it():
    with open("file", "wb") as file:
        file.write(frames.head(frames.MAX_PAYLOAD + 1))
        file.seek(frames.MAX_PAYLOAD + 1 + frames.TAIL, 1)
        file.write(frames.frame(b"after"))
        size = file.tell()
    tracemalloc.start()
    gap, after = slices.walk_file("file", 0, size, 1024)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "over the limit of 512 MiB" in gap.reason
    assert list(after.payloads()) == [b"after"]
    assert peak < 2**20
