import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tbmux._format import names


@given(st.text(st.sampled_from("./\\\0a é\n") | st.characters(), max_size=400))
@example("../../etc")
@example("/absolute")
@example("a/ranks/.tbmux")
@example("my.tfevents.run")
@example("x/" * 3000)
def test_a_sub_run_stays_inside_its_run_and_upsets_nothing(name):
    relative = names.sub_run("", name)
    assert os.path.normpath(f"/run/{relative}/x").startswith("/run/")
    assert "tfevents" not in relative
    assert "\0" not in relative
    assert len(relative.encode()) < 1024
    for part in relative.split("/"):
        assert len(part.encode()) <= 255
        assert part not in (names.RANKS, names.STATE)


@pytest.mark.parametrize("name", ["loss_train", "top 5%", "é/ü", "1.5"])
def test_a_harmless_name_stays_as_torch_has_it(name):
    assert names.sub_run("", name) == name


def test_the_stream_sorts_after_stock_files_and_earlier_generations():
    ordered = ["events.out.tfevents.9999999999.zzz", names.stream(9), names.stream(10)]
    assert sorted(ordered) == ordered


@pytest.mark.parametrize(("sequence", "part"), [(0, 0), (70000, 12)])
def test_a_rank_files_name_can_be_read_back(sequence, part):
    source = names.new_source_id(sequence)
    name = os.path.basename(names.rank_file(1023, source, part))
    assert names.parse_rank_file(name) == (1023, source, sequence, part)
