"""The core's side of values that are not ready, with a stand-in for the device."""

import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tbmux
from tbmux._kinds.scalars import FIELDS, Key
from tbmux._writer.core import limits
from tbmux._writer.core.entries import Close, Deferred, Record
from tbmux._writer.core.reorder import ReorderBuffer
from tests.support import streams
from tests.support.processes import eventually


class Value:
    def __init__(self, value, *, is_here=False):
        self.value, self.is_here = value, is_here

    def has_arrived(self):
        return self.is_here

    ask = has_arrived

    def may_ask(self):
        return True

    def collect(self):
        return float(self.value)


def defer(writer, tag, value, step):
    writer._outlet.open().defer(Deferred.scalar(tag, value, step, time.time()))
    return value


@pytest.fixture
def writer(run, monkeypatch):
    monkeypatch.setattr(limits, "DEVICE_SECONDS", 0.3)
    with tbmux.SummaryWriter(run, flush_secs=0.05) as writer:
        yield writer


TAGS = st.sampled_from("abc")
MOVES = st.one_of(
    st.tuples(st.sampled_from(["late", "cell", "plain", "keyed"]), st.tuples(TAGS)),
    st.tuples(st.just("event"), st.tuples(TAGS, TAGS)),
    st.tuples(st.just("arrive"), st.integers(0, 5)),
)


@given(st.lists(MOVES, max_size=40))
def test_each_tag_keeps_its_order_and_waits_only_for_what_it_must(moves):
    buffer, passed, calls, missing = (
        ReorderBuffer(lambda entry: entry.finish(entry.arrival.collect())),
        [],
        [],
        {},
    )
    buffer.is_needed = True
    for kind, tags in moves:
        number = len(calls)
        if kind == "arrive":
            if tags < len(missing):
                missing.pop([*missing][tags]).is_here = True
            passed += buffer.release()
        else:
            calls.append(set(tags))
            head = {"plain": tags[0], "keyed": Key(tags[0]), "event": Record(b"", tags=tags)}
            if kind == "late":
                missing[number] = Value(number)
                head[kind] = Deferred.scalar(tags[0], missing[number], 0, 0)
            value = missing.setdefault(number, Value(number)) if kind == "cell" else float(number)
            step = None if kind in ("late", "event") else 0
            passed += buffer.admit([head.get(kind, tags[0]), value, step, 0])
        blocked, free = set(), set()
        for number, its in enumerate(calls):
            blocked.update(its) if number in missing or its & blocked else free.add(number)
        order = [*map(int, passed[1::FIELDS])]
        assert sorted(order) == sorted(free)
        for tag in "abc":
            own = [number for number in order if tag in calls[number]]
            assert own == sorted(own)
    for value in missing.values():
        value.is_here = True
    assert len([*passed, *buffer.release()]) == FIELDS * len(calls)
    assert (len(buffer), buffer.size) == (0, 0)


def test_a_close_that_is_held_lapses_when_logging_goes_on():
    buffer, value = ReorderBuffer(lambda entry: ("x", 0, 0, 0)), Value(0)
    buffer.is_needed = True
    buffer.admit(["x", value, 0, 0, Close(), 0, None, None, "x", 1.0, 1, 1])
    value.is_here = True
    assert buffer.release()[::FIELDS] == ["x", "x"]


def test_other_tags_and_heartbeats_pass_a_value_that_is_late(run, writer, caplog):
    late = defer(writer, "x", Value(1), 1)
    writer.add_scalar("x", 2.0, 2)
    writer.add_scalar("other", 3.0, 2)
    eventually(lambda: streams.logged_tags(run) == ["other"] and bool(streams.notes(run, "health")))
    late.is_here = True
    eventually(lambda: streams.logged_scalars(run)["x"] == [(1, 1), (2, 2)])
    assert caplog.messages == []


def test_a_value_that_raises_costs_no_other(run, writer, caplog):
    for step in range(100):
        defer(writer, "x", Value("bad" if step == 50 else step, is_here=True), step)
    writer.close()
    assert streams.steps(run, "x") == [*range(50), *range(51, 100)]
    assert "a point of 'x' is lost" in caplog.messages[0]
    assert streams.notes(run, "dropped")[-1] == 1


def test_a_flush_waits_for_as_long_as_values_keep_arriving(run, writer, monkeypatch, caplog):
    monkeypatch.setattr(limits, "DEVICE_SECONDS", 1.0)
    for step in range(4):
        value = defer(writer, "x", Value(step), step)
        threading.Timer(0.35 * (step + 1), setattr, [value, "is_here", True]).start()
    writer.flush()
    assert (streams.logged_tags(run), caplog.messages) == (["x"] * 4, [])


def test_a_value_that_arrives_after_the_close_is_stored_and_merged(run, writer, caplog):
    late = defer(writer, "x", Value(1), 1)
    writer.add_scalar("other", 2.0, 1)
    writer.close()
    assert (streams.logged_tags(run), streams.notes(run, "end")) == (["other"], [])
    [warning] = caplog.messages
    assert "has not arrived from its device" in warning
    late.is_here = True
    eventually(lambda: streams.notes(run, "end") == ["closed"])
    eventually(lambda: streams.shown(run) == {"other": [(1, 2)], "x": [(1, 1)]})
    assert len(streams.rank_files(run)) == 1


def test_a_purge_stays_behind_what_it_takes_back(run, writer):
    threading.Timer(0.1, setattr, [defer(writer, "x", Value(1), 9), "is_here", True]).start()
    with tbmux.SummaryWriter(run, purge_step=5) as resumed:
        resumed.add_scalar("y", 1.0, 5)
    writer.close()
    assert streams.shown(run) == {"y": [(5, 1)]}


def test_what_waits_behind_a_hung_device_is_bounded(run, writer, monkeypatch, caplog):
    monkeypatch.setattr(limits, "MEDIA_BYTES", 2**20)
    late = defer(writer, "x/text_summary", Value(1), 0)
    for step in range(1, 31):
        writer.add_text("x", "a" * 100_000, step)
    writer.add_scalar("other", 1.0, 1)
    assert writer._outlet.open()._storer.size() < 2**20 + 2**12
    late.is_here = True
    writer.close()
    assert streams.logged_tags(run).count("x/text_summary") == 1 + 10
    assert "other" in streams.logged_tags(run)
    assert "the queue is full" in caplog.text
