"""Which rank of which launch is this process? `identity.py` puts the answer together.

Nothing here is a collective: no rank ever waits for another. docs/clusters.md has the rules.
"""
