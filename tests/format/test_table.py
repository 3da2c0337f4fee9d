"""The table, held to a dict."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tbmux._format.table import Table, column


class Scores(Table):
    team = column("i4")
    player = column("i4")
    goals = column("i8", 7)


KEYS = st.tuples(st.integers(0, 2), st.integers(-2, 1) | st.just(2**30))
BATCHES = st.lists(st.dictionaries(KEYS, st.integers(0, 99), min_size=1), min_size=1)


def columns(batch):
    team, player = np.array(list(batch)).T
    return {"team": team, "player": player, "goals": np.array(list(batch.values()))}


def content(table):
    return dict(zip(zip(table.team, table.player, strict=True), table.goals, strict=True))


@given(BATCHES)
def test_updates_and_their_replay_end_as_a_dict_would(batches):
    table, expected = Scores(), {}
    for batch in batches:
        table.update(columns(batch))
        expected |= batch
        assert (content(table), len(table)) == (expected, len(expected))
    assert content(Scores.replay(list(map(columns, batches)))) == expected


@given(BATCHES, st.lists(KEYS, min_size=1), st.sampled_from([1, 100]))
def test_a_key_is_found_however_often_it_is_asked_for(batches, keys, times):
    table = Scores.replay(list(map(columns, batches)))
    rows = {key: row for row, key in enumerate(content(table))}
    assert table.find(*np.array(keys * times).T).tolist() == [rows.get(k, -1) for k in keys] * times


def test_a_new_row_has_the_defaults_and_old_rows_keep_their_numbers():
    table = Scores(columns({(5, 5): 1}))
    assert table.ensure(np.array([0, 5, 0]), np.array([0, 5, 0])).tolist() == [1, 0, 1]
    assert table.goals.tolist() == [1, 7]
