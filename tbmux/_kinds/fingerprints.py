"""Fingerprints: a few bytes by which `tbmux status` compares the ranks' weights or batches."""

from tbmux._kinds.kind import Kind

SHARD = "\0"
"""Stands between a part's name and the coordinates of a DTensor's shard."""

FINGERPRINTS = Kind("tbmux_fingerprint", counted_as=None, is_shown=False)
