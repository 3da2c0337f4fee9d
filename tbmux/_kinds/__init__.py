"""A module for each kind of data: what a call must pass, how it is stored, and how it is shown.

These modules take numpy arrays and bytes. They know nothing of torch, threads or files.
"""
