import pytest

from tbmux._storage.journal import Commit, Journal

ENTRIES = [Commit(b"snapshot", b""), Commit(b"", b"one"), Commit(b"two", b"2")]


@pytest.fixture
def written(run):
    (run / ".tbmux").mkdir(parents=True)
    journal = Journal(str(run))
    journal.replace(ENTRIES[0])
    for entry in ENTRIES[1:]:
        journal.append(entry)
    return journal


def test_a_file_cut_at_any_byte_gives_its_whole_entries_and_is_not_added_to(run, written):
    path, counts = run / ".tbmux" / "state", []
    content = path.read_bytes()
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        journal = Journal(str(run))
        entries = journal.read()
        assert entries == ENTRIES[: len(entries)]
        assert journal.can_append() == (bool(entries) and len(entries) not in counts)
        counts.append(len(entries))
    assert counts[-2:] == [2, 3]


def test_each_sees_when_another_has_written(run, written):
    other = Journal(str(run))
    other.read()
    assert (written.is_current(), other.is_current()) == (True, True)
    other.append(ENTRIES[1])
    assert (written.is_current(), other.is_current()) == (False, True)


def test_changes_do_not_pile_up_for_good(written):
    for _ in range(200):
        if written.can_append():
            written.append(ENTRIES[1])
    assert len(written.read()) == 100
