"""The short forms that tests take under `scripts/test --quick`."""

import os

QUICK = bool(os.environ.get("QUICK_TESTS"))
STRIDE = 11 if QUICK else 1
"""A test that tries every line, or every storage call, tries each nth; a fuzzer tries less."""
