"""Where a job's time goes when no rank is at fault, from its steps and its samples of the stacks.

`profile` and `recent` read a run. The other modules are pure functions of what they have read.
"""
