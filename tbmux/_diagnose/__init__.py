"""Which rank is wrong, and why.

`observe` reads a `snapshot` of a launch, which is plain data. The `findings` are pure functions of
that. `status` puts both together.
"""
