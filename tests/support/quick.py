"""The three lengths of a test run: `scripts/test --quick`, the usual one, and `--long`."""

import os

import pytest

QUICK, LONG = bool(os.environ.get("QUICK_TESTS")), bool(os.environ.get("LONG_TESTS"))


def by_length(*, usual, long, quick=None):
    """Choose a number of seeds, examples or rounds."""
    return (quick or usual) if QUICK else long if LONG else usual


def only_long(*values, **options):
    """Make a case for `parametrize` that only `--long` runs."""
    return pytest.param(*values, marks=pytest.mark.long, **options)


STRIDE = by_length(quick=11, usual=4, long=1)
"""A test that tries every line, or every storage call, tries each nth; a fuzzer tries less."""
