"""Reads runs, for the merge and for every question about them. Each layer knows those below it.

| Layer | Job |
|---|---|
| `query` | `Run`: the one way to ask about a run, for all but the merge. |
| `index` | Sums up what is read and what is replaced. Only queries and the merge see it. |
| `files` | Finds rank files, steps over damage, and decodes records. |
| `model` | What the answers are made of: launches, attempts, series and points. No I/O. |
"""
