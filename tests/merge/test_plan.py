"""The plan for a mean that is published from step 0 to 100, and whose points go up to 120."""

import numpy as np
import pytest

from tbmux._format.notes import MAX_RANK
from tbmux._merge.outputs import Outputs, Role
from tbmux._merge.plan import make_plan
from tbmux._reader.model.points import NEVER

CASES = {
    # changed from, owed from, horizon, may correct: start, through, then owed and wrong from
    "nothing new": ((NEVER, NEVER, NEVER, True), (NEVER, NEVER, NEVER, NEVER)),
    "new points": ((101, NEVER, NEVER, True), (101, NEVER, NEVER, NEVER)),
    "a rank lags": ((101, NEVER, 110, True), (101, 110, 111, NEVER)),
    "it is still waited for": ((115, 101, 100, True), (NEVER, 100, 101, NEVER)),
    "a late point": ((90, NEVER, 110, True), (90, 110, 111, NEVER)),
    "a correction never shortens the curve": ((90, NEVER, 95, True), (90, 100, 101, NEVER)),
    "a correction rests, and new steps go on": ((90, NEVER, 120, False), (101, 120, NEVER, 90)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_reduction_and_its_band(case):
    (changed, owed, horizon, may_correct), expected = CASES[case]
    given = {"first_step": [0, 0], "last_step": [100, 100], "owed_from": [owed, NEVER]}
    outputs = Outputs()
    for role in (Role.REDUCED, Role.LOWEST):
        outputs.add(np.array([0]), role)
    outputs.put(np.arange(2), given)
    limits = np.array([horizon, NEVER]), np.array([may_correct, True])
    plan = make_plan(outputs, np.array([changed, NEVER]), np.array([120, -NEVER]), *limits)
    assert tuple(column[0] for column in plan) == expected
    assert tuple(column[1] for column in plan) == (*expected[:2], NEVER, NEVER)
    assert {name: getattr(outputs, name).tolist() for name in given} == given


def test_each_role_and_rank_has_a_row_of_its_own():
    keys = [(7, role, 0) for role in Role]
    keys += [(7, role, rank) for role in (Role.OWN, Role.EXTRA) for rank in (1, 5, MAX_RANK)]
    outputs, columns = Outputs(), np.array(keys).T
    outputs.add(*columns)
    assert outputs.keys(outputs.rows(*columns)) == keys
