"""The sorting tricks of `resumes` and `seek`, held to plain loops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tbmux._reader.index import resumes, seek
from tbmux._reader.model.points import NEVER

SMALL = st.integers(0, 3)
STEPS = st.integers(-5, 5) | st.just(2**62)


def columns(rows, width):
    return np.array(rows, np.int64).reshape(-1, width).T


@given(st.lists(st.tuples(SMALL, SMALL, STEPS)), st.lists(st.tuples(SMALL, SMALL)))
def test_the_least_step_from_a_place_on(rows, questions):
    expected = [
        min((step for g, place, step in rows if g == group and place >= start), default=NEVER)
        for group, start in questions
    ]
    assert resumes._least_from(*columns(rows, 3), *columns(questions, 2)).tolist() == expected


@given(
    st.lists(st.lists(st.tuples(SMALL, SMALL, STEPS), min_size=1), min_size=1), SMALL, SMALL, STEPS
)
def test_no_point_is_before_the_start_that_the_spans_give(rounds, source, series, step):
    spans, positions = [], []
    for number, points in enumerate(rounds):
        sources, numbers, steps = columns(points, 3)
        span = seek.Span(len(points), sources, np.full(len(points), number), numbers, steps)
        spans = seek.extended(spans, seek.joined([span]))
        positions += [
            number for point in points if point[:2] == (source, series) and point[2] >= step
        ]
    assert seek.starts(spans, *columns([source, series, step], 3))[0] <= min(
        positions, default=NEVER
    )


def test_spans_stay_few_and_going_back_reads_little_more_than_it_must():
    spans, zero = [], np.zeros(1, np.int64)
    for step in range(4000):
        spans = seek.extended(spans, seek.Span(1, zero, zero + step, zero, zero + step))
    assert len(spans) < 30
    for back in (1, 10, 100, 1000):
        assert back <= 4000 - seek.starts(spans, zero, zero, zero + 4000 - back)[0] <= 2 * back + 1
