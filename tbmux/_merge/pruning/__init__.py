"""`tbmux prune`: the one command that deletes what was logged.

1. Whenever it is killed, or a storage call fails, the run opens and has all but the chosen media.
2. Running it again chooses the same steps, and finishes the work.
3. It needs room only for what stays of one rank file, and then for what stays of the stream. With
   less, it empties the old stream first, and TensorBoard lacks the run until it has finished.

A dropped clip leaves a *stub* of some 70 bytes, with its tag and its step. So the reader still
knows what each launch logged, and what that replaced, whichever files have been pruned so far.

`choice` decides what goes, `files` rewrites one rank file, and `pruner` does so for a run.
"""
