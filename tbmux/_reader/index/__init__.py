"""A summary of all that has been read, from which any valid point can be found again.

`indexer` is the way in. `watchlist` finds the files that have grown, and `scan` sums up what is new
in the `index`, which has a row for each of the `segments`. `order` and `resumes` decide what a
later launch replaces. A `selection` copies some rows, and `streaming` reads their points back.
"""
