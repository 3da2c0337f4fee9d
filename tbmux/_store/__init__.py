"""The one reader behind merge, status, logs and export.

`discover` finds the files, `scan` sums up what is new in them in an `Index`, `launches` decides
what a later launch replaces, and `select` streams the points that stand.
"""
