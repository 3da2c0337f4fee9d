"""Which rank is wrong, and why; and what has happened to a run.

`observe` reads a `snapshot` of a launch, which is plain data. The `findings`, the `endings` and the
`goodput` are pure functions. `status` puts them together for one launch, and `history` for all.
"""
